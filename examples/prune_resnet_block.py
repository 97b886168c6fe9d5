"""Prune channels of a ResNet block across its residual Add.

The Add ties together every layer that makes or reads those channels, so they all change in one `edit()`.
"""

import functools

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


def channel_axes(tensor):
    """Each input slot whose constant has the channels of `tensor`, with the axis. Data is NHWC."""
    axes, seen, pending = set(), set(), [tensor]
    while pending:
        tensor = pending.pop()
        if tensor in seen:
            continue
        seen.add(tensor)
        for layer, makes in [(tensor.layer, True), *((slot.layer, False) for slot in tensor.consumers)]:
            constants = [slot for slot in layer.inputs if slot.constant is not None]
            match layer.descriptor:
                case L.Convolution2dDescriptor(groups=1) | L.FullyConnectedDescriptor():
                    # Other channels lie on its far side. Weights have the outputs first and the inputs last.
                    axes |= {(slot, 0) for slot in constants} if makes else {(layer.inputs["weights"], -1)}
                case (
                    L.BatchNormalizationDescriptor()
                    | L.ActivationDescriptor()
                    | L.ElementwiseBinaryDescriptor()
                    | L.Pooling2dDescriptor()
                    | L.ReduceDescriptor(axes=(1, 2))
                ):
                    axes |= {(slot, -1) for slot in constants if slot.constant.size > 1}
                    pending += [layer.output, *(s for s in layer.connected_sources if s.constant is None)]
                case _:
                    raise ValueError(f"the channels reach {layer}, which cannot be pruned")
    return axes


def prune(network, tensor, channels):
    axes = channel_axes(network.tensor(tensor))
    with network.edit():  # the sizes disagree until the last constant is cut
        for slot, axis in axes:  # quantized weights keep their scales
            slot.connect(slot.const_tensor.rearranged(functools.partial(np.delete, obj=channels, axis=axis)))


def main():
    network = resnet_block()
    pruned = network.copy()
    prune(pruned, "residual", DEAD)

    images = {"image": np.random.default_rng(1).standard_normal((2, 8, 8, 3), np.float32)}
    scores = []
    for label, each in (("before", network), ("after", pruned)):
        weights = sum(array.size for array in each.weights().values())
        print(f"{label}: {each.tensor('residual').info}, {weights} weights")
        scores.append(nw.compile(each).run(images)["scores"])
    print(f"largest difference: {np.abs(scores[0] - scores[1]).max():.1e}")


if __name__ == "__main__":
    main()
