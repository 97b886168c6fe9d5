"""Prune channels of a ResNet block across its residual Add.

The Add couples every layer that makes or reads those channels, and `nw.prune_channels` changes them all.
"""

import numpy as np

import netwright as nw
from netwright import layers as L

DEAD = [1, 4, 6]


def resnet_block():
    """A stem, a block and a head. The batch norms that feed the Add silence the DEAD channels."""
    rng = np.random.default_rng(0)

    def convolve(x, name, channels, dead=()):
        x = L.convolution2d(x, rng.normal(0, 0.2, (channels, 3, 3, x.shape[-1])), padding="same", name=name)
        mean, variance, beta, gamma = rng.uniform(0.5, 1.5, (4, channels))
        beta[list(dead)] = gamma[list(dead)] = 0
        return L.batch_normalization(x, mean, variance, beta, gamma, name=f"{name}.norm")

    network = nw.INetwork()
    x = L.relu(convolve(network.add_input("image", nw.TensorInfo(("batch", 8, 8, 3))), "stem", 8, DEAD))
    y = convolve(L.relu(convolve(x, "conv1", 6)), "conv2", 8, DEAD)
    x = L.relu(L.add(x, y, name="residual"))
    network.add_output("scores", L.fully_connected(L.global_average_pooling2d(x), rng.normal(size=(4, 8)), name="head"))
    return network


def main():
    network = resnet_block()
    pruned = network.copy()
    print(*nw.channel_groups(pruned), sep="\n")
    nw.prune_channels(pruned, "residual", keep=[channel for channel in range(8) if channel not in DEAD])

    images = {"image": np.random.default_rng(1).standard_normal((2, 8, 8, 3), np.float32)}
    scores = []
    for label, each in (("before", network), ("after", pruned)):
        weights = sum(array.size for array in each.weights().values())
        print(f"{label}: {each.tensor('residual').info}, {weights} weights")
        scores.append(nw.compile(each).run(images)["scores"])
    print(f"largest difference: {np.abs(scores[0] - scores[1]).max():.1e}")


if __name__ == "__main__":
    main()
