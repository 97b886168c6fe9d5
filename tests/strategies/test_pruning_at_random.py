"""Removing channels whose outgoing weights are zero keeps the outputs, in random networks."""

import os

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L


class RandomNetwork:
    """The same network for the same seed, but with zero weights for the input channels that `silent` has by layer."""

    def __init__(self, seed, silent):
        self.rng, self.silent, self.count = np.random.default_rng(seed), silent, 0
        self.layout, self.axis, self.space = [("NHWC", 3, (1, 2)), ("NCHW", 1, (2, 3))][seed % 2]
        self.network = nw.INetwork()
        shape = nw.DataLayout(self.layout).pack(self.pick([2, "batch"]), (4, 4), 3)
        self.tensors = [self.convolve(self.network.add_input("x", nw.TensorInfo(shape)), 8)]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for _ in range(7):
            self.tensors.append(self.pick(steps)(self.pick(self.tensors[-2:])))
        for index, x in enumerate(self.tensors[-2:]):
            rows = self.pick([L.flatten, lambda x: L.reshape(x, (-1, 16 * self.width(x))), self.mean])(x)
            self.network.add_output(f"y{index}", self.dense(np.tanh(self.dense(rows, 4)), 2))

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def width(self, x):
        return x.shape[self.axis]

    def mean(self, x):
        return L.reduce_mean(x, self.space)

    def vector(self, x):
        return self.rng.uniform(0.5, 1.5, self.width(x)).astype(np.float32)

    def weights(self, shape, input_axis, groups=1):
        """A layer's name, and its weights in one of the forms that exporters give."""
        name, self.count = f"sum{self.count}", self.count + 1
        values = (self.rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)
        for channel in self.silent.get(name, ()):
            group, column = divmod(channel, shape[input_axis])
            np.moveaxis(np.split(values, groups)[group], input_axis, 0)[column] = 0
        constant, order = self.network.add_constant, self.rng.permutation(len(shape))
        forms = [
            lambda: constant(values),
            lambda: L.cast(constant(values.astype(np.float16)), "float32"),
            lambda: L.dequantize(constant(nw.ConstTensor.quantized(values, axis=0))),
            lambda: L.transpose(constant(values.transpose(order)), np.argsort(order)),
            lambda: L.reshape(constant(values.ravel()), shape),
            lambda: L.reshape(L.transpose(constant(values.reshape(2, -1).T), (1, 0)), shape),
            lambda: L.squeeze(constant(values[..., None]), -1),
            lambda: constant(values) * self.rng.uniform(1, 2, shape[-1]).astype(np.float32),
        ]
        return name, self.pick(forms[: None if values.size % 2 == 0 else 5])()

    def convolve(self, x, channels, groups=1, build=L.convolution2d):
        shape = nw.DataLayout(self.layout).pack(channels, (self.pick([1, 3]),) * 2, self.width(x) // groups)
        name, weights = self.weights(shape, self.axis, groups)
        bias = self.rng.normal(size=channels)
        return build(x, weights, bias, padding="same", groups=groups, layout=self.layout, name=name)

    def dense(self, x, features):
        name, weights = self.weights((features, x.shape[-1]), 1)
        forms = [
            lambda: L.fully_connected(x, weights, name=name),
            lambda: L.batch_matmul(x, weights.T, name=name),
            lambda: L.batch_matmul(x, weights, transpose_right=True, name=name),
            lambda: L.batch_matmul(weights, x.T, name=name).T,
            lambda: L.batch_matmul(weights.T, x, transpose_left=True, transpose_right=True, name=name).T,
        ]
        return self.pick(forms)() + self.rng.normal(size=features).astype(np.float32)

    def step_convolution(self, x):
        groups = self.pick([1, 2]) if self.width(x) % 2 == 0 else 1
        return self.convolve(x, self.pick([4, 8]), groups, self.pick([L.convolution2d, L.transpose_convolution2d]))

    def step_depthwise(self, x):
        channels = self.width(x) * self.pick([1, 2])
        if self.pick([True, False]):
            return self.convolve(x, channels, self.width(x))
        return L.depthwise_convolution2d(x, self.rng.normal(0, 0.3, (1, 3, 3, channels)), padding=1, layout=self.layout)

    def step_residual(self, x):
        return L.relu(x + self.convolve(x, self.width(x)))

    def step_gate(self, x):
        gate = L.sigmoid(self.dense(L.relu(self.dense(self.mean(x), 4)), self.width(x)))
        gate = L.expand_dims(gate, self.space)
        return x * self.pick([gate, L.broadcast_to(gate, L.shape_of(x))])

    def step_spatial_gate(self, x):
        return L.sigmoid(self.convolve(x, 1)) * x

    def step_concat(self, x):
        return L.concat([x, self.pick(self.tensors)], self.axis)

    def step_split(self, x):
        a, b = L.split(self.convolve(x, 8), 2, self.axis)
        return self.pick([a * L.sigmoid(b), L.concat([b, self.convolve(a, 4)], self.axis)])

    def step_slice(self, x):
        return L.strided_slice(self.convolve(x, 8), [self.pick([0, 2, -5])], [self.pick([-1, 99])], axes=[self.axis])

    def step_pad(self, x):
        padded = L.pad(x, [(1, 2) if axis == self.axis else (0, 0) for axis in range(4)], value=0.5)
        return padded + self.convolve(x, self.width(padded))

    def step_normalize(self, x):
        a, b, c, d = (self.vector(x) for _ in range(4))
        along = a.reshape(-1, *[1] * (3 - self.axis))
        forms = [
            lambda: L.batch_normalization(x, a, b, c, d, layout=self.layout),
            lambda: L.instance_normalization(x, a, b, epsilon=0.1, layout=self.layout),
            lambda: L.group_normalization(self.convolve(x, 8), groups=4, epsilon=0.1, layout=self.layout),
            lambda: L.layer_normalization(x, along, axes=self.space, epsilon=0.1),
            lambda: L.prelu(x, along),
            lambda: L.softmax(x, self.space[0]),
        ]
        return self.pick(forms)()

    def step_resample(self, x):
        return L.resize(L.max_pooling2d(x, 2, layout=self.layout), (4, 4), method="bilinear", layout=self.layout)

    def step_unflatten(self, x):
        image = L.reshape(self.dense(self.mean(x), 64), nw.DataLayout(self.layout).pack(-1, (4, 4), 4))
        return self.convolve(L.relu(image), 4)

    def step_mix(self, x):
        """Layers through which a silent channel still has an effect, or would if the sizes were not kept."""
        forms = [
            lambda: L.softmax(x, self.axis),
            lambda: L.layer_normalization(x, axes=self.axis, epsilon=0.1),
            lambda: x - L.reduce_mean(x, self.axis, keep_dims=True),
            lambda: L.reverse(x, self.axis) + x,
            lambda: x / L.cast(L.shape_of(x)[self.axis], "float32"),
        ]
        return self.pick(forms)()


def choice(network, seed, *, grouped):
    """What to keep of each group, or of each that no layer with two groups makes or reads."""
    rng, keep = np.random.default_rng(seed), {}
    for group in nw.channel_groups(network):
        if grouped or all(getattr(layer.descriptor, "groups", 1) != 2 for layer in [*group.makers, *group.readers]):
            keep[group] = rng.permutation(group.size)[max(group.size // 4, 1) :]
    return keep


@pytest.mark.parametrize("seed", range(int(os.environ.get("NETWRIGHT_EXAMPLES", "24"))))
def test_silent_channels_go_and_the_outputs_stay(seed):
    trial, grouped, silent = RandomNetwork(seed, {}).network, True, {}
    try:
        nw.prune_channel_groups(trial, keep := choice(trial, seed, grouped=True))
    except nw.InvalidArgumentError as error:  # as when a layer's two groups come from parts of other widths
        assert "keep as many in each run" in str(error)
        keep = choice(trial, seed, grouped=(grouped := False))
    for group, kept in keep.items():
        for layer, channels in group.readers.items():
            silent.setdefault(layer.name, []).extend(np.delete(channels, kept, axis=0).ravel())

    network = RandomNetwork(seed, silent).network
    pruned = network.copy()
    keep = choice(pruned, seed, grouped=grouped)
    assert not any(np.delete(group.norms(), kept).any() for group, kept in keep.items())
    nw.prune_channel_groups(pruned, keep)

    assert sum(a.size for a in pruned.weights().values()) < sum(a.size for a in network.weights().values())
    image = np.random.default_rng(seed).normal(size=(2, *network.input_infos["x"].shape[1:])).astype(np.float32)
    expected, actual = (nw.compile(each, ["CpuRef"])(image) for each in (network, pruned))
    np.testing.assert_allclose(actual, expected, atol=2e-5)
