/* Classifies two images with the model that export_model.py writes. */
#include <math.h>
#include <stdio.h>

#include "stripes.h"

enum { SIDE = 32 };
static char workspace[STRIPES_WORKSPACE_BYTES];

static int8_t quantized(float value, const stripes_tensor *tensor) {
    return (int8_t)fminf(fmaxf(rintf(value / tensor->scales[0]) + (float)tensor->zero_points[0], -128), 127);
}

static float real(int8_t stored, const stripes_tensor *tensor) {
    return (float)(stored - tensor->zero_points[0]) * tensor->scales[0];
}

int main(void) {
    int8_t image[SIDE][SIDE], probabilities[2];
    const void *inputs[STRIPES_INPUT_COUNT] = {image};
    void *outputs[STRIPES_OUTPUT_COUNT] = {probabilities};

    for (int is_vertical = 0; is_vertical < 2; is_vertical++) {
        for (int y = 0; y < SIDE; y++)
            for (int x = 0; x < SIDE; x++)
                image[y][x] = quantized(0.5f + 0.5f * sinf((float)(is_vertical ? x : y)), &stripes_inputs[0]);
        if (stripes_run(inputs, outputs, workspace) != STRIPES_OK) return 1;
        printf("horizontal %.2f, vertical %.2f\n", real(probabilities[0], &stripes_outputs[0]),
               real(probabilities[1], &stripes_outputs[0]));
    }
    return 0;
}
