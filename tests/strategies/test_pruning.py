import numpy as np
import pytest

import netwright as nw
from netwright import layers as L


def numbers(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def conv(x, channels, name=None, groups=1):
    return L.convolution2d(x, numbers(channels, 1, 1, x.shape[-1] // groups), groups=groups, name=name)


def around(middle, batch="batch"):
    """A convolution "first" with 8 channels, then `middle`, then a dense layer "last" on the last axis."""
    network = nw.INetwork()
    x = middle(conv(network.add_input("x", nw.TensorInfo((batch, 2, 3, 8))), 8, "first"))
    network.add_output("y", L.fully_connected(x, numbers(5, x.shape[-1]), name="last"))
    return network


def run(network):
    info = network.input_infos["x"]
    return nw.compile(network, ["CpuRef"])((40 * numbers(2, *info.shape[1:])).astype(info.data_type.numpy))


def state_of(network):
    return [(layer, layer.name, layer.descriptor, layer.sources) for layer in network.layers]


def image(x):
    return x.network.tensor("x")


@nw.layer_type("test_pruning.Scale")
class ScaleDescriptor(nw.BaseDescriptor):
    traits = nw.Trait.ELEMENTWISE

    def infer(self, input, factors):
        return input

    def expand(self, input, factors):
        return input * factors


@nw.layer_type("test_pruning.Mix")
class MixDescriptor(nw.BaseDescriptor):
    weighted_sum = nw.WeightedSum(output_axis=1, input_axis=0, bias=None)
    width: int | None = None

    def infer(self, input, weights):
        return input.with_shape((*input.shape[:-1], self.width or weights.shape[1]))

    def expand(self, input, weights):
        return input @ weights


@nw.layer_type("test_pruning.Center")
class CenterDescriptor(nw.BaseDescriptor):
    traits = nw.Trait.ALONG_AXIS
    axis: int

    def infer(self, input):
        return input

    def expand(self, input):
        return input - input.mean(self.axis, keepdims=True)


@nw.layer_type("test_pruning.Opaque")
class OpaqueDescriptor(nw.BaseDescriptor):
    def infer(self, input):
        return input


def sizes(x, *entries):
    return L.concat([L.shape_of(x)[:1], x.network.add_constant(np.int64(entries))], 0)


KEEP, GONE = [0, 1, 4, 5, 6, 7], [2, 3]
PER_CHANNEL = nw.Quantization(np.linspace(1, 2, 8), axis=3)
# What lies between the two layers, and the columns of the last one's weights that channels 2 and 3 feed.
FOLLOWED = {
    "nothing": (lambda x: x, GONE),
    "residual": (lambda x: x + conv(x * 0, 8), GONE),
    "constants": (lambda x: L.prelu(x * numbers(2, 3, 8) + numbers(3, 1), numbers(8)), GONE),
    "broadcast constants": (lambda x: x + L.broadcast_to(x.network.add_constant(numbers(8)), (2, 3, 8)), GONE),
    "a broadcast number": (lambda x: L.instance_normalization(x, L.broadcast_to(x.network.add_constant(2.0), 8)), GONE),
    "groups by reshapes": (
        lambda x: L.reshape(
            L.instance_normalization(L.reshape(x.transpose(0, 3, 1, 2), (-1, 4, 12)), layout="NCHW"), (-1, 48)
        ),
        range(12, 24),
    ),
    "twice": (lambda x: L.concat([x, image(x), x], 3), [2, 3, 18, 19]),
    "beside a constant": (lambda x: L.concat([x.mean((0, 1)), x.network.add_constant(numbers(1, 8))], 0), GONE),
    "split": (lambda x: L.concat(L.split(x, [5, 3], 3)[::-1], 3), [5, 6]),
    "split by an input": (lambda x: L.split(x, x.network.add_constant(np.int32([6, 2])), 3)[0], GONE),
    "slice": (lambda x: x[:, 1, :, 3:-1], [0]),
    "slice after them": (lambda x: x[..., 5:], []),
    "pad": (lambda x: L.pad(x, [(0, 0), (1, 1), (0, 0), (2, 1)]), [4, 5]),
    "pad by an input": (lambda x: L.pad(x, x.network.add_constant([(0, 0), (1, 1), (0, 0), (2, 1)])), [4, 5]),
    "multiplier": (lambda x: L.depthwise_convolution2d(x, numbers(1, 1, 2, 16), numbers(16)), [4, 5, 6, 7]),
    "depthwise by groups": (lambda x: conv(x, 16, groups=8), [4, 5, 6, 7]),
    "group normalization": (lambda x: L.group_normalization(x, numbers(8), groups=4), GONE),
    "resize of every axis": (lambda x: L.resize(x, (4, 6, 8), axes=(1, 2, 3)), GONE),
    "scales": (lambda x: L.dequantize(L.quantize(x, PER_CHANNEL)), GONE),
    "flatten": (L.flatten, [8 * place + channel for place in range(6) for channel in GONE]),
    "flatten NCHW": (lambda x: L.reshape(x.transpose(0, 3, 1, 2), (0, 48), copy_zeros=True), range(12, 24)),
    "constant shape": (lambda x: L.reshape(x, x.network.add_constant(np.int32([-1, 6, 8]))), GONE),
    "joined shape": (lambda x: L.reshape(x, sizes(x, 6, 8)), GONE),
    "measured shape": (lambda x: L.reshape(x.mean(1, keepdims=True), L.shape_of(x[:, :1])), GONE),
    "size as a number": (lambda x: x / L.cast(L.shape_of(x)[3], "float32"), GONE),
    "own layers": (lambda x: L.apply(CenterDescriptor(axis=1), L.apply(ScaleDescriptor(), x, numbers(8))), GONE),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_channels_are_followed(name):
    middle, columns = FOLLOWED[name]
    network = around(middle)
    weights = network.weights()["last.weights"].copy()
    weights[:, list(columns)] = 0
    network.load_weights({"last.weights": weights})
    first, expected = network.weights()["first.weights"], run(network)

    nw.prune_channels(network, "first", KEEP)
    np.testing.assert_array_equal(network.weights()["first.weights"], first[KEEP])
    np.testing.assert_array_equal(network.weights()["last.weights"], np.delete(weights, list(columns), axis=1))
    np.testing.assert_allclose(run(network), expected, rtol=1e-5, atol=1e-3)


def through_state(x):
    state = L.read_state(x.network.add_constant(numbers(8)), "mean")
    L.write_state(state, x.mean((0, 1, 2)))
    return x


def through_body(x):
    return L.if_else(x.network.add_constant(True), L.relu, L.tanh, [x], name="it")[0]


REFUSED = {
    "input": (lambda x: x + L.relu(image(x)), "couples them to Input 'x'"),
    "output": (lambda x: [x.network.add_output("features", x), x][1], "Output 'features' would change"),
    "softmax": (lambda x: L.softmax(x, name="it"), "Softmax 'it'"),
    "layer normalization": (lambda x: L.layer_normalization(x, name="it"), "LayerNormalization 'it'"),
    "mean": (lambda x: x - L.reduce_mean(x, 3, keep_dims=True, name="it"), "Reduce 'it'"),
    "pooling over them": (lambda x: L.max_pooling2d(x, 2, layout="NCHW", name="it"), "Pooling2d 'it'"),
    "resized": (lambda x: L.resize(x, (16,), axes=(3,), name="it"), "Resize 'it'"),
    "reflected": (lambda x: L.pad(x, [(0, 0)] * 3 + [(1, 1)], mode="reflect", name="it"), "Pad 'it'"),
    "stride": (lambda x: L.strided_slice(x, [0], [8], [2], axes=[3], name="it"), "StridedSlice 'it'"),
    "scattered": (lambda x: L.reshape(x, (-1, 16, 3), name="it"), "Reshape 'it'"),
    "attention": (lambda x: L.batch_matmul(x, x, transpose_right=True, name="it"), "BatchMatMul 'it'"),
    "computed weights": (lambda x: L.fully_connected(x, image(x)[0, 0], name="it"), "FullyConnected 'it'"),
    "unknown": (lambda x: L.apply(OpaqueDescriptor(), x, name="it"), "Opaque 'it'"),
    "along them": (lambda x: L.apply(CenterDescriptor(axis=-1), x, name="it"), "Center 'it'"),
    "stated size": (lambda x: x + L.apply(MixDescriptor(width=8), x, numbers(8, 8), name="it"), "Mix 'it' gives"),
    "variable": (through_state, "WriteState"),
    "body": (through_body, "If 'it'"),
    "uneven groups": (lambda x: conv(x, 4, "it", groups=2), "groups of Convolution2d 'it' would keep from 2 to 4"),
    "part of a group": (
        lambda x: L.group_normalization(x, groups=2, name="it"),
        "0 cannot stay without 2: Group.* 'it'",
    ),
    "gated halves": (lambda x: L.multiply(*L.split(x, 2, 3), name="it"), "6 cannot stay without 2: .* 'it' couples"),
    "a whole part": (lambda x: L.concat(L.split(x, [2, 2, 4], 3, name="it"), 3), "'it' would have none left"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_layer_and_changes_nothing(name):
    middle, message = REFUSED[name]
    network = around(middle)
    before = state_of(network)
    with pytest.raises(nw.NetwrightError, match=message):
        nw.prune_channels(network, "first", KEEP)
    assert state_of(network) == before


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        ([], "is empty"),
        ([False] * 8, "is empty"),
        ([1, 1], "repeats 1"),
        ([0, 8], r"\[8\], which is out of range"),
        ([-1], "out of range"),
        ([True, False], "has 2 booleans"),
        *((bad, "must be indices") for bad in (4, None, [0.0, 1.0], "01", [[0, 1]], [0, None], slice(4))),
    ],
)
def test_a_bad_keep_is_refused(keep, message):
    with pytest.raises(nw.InvalidArgumentError, match=f"Convolution2d 'first' .*{message}"):
        nw.prune_channels(around(L.relu), "first", keep)


def test_a_tensor_that_no_weights_made_is_refused():
    with pytest.raises(nw.InvalidArgumentError, match="Input 'x' has no channels that can be pruned"):
        nw.prune_channels(around(L.relu), "x", [0])


@pytest.mark.parametrize("keep", [[5, 0, 2], {0, 2, 5}, np.uint8([0, 2, 5]), np.isin(range(8), [0, 2, 5])])
def test_any_layer_or_tensor_of_the_group_and_any_form_of_keep(keep):
    for find in (lambda n: "act", lambda n: n.layer("first"), lambda n: n.tensor("act")):
        network = around(lambda x: L.relu(x, name="act"))
        nw.prune_channels(network, find(network), iter(keep))
        np.testing.assert_array_equal(network.weights()["first.weights"], numbers(8, 1, 1, 8)[[0, 2, 5]])


def test_each_group_of_a_convolution_keeps_its_own_columns():
    network = around(lambda x: conv(x, 4, "grouped", groups=2))
    old = network.weights()["grouped.weights"]
    assert [group.size for group in nw.channel_groups(network)] == [4, 4, 2, 2]
    nw.prune_channels(network, "first", [0, 1, 2, 5, 6, 7])
    nw.prune_channels(network, "grouped", [0, 3])
    np.testing.assert_array_equal(network.weights()["grouped.weights"], [old[0, ..., :3], old[3, ..., 1:]])


def test_a_users_weighted_sum_makes_and_reads_channels():
    network = around(lambda x: L.apply(MixDescriptor(), x, numbers(8, 4), name="mix"))
    nw.prune_channels(network, "first", KEEP)
    nw.prune_channels(network, "mix", [1, 2])
    np.testing.assert_array_equal(network.weights()["mix.weights"], numbers(8, 4)[KEEP][:, 1:3])


def test_the_whole_output_shape_of_a_transposed_convolution_follows():
    def middle(x):
        return L.transpose_convolution2d(x, numbers(4, 2, 2, 8), strides=2, output_shape=(2, 4, 6, 4), name="up")

    network = around(middle, batch=2)
    nw.prune_channels(network, "up", range(3))
    assert network.layer("up").descriptor.output_shape == (2, 4, 6, 3)


def test_a_depthwise_layer_on_one_channel_makes_channels_of_its_own():
    network = around(lambda x: L.depthwise_convolution2d(conv(x, 1), numbers(1, 1, 1, 4), name="it"))
    nw.prune_channels(network, "it", [0, 3])
    np.testing.assert_array_equal(network.weights()["it.weights"], numbers(1, 1, 1, 4)[..., [0, 3]])


def test_a_zero_that_copied_the_channels_for_another_axis_is_spelled_out():
    network = nw.INetwork()
    x = L.fully_connected(network.add_input("x", nw.TensorInfo((2, 4, 3))), numbers(4, 3), name="first")
    rows = L.reshape(x, (2, 1, 0, 4), copy_zeros=True)
    network.add_output("y", L.fully_connected(rows, numbers(2, 4)))
    nw.prune_channels(network, "first", range(3))
    assert rows.shape == (2, 1, 4, 3)


def test_quantized_weights_and_biases_keep_their_scales_and_the_integers_stay():
    network, unit = nw.INetwork(), nw.Quantization(0.5, 3)
    x = network.add_input("x", nw.TensorInfo((2, 3, 3, 4), "int8", unit))
    first, second = nw.ConstTensor.quantized(numbers(8, 1, 1, 4) / 3, axis=0), numbers(5, 2, 2, 8) / 6
    second[..., GONE] = 0
    scales = np.float32(first.info.quantization.scales)
    bias = nw.ConstTensor(np.arange(8, dtype=np.int32) * 90, nw.Quantization(scales * 0.5, axis=0))
    x = L.convolution2d(x, first, bias, requantize=nw.Requantization(unit), name="first")
    y = L.convolution2d(x, nw.ConstTensor.quantized(second, "uint8", axis=0), requantize=nw.Requantization(unit))
    network.add_output("y", y)
    expected = run(network)

    nw.prune_channels(network, x, KEEP)
    assert x.layer.source("weights").info.quantization == nw.Quantization(scales[KEEP], axis=0)
    assert x.layer.source("bias").info.quantization == nw.Quantization(scales[KEEP] * 0.5, axis=0)
    assert len(np.unique(expected)) > 10
    np.testing.assert_array_equal(run(network), expected)


def test_shared_weights_stay_whole_for_the_others():
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((2, 4)))
    shared = L.cast(network.add_constant(numbers(4, 4).astype(np.float16), name="tied"), "float32")
    network.add_output("y", L.fully_connected(L.fully_connected(x, shared, name="first"), shared, name="second"))
    network.add_output("other", L.fully_connected(x, shared))
    tied, other = network.weights()["tied"], run(network)[1]

    nw.prune_channels(network, "first", [0, 3])
    np.testing.assert_array_equal(network.weights()["tied"], tied)
    y, after = run(network)
    np.testing.assert_array_equal(after, other)
    np.testing.assert_allclose(y, 40 * numbers(2, 4) @ tied[[0, 3]].T @ tied[:, [0, 3]].T, rtol=1e-5)


def test_names_and_metadata_stay_and_a_copy_is_untouched():
    network = around(lambda x: L.reshape(x * numbers(8), sizes(x, 6, 8)))
    for layer in network.layers:
        layer.metadata["note"] = layer.name
    copy, layers = network.copy(), network.layers
    nw.prune_channels(network, "first", KEEP)
    assert network.layers == layers
    assert all(layer.metadata == {"note": layer.name} for layer in layers)
    assert list(network.weights()) == list(copy.weights())
    assert copy.tensor("first").shape[-1] == 8


def test_channels_inside_a_body():
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((2, 1, 1, 3)))
    (y,) = L.if_else(network.add_constant(True), lambda x: conv(conv(x, 8, "inner"), 3), L.relu, [x])
    network.add_output("y", y)
    nw.prune_channels(y.layer.bodies["then_branch"], "inner", [1])
    expected = 40 * numbers(2, 1, 1, 3) @ numbers(8, 1, 1, 3)[1, 0].T * numbers(3, 1, 1, 8)[:, 0, 0, 1]
    np.testing.assert_allclose(run(network), expected, rtol=1e-5)


def test_groups_tell_which_layers_make_and_read_them():
    network = around(lambda x: L.concat([image(x), conv(x, 2, "narrow"), x + conv(x, 8, "branch")], 3))
    wide, narrow = nw.channel_groups(network)
    assert repr(wide) == "<8 channels made by 'first', 'branch' and read by 'narrow', 'branch', 'last'>"
    assert narrow.makers[network.layer("narrow")].tolist() == [[0], [1]]
    assert narrow.readers[network.layer("last")].tolist() == [[8], [9]]
    outgoing = np.vstack([numbers(2, 1, 1, 8)[:, 0, 0], numbers(8, 1, 1, 8)[:, 0, 0], numbers(5, 18)[:, 10:]])
    np.testing.assert_allclose(wide.norms(), np.linalg.norm(outgoing, axis=0), rtol=1e-6)

    nw.prune_channel_groups(network, {wide: range(5), narrow: [False, True]})
    assert network.weights()["last.weights"].shape == (5, 8 + 1 + 5)


def test_groups_of_another_network_or_an_earlier_state_are_refused():
    network = around(L.relu)
    (group,) = nw.channel_groups(network)
    with pytest.raises(nw.InvalidArgumentError, match="another network"):
        nw.prune_channel_groups(network.copy(), {group: [0]})
    with pytest.raises(nw.InvalidArgumentError, match="must be a dict"):
        nw.prune_channel_groups(network, [group])
    nw.prune_channels(network, "first", KEEP)
    for use in (group.norms, lambda: nw.prune_channel_groups(network, {group: [0]})):
        with pytest.raises(nw.InvalidArgumentError, match="'first' has changed since"):
            use()
