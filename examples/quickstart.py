"""Build a small classifier, print it, optimize it, save it, load it again and run it.

python examples/quickstart.py [classifier.nw]
"""

import sys

import numpy as np

import netwright as nw
from netwright import layers as L

path = sys.argv[1] if len(sys.argv) > 1 else "classifier.nw"
rng = np.random.default_rng(0)

# A dimension is a number or a name. Images are NHWC by default, and NumPy arrays become constants.
network = nw.INetwork("classifier")
image = network.add_input("image", nw.TensorInfo(("batch", 8, 8, 3), nw.DataType.FLOAT32))
x = L.convolution2d(image, rng.normal(size=(16, 3, 3, 3)), padding="same", name="conv")
mean, variance, beta, gamma = rng.uniform(0.5, 1.5, (4, 16))
x = L.relu(L.batch_normalization(x, mean, variance, beta, gamma, name="norm"))
x = L.fully_connected(L.global_average_pooling2d(x), rng.normal(0, 0.1, (4, 16)), name="classes")
network.add_output("probabilities", L.softmax(x))
print(network)

optimized = nw.optimize(network)  # the normalization goes into the convolution's weights
print(f"\nOptimized:\n{optimized}")

nw.save(optimized, path)
model = nw.compile(nw.load(path))
images = rng.standard_normal((2, 8, 8, 3), np.float32)
print(f"\nProbabilities from {path}:")
for row in model.run({"image": images})["probabilities"]:
    print(*row.round(4))
