"""Quantizes a float model, and exports it for main.c, which then needs no Python.

    python examples/standalone/export_model.py
    cc -I. examples/standalone/main.c stripes.o -lm -o stripes && ./stripes

For a Raspberry Pi 5, add `--triple aarch64-linux-gnu --cpu cortex-a76`, and link there or with a cross compiler.
"""

import argparse

import numpy as np

import netwright as nw
from netwright import layers as L

SOBEL = np.outer([-1, 0, 1], [1, 2, 1]) / 4


def stripes(image):
    """Tells horizontal stripes from vertical ones, by the strength of their edges. Any float model would do."""
    edges = L.relu(L.convolution2d(image, np.stack([SOBEL, SOBEL.T])[..., None]))
    return {"probabilities": L.softmax(edges.mean(axis=(1, 2)) * 20)}


def samples(count):
    """Stripes at random angles. They stand for the inputs that the board will see."""
    y, x = np.mgrid[:32, :32]
    for angle in np.random.default_rng(0).uniform(0, np.pi, count):
        yield 0.5 + 0.5 * np.sin(x * np.cos(angle) + y * np.sin(angle))[None, ..., None]


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--triple", help="the board's architecture and system; this machine's by default")
parser.add_argument("--cpu", help="its processor")
options = parser.parse_args()

network = nw.trace(stripes, image=nw.TensorInfo((1, 32, 32, 1)))
quantized = nw.quantize(network, samples(100), target="tflite", integer_io=True)
written = nw.export(quantized, "stripes.o", triple=options.triple, cpu=options.cpu)
print(f"{written.object_file}: {written.code_bytes:,} bytes of code, and a workspace of {written.workspace_bytes:,}")
