"""Build a small classifier, print it, optimize it, save it, load it again and run it.

python examples/quickstart.py [classifier.nw]
"""

import sys

import numpy as np

import netwright as nw
from netwright import layers as L

path = sys.argv[1] if len(sys.argv) > 1 else "classifier.nw"
rng = np.random.default_rng(0)

kernel, (mean, variance, beta, gamma) = rng.normal(size=(16, 3, 3, 3)), rng.uniform(0.5, 1.5, (4, 16))
dense = rng.normal(0, 0.1, (4, 16))


def classifier(image):
    """Layers and NumPy mix freely. Images are NHWC by default, and arrays become constants."""
    x = L.convolution2d(image, kernel, padding="same", name="conv")
    x = np.maximum(L.batch_normalization(x, mean, variance, beta, gamma, name="norm"), 0)
    return {"probabilities": L.softmax(x.mean(axis=(1, 2)) @ dense.T)}


network = nw.trace(classifier, image=nw.TensorInfo(("batch", 8, 8, 3)))  # a size is a number or a name
print(network)

optimized = nw.optimize(network)  # the normalization goes into the convolution's weights
print(f"\nOptimized:\n{optimized}")

nw.save(optimized, path)
model = nw.compile(nw.load(path))
images = rng.standard_normal((2, 8, 8, 3), np.float32)
print(f"\nProbabilities from {path}:")
for row in model(images):
    print(*row.round(4))
