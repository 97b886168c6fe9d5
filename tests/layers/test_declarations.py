"""What descriptors declare is true of the stock layers, and lets a user's layer join in."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.strategies import rules
from netwright.testing import assert_same_results, check_declines, check_rule
from support.networks import normal, run, start, types

T = nw.Trait


@nw.layer_type("facts.Mix")
class MixDescriptor(L.RequantizingDescriptor):
    """A 1x1 convolution whose slots have names and an order of their own, with a matrix of [in, out]."""

    family = nw.Family.CONVOLUTION
    traits = T.HAS_LAYOUT | T.QUANTIZABLE | T.TOLERATES_FLOAT16
    layout: nw.DataLayout = nw.DataLayout.NHWC

    @property
    def weighted_sum(self):
        axis = self.layout.channel_axis(4)
        return nw.WeightedSum(weights="matrix", bias="shift", output_axis=-1, input_axis=0, channel_axis=axis)

    def infer(self, input, shift=None, matrix=None):
        batch, sizes, _ = self.layout.unpack(input.shape)
        return self.weighted_result(self.layout.pack(batch, sizes, matrix.shape[1]), input, matrix, shift)

    def expand(self, input, shift, matrix):
        weights = L.transpose(matrix, (1, 0))
        last = L.transpose(input, self.layout.permutation_to(nw.DataLayout.NHWC, 4))
        result = L.fully_connected(last, weights, shift, requantize=self.requantize)
        return L.transpose(result, nw.DataLayout.NHWC.permutation_to(self.layout, 4))


@nw.layer_type("facts.Project")
class ProjectDescriptor(nw.BaseDescriptor):
    weighted_sum = nw.WeightedSum(output_axis=1, input_axis=0, bias=None)

    def infer(self, input, weights):
        return input.with_shape((*input.shape[:-1], weights.shape[1]))

    def expand(self, input, weights):
        return input @ L.cast(weights, input.info.data_type)


@nw.layer_type("facts.Center")
class CenterDescriptor(nw.BaseDescriptor):
    traits = T.ALONG_AXIS
    parameter_inputs = ("gain",)
    axis: int
    gain: float = 1.0

    def infer(self, input, gain=None):
        return input

    def expand(self, input, gain):
        return (input - L.reduce_mean(input, self.axis, keep_dims=True)) * (self.gain if gain is None else gain)


@nw.layer_type("facts.Flip")
class FlipDescriptor(nw.BaseDescriptor):
    traits = T.REARRANGES

    def infer(self, input):
        nw.require(input.data_type is nw.DataType.FLOAT32, "it flips float32 only")
        return input


def mix(x, layout="NHWC", seed=0):
    return L.apply(MixDescriptor(layout=layout), x, normal(4, seed=seed), normal(4, 4, seed=seed))


def network_of(build, *shape):
    network, x = start(*shape)
    network.add_output("y", build(x))
    return network


def between_quantizers(build, weights, axis):
    def quantized(x):
        stored = nw.ConstTensor(np.rint(weights * 30).astype(np.int8), nw.Quantization([0.01, 0.02] * 2, 0, axis))
        real = L.dequantize(L.quantize(x, nw.Quantization(0.05)))
        return L.quantize(build(real, L.dequantize(x.network.add_constant(stored))), nw.Quantization(0.1037))

    return quantized


def test_transposes_cross_a_users_layers():
    def build(x):
        return mix(L.apply(CenterDescriptor(axis=-3), mix(x, "NCHW")), "NCHW", seed=1)

    network = network_of(build, 1, 4, 3, 5)
    result = nw.optimize(network, rules.to_layout("NHWC"), verify=True)
    assert types(result) == ["Transpose", "facts.Mix", "facts.Center", "facts.Mix", "Transpose"]
    assert_same_results(run(result, x=normal(1, 4, 3, 5)), run(network, x=normal(1, 4, 3, 5)))


def test_the_profiler_counts_a_users_layer():
    profile = nw.profile(network_of(mix, 2, 3, 5, 4), runs=1)
    assert sum(row.operations for row in profile.rows) == 2 * (2 * 3 * 5) * 4 * 4


def test_a_users_layer_is_drawn_in_its_familys_colour(tmp_path):
    nw.draw(network_of(mix, 1, 3, 5, 4), tmp_path / "mix.svg")
    assert ">convolution<" in (tmp_path / "mix.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_scales_and_shifts_go_into_a_users_weights(layout):
    def build(x):
        return L.batch_normalization(mix(x, layout), normal(4), normal(4) ** 2, normal(4), normal(4), layout=layout) * 3

    assert types(nw.optimize(network_of(build, 1, 4, 4, 4), verify=True)) == ["facts.Mix"]


def test_weight_rules_leave_what_the_declarations_do_not_allow():
    def project(x, weights):
        return L.apply(ProjectDescriptor(), x, weights)

    check_rule(rules.fuse_scale, lambda x: project(x, normal(4, 4)) * normal(4), (2, 4))
    check_declines(rules.fuse_bias, lambda x: project(x, normal(4, 4)) + 1, (2, 4), because="no input for a bias")
    integers = nw.ConstTensor(np.ones((4, 4), np.int8))
    check_declines(rules.fuse_scale, lambda x: project(x, integers) * 0.5, (2, 4), because="are not float32")
    check_declines(rules.fuse_scale, lambda x: mix(x, "NCHW") * normal(4), (1, 4, 4, 4), because="each channel")
    quantized = between_quantizers(project, normal(4, 4), 1)
    check_declines(rules.fuse_quantization, quantized, (2, 4), because="no quantized form")
    padded = network_of(lambda x: mix(L.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])), 1, 2, 2, 4)
    assert types(nw.optimize(padded)) == ["Pad", "facts.Mix"]


def test_a_users_layer_between_quantizers_becomes_a_quantized_one():
    build = between_quantizers(lambda x, weights: L.apply(MixDescriptor(), x, normal(4), weights), normal(4, 4), 1)
    assert types(nw.optimize(network_of(build, 1, 3, 5, 4), verify=True)) == ["Quantize", "facts.Mix"]


def test_a_quantized_transposed_convolution_keeps_its_computed_output_shape():
    def upsample(x, weights):
        return L.transpose_convolution2d(x, weights, strides=2, output_shape=x.network.add_constant(np.array([6, 6])))

    result = check_rule(rules.fuse_quantization, between_quantizers(upsample, normal(4, 3, 3, 2), 0), (1, 2, 2, 2))
    assert types(result) == ["Quantize", "TransposeConvolution2d"]


def test_only_a_users_layer_that_can_goes_to_float16():
    network = network_of(lambda x: L.apply(FlipDescriptor(), L.apply(CenterDescriptor(axis=1), mix(x))), 1, 3, 5, 4)
    result = nw.optimize(network, rules.to_float16())
    assert types(result) == ["Cast", "facts.Mix", "Cast", "facts.Center", "facts.Flip"]


def test_a_users_constant_input_becomes_its_parameter():
    result = check_rule(rules.inputs_as_parameters, lambda x: L.apply(CenterDescriptor(axis=0), x, 2.5), (3,))
    assert result.outputs[0].source().layer.descriptor == CenterDescriptor(axis=0, gain=2.5)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"traits": T.ALONG_AXIS}, "the field 'axis'"),
        ({"traits": T.QUANTIZABLE}, "the field 'requantize'"),
        ({"weighted_sum": nw.WeightedSum(output_axis=0, input_axis=1)}, "the input 'bias'"),
        ({"weighted_sum": lambda self: None}, "must be a WeightedSum"),
        ({"parameter_inputs": ("weights",)}, "the field 'weights'"),
        ({"position_inputs": ("grid",)}, "the input 'grid'"),
    ],
)
def test_a_declaration_that_names_what_the_layer_lacks_is_refused(members, message):
    with pytest.raises(nw.InvalidArgumentError, match=message):
        nw.layer_type("facts.Wrong")(
            type("Wrong", (nw.BaseDescriptor,), {"infer": lambda self, input, weights: input, **members})
        )


FIRST = {"layout": "NCHW"}
# Each has 4 input and 8 output channels. The last entry is the multiply-adds for one item of the batch.
STOCK_SUMS = {
    "dense": (L.FullyConnectedDescriptor(), (4,), (8, 4), [], 32),
    "grouped": (L.Convolution2dDescriptor(groups=2), (5, 5, 4), (8, 3, 3, 2), [], 9 * 8 * 18),
    "first": (L.Convolution1dDescriptor(**FIRST), (4, 5), (8, 4, 3), [], 3 * 8 * 12),
    "depthwise": (L.DepthwiseConvolution2dDescriptor(**FIRST), (4, 5, 5), (1, 3, 3, 8), [], 9 * 8 * 9),
    "transposed": (L.TransposeConvolution1dDescriptor(groups=2, **FIRST), (4, 5), (8, 2, 3), [], 5 * 8 * 6),
    "deformable": (L.DeformableConvolutionDescriptor(strides=(1, 1)), (3, 3, 4), (8, 2, 2, 4), [(2, 2, 8)], 4 * 8 * 16),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STOCK_SUMS)
def test_stock_weighted_sums_are_as_declared(name):
    descriptor, shape, kernel, others, count = STOCK_SUMS[name]
    declared, x, weights = descriptor.weighted_sum, normal(1, *shape), normal(*kernel)

    def build(input, weights=weights):
        return L.apply(descriptor, input, weights, *(normal(1, *each) for each in others))

    def channels(x, weights):
        return np.moveaxis(run(network_of(lambda i: build(i, weights), *x.shape), x=x)[0], declared.channel_axis, 0)

    # Zeroing the weights that read the first input channel is the same as zeroing that channel.
    cut_x, cut_weights = x.copy(), weights.copy()
    np.moveaxis(cut_x, declared.channel_axis, 0)[0] = 0
    if declared.input_axis is None:
        np.moveaxis(cut_weights, declared.output_axis, 0)[:2] = 0
    else:
        np.moveaxis(cut_weights, (declared.output_axis, declared.input_axis), (0, 1))[: 8 // declared.groups, 0] = 0
    np.testing.assert_allclose(channels(x, cut_weights), channels(cut_x, weights), atol=1e-5)

    per_channel = np.moveaxis(normal(8, *[1] * len(shape)), 0, declared.channel_axis)
    fused = nw.optimize(network_of(lambda i: build(i) * per_channel + per_channel, *x.shape), verify=True)
    assert types(fused) == [descriptor.type_name]

    infos = [nw.TensorInfo(("n", *shape)), nw.TensorInfo(kernel), *(nw.TensorInfo(("n", *each)) for each in others)]
    assert descriptor.multiply_adds(*infos) == count * nw.dims.as_dim("n")
