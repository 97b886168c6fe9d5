"""ResNet-50 with seeded weights and its batch normalizations unfolded."""

import numpy as np

import netwright as nw
from netwright import layers as L


def resnet50():
    rng = np.random.default_rng(0)

    def weights(*shape):
        return rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:])))

    def convolve(x, channels, size, stride=1):
        x = L.convolution2d(x, weights(channels, size, size, x.info.shape[3]), strides=stride, padding=size // 2)
        mean, beta = rng.normal(0, 0.1, (2, channels)).astype(np.float32)
        variance, gamma = rng.uniform(0.5, 1.5, (2, channels)).astype(np.float32)
        return L.batch_normalization(x, mean, variance, beta, gamma)

    def bottleneck(x, width, stride):
        y = L.relu(convolve(x, width, 1))
        y = L.relu(convolve(y, width, 3, stride))
        y = convolve(y, 4 * width, 1)
        return L.relu(y + (x if x.info.shape == y.info.shape else convolve(x, 4 * width, 1, stride)))

    network = nw.INetwork("resnet50")
    x = network.add_input("image", nw.TensorInfo((1, 224, 224, 3)))
    x = L.max_pooling2d(L.relu(convolve(x, 64, 7, stride=2)), 3, strides=2, padding=1)
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            x = bottleneck(x, 64 << stage, stride=2 if stage and not block else 1)
    network.add_output("logits", L.fully_connected(L.global_average_pooling2d(x), weights(1000, 2048)))
    return network
