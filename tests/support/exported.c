/* Runs model.o on each set of inputs in stdin, and prints the status and the outputs of each run.
 * Every buffer starts full of ones, and ends at a page that cannot be touched. */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

static void *guarded(size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), inner = (size / page + 1) * page;
    char *start = mmap(NULL, inner + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + inner, page, PROT_NONE)) abort();
    return memset(start + inner - size, 0xFF, size);
}

int main(void) {
    void *inputs[MODEL_INPUT_COUNT + 1], *outputs[MODEL_OUTPUT_COUNT], *workspace = guarded(MODEL_WORKSPACE_BYTES);
    for (int i = 0; i < MODEL_INPUT_COUNT; i++) inputs[i] = guarded(model_inputs[i].bytes);
    for (int i = 0; i < MODEL_OUTPUT_COUNT; i++) outputs[i] = guarded(model_outputs[i].bytes);
#ifdef HAS_STATE
    void *state = guarded(MODEL_STATE_BYTES);
    model_reset(state);
#endif
    while (getchar() != EOF) {
        for (int i = 0; i < MODEL_INPUT_COUNT; i++)
            if (fread(inputs[i], 1, model_input_bytes[i], stdin) != model_input_bytes[i]) return 1;
#ifdef HAS_STATE
        putchar(model_run((const void *const *)inputs, outputs, workspace, state));
#else
        putchar(model_run((const void *const *)inputs, outputs, workspace));
#endif
        for (int i = 0; i < MODEL_OUTPUT_COUNT; i++) fwrite(outputs[i], 1, model_output_bytes[i], stdout);
    }
    return 0;
}
