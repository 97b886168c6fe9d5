"""An exported model in a C program, beside `model.run` on one thread: its time, its start-up and its size.

    python benchmarks/exporting.py mobilenetv2.onnx

It needs a C compiler, as `cc`.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import finish

import netwright as nw
from netwright.strategies.sample_inputs import seeded_inputs

RUNS = 20
MOST_TIME, MOST_START_SECONDS, MOST_CODE_BYTES = 1.03, 0.030, 300_000  # ratios of equal times vary by a few percent
PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "model.h"
int main(int count, char **arguments) {
    const void *inputs[MODEL_INPUT_COUNT];
    void *outputs[MODEL_OUTPUT_COUNT], *workspace = malloc(MODEL_WORKSPACE_BYTES);
    FILE *file = fopen("inputs", "rb");
    for (int i = 0; i < MODEL_INPUT_COUNT; i++) {
        void *data = malloc(model_input_bytes[i]);
        if (fread(data, 1, model_input_bytes[i], file) != model_input_bytes[i]) return 1;
        inputs[i] = data;
    }
    for (int i = 0; i < MODEL_OUTPUT_COUNT; i++) outputs[i] = malloc(model_output_bytes[i]);
    for (int run = 0; run < atoi(arguments[count - 1]); run++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        if (model_run(inputs, outputs, workspace)) return 1;
        clock_gettime(CLOCK_MONOTONIC, &end);
        printf("%.9f\n", end.tv_sec - start.tv_sec + 1e-9 * (end.tv_nsec - start.tv_nsec));
    }
    return !fwrite(outputs[0], 1, model_output_bytes[0], fopen("output", "wb"));
}
"""


def seconds_of(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def misses_of(path, rounds, folder):
    def program(runs):
        return subprocess.run(["./a.out", str(runs)], cwd=folder, check=True, capture_output=True).stdout

    network = nw.load(path)
    for name, array in (inputs := seeded_inputs(network, 0)).items():
        nw.fix_input_shape(network, name, array.shape)
    model, written = nw.compile(network, threads=1), nw.export(network, folder / "model.o")
    (folder / "main.c").write_text(PROGRAM)
    (folder / "inputs").write_bytes(b"".join(each.tobytes() for each in inputs.values()))
    subprocess.run(["cc", "-O2", "main.c", "model.o", "-lm"], cwd=folder, check=True)

    start = np.median([seconds_of(lambda: program(1)) for _ in range(rounds)])
    if (folder / "output").read_bytes() != next(iter(model.run(inputs).values())).tobytes():
        yield f"{path.name} gives other bytes than `model.run`"
    turns = [
        (min(map(float, program(RUNS).split())), min(seconds_of(lambda: model.run(inputs)) for _ in range(RUNS)))
        for _ in range(rounds)
    ]
    ratio, seconds = np.median([exported / compiled for exported, compiled in turns]), min(turns)[0]
    print(f"{path.name}: {seconds * 1e3:.3f} ms, {ratio:.2f} of model.run; a process of one run, {start * 1e3:.1f} ms")
    print(f"  code {written.code_bytes:,}, weights {written.weight_bytes:,}, workspace {written.workspace_bytes:,}")
    for what, figure, most in (
        ("time", ratio, MOST_TIME),
        ("seconds to the first result", start, MOST_START_SECONDS),
        ("bytes of code", written.code_bytes, MOST_CODE_BYTES),
    ):
        if figure > most:
            yield f"{path.name}: its {what} are {figure:.3g}, not {most}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        finish([miss for path in options.models for miss in misses_of(path, options.rounds, Path(folder))])


if __name__ == "__main__":
    main()
