"""A builder refuses with the layer's name, the caller's line and the cause, and leaves the network as it was."""

import inspect
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L

REQUANTIZE = nw.Requantization(nw.Quantization(0.5))
INPUTS = {
    "image": nw.TensorInfo((1, 4, 4, 2)),
    "matrix": nw.TensorInfo((2, 3)),
    "empty": nw.TensorInfo((0,)),
    "ints": nw.TensorInfo((2,), "int32"),
    "flag": nw.TensorInfo((), "bool"),
    "stored": nw.TensorInfo((2, 3), "int8", nw.Quantization(0.5)),
    "per_axis": nw.TensorInfo((2, 3), "int8", nw.Quantization([0.5, 1], axis=0)),
}


def ones(*shape):
    return np.ones(shape, np.float32)


def inputs():
    network = nw.INetwork()
    return network, SimpleNamespace(**{name: network.add_input(name, info) for name, info in INPUTS.items()})


def snapshot(network):
    return str(network), [(layer, layer.sources) for layer in network.layers]


def stored(*shape, scale=0.5, dtype=np.int8):
    return nw.ConstTensor(np.ones(shape, dtype), nw.Quantization(scale))


# A function from the inputs to a builder and its arguments, and words that the message must have.
REFUSALS = [
    (lambda t: partial(L.relu, ones(2)), "must be an output slot"),
    (lambda t: partial(L.relu, None), "must be an output slot"),
    (lambda t: partial(L.relu, [t.matrix, t.matrix]), "must be an output slot"),
    (lambda t: partial(L.relu, t.flag), "must hold numbers"),
    (lambda t: partial(L.relu, t.matrix, requantize=REQUANTIZE), "not quantized"),
    (lambda t: partial(L.relu, t.per_axis), "quantized per axis"),
    (lambda t: partial(L.sigmoid, t.ints), "floating-point or quantized"),
    (lambda t: partial(L.sigmoid, t.stored), "needs a scale"),
    (lambda t: partial(L.activation, t.matrix, "rleu"), "choose from relu"),
    (lambda t: partial(L.sqrt, t.ints), "floating-point"),
    (lambda t: partial(L.add, t.matrix, None), "'right' is None"),
    (lambda t: partial(L.add, t.matrix, ones(2)), "do not broadcast"),
    (lambda t: partial(L.add, t.matrix, t.ints), "different types"),
    (lambda t: partial(L.add, t.ints, 0.5), "not a value of int32"),
    (lambda t: partial(L.add, t.matrix, inputs()[1].matrix), "network"),
    (lambda t: partial(L.convolution2d, t.image, None), "'weights' is None"),
    (lambda t: partial(L.convolution2d, t.matrix, ones(3, 1, 1, 2)), "rank 4"),
    (lambda t: partial(L.convolution2d, t.image, ones(3, 1, 1, 5)), "has 2 channels"),
    (lambda t: partial(L.convolution2d, t.image, ones(3, 5, 5, 2)), "the window spans"),
    (lambda t: partial(L.convolution2d, t.image, ones(3, 1, 1, 2), ones(2)), "each output channel"),
    (lambda t: partial(L.convolution2d, t.image, ones(3, 1, 1, 1), groups=2), "divide the 3 output"),
    (lambda t: partial(L.convolution2d, t.image, ones(3, 1, 1, 2), strides="2"), "strides must be an integer"),
    (lambda t: partial(L.convolution2d, t.image, ones(3, 1, 1, 2), strides=0), "strides must be 2 positive"),
    (lambda t: partial(L.convolution2d, t.image, ones(3, 1, 1, 2), padding="full"), "'valid', 'same'"),
    (lambda t: partial(L.convolution2d, t.image, ones(3, 1, 1, 2), padding=-1), "negative"),
    (lambda t: partial(L.convolution2d, t.image, ones(3, 1, 1, 2), padding=(1, 1, 1, 1)), "2 (before, after) pairs"),
    (lambda t: partial(L.depthwise_convolution2d, t.image, ones(1, 1, 1, 3)), "channels * multiplier"),
    (lambda t: partial(L.fully_connected, t.image, ones(3, 32)), "`flatten` first"),
    (lambda t: partial(L.fully_connected, t.stored, stored(1, 3), ones(1), requantize=REQUANTIZE), "must be int32"),
    (
        lambda t: partial(L.fully_connected, t.stored, stored(1, 3), stored(1, dtype="int32"), requantize=REQUANTIZE),
        "the input's times the weights'",
    ),
    (lambda t: partial(L.batch_normalization, t.image, *[ones(4)] * 4), "each channel"),
    (lambda t: partial(L.softmax, t.matrix, 2), "axis 2 does not exist"),
    (lambda t: partial(L.max_pooling2d, t.image, 0), "must be 2 positive"),
    (lambda t: partial(L.max_pooling2d, t.image, 5), "the window spans"),
    (lambda t: partial(L.global_average_pooling2d, t.matrix), "rank 4"),
    (lambda t: partial(L.reduce_sum, t.matrix, (0, -2)), "an axis twice"),
    (lambda t: partial(L.reduce_sum, t.flag), "must hold numbers"),
    (lambda t: partial(L.pad, t.matrix, [(1, 1)]), "needs 2 (before, after) pairs"),
    (lambda t: partial(L.pad, t.ints, [(-2, -1)]), "too short"),
    (lambda t: partial(L.pad, t.ints, [(None, 1)]), "unknown until the network runs"),
    (lambda t: partial(L.pad, t.ints, [(1, 1)], value=0.5), "not one of int32"),
    (lambda t: partial(L.pad, t.empty, [(1, 1)], mode="edge"), "no elements to repeat"),
    (lambda t: partial(L.reshape, t.matrix, (4, -1)), "6 elements do not fill"),
    (lambda t: partial(L.reshape, t.matrix, (-1, -1)), "only one size"),
    (lambda t: partial(L.reshape, t.matrix, (-2, -3)), "negative"),
    (lambda t: partial(L.reshape, t.empty, (0, -1)), "could be anything"),
    (lambda t: partial(L.reshape, t.matrix, t.matrix), "plain integers"),
    (lambda t: partial(L.flatten, t.matrix, 3), "beyond the input's rank"),
    (lambda t: partial(L.squeeze, t.matrix, 0), "its size is not 1"),
    (lambda t: partial(L.transpose, t.image, (1, 0)), "must list each axis"),
    (lambda t: partial(L.resize, t.image), "either `size` or `scales`"),
    (lambda t: partial(L.resize, t.image, (2, 2, 2)), "one entry for each"),
    (lambda t: partial(L.resize, t.image, (None, 2)), "unknown until the network runs"),
    (lambda t: partial(L.resize, t.image, (2, 2), antialias=True), "cannot antialias"),
    (lambda t: partial(L.resize, t.image, (2, 2), coordinates="tf_crop_and_resize"), "`roi`"),
    (lambda t: partial(L.resize, t.image, scales=0), "positive and finite"),
    (lambda t: partial(L.resize, t.image, scales=t.ints), "must be floating-point"),
    (lambda t: partial(L.resize, t.empty, [2], axes=0), "nothing to resample"),
    (lambda t: partial(L.concat, t.matrix, 0), "as a list"),
    (lambda t: partial(L.concat, [t.matrix, None], 0), "is None"),
    (lambda t: partial(L.concat, [t.matrix, t.matrix]), "either `axis` or `origins`"),
    (lambda t: partial(L.concat, [t.matrix, ones(2, 4)], 0), "differ on axis 1"),
    (lambda t: partial(L.concat, [t.matrix, t.matrix], origins=[(0, 0), (1, 0)]), "overlap"),
    (lambda t: partial(L.concat, [t.matrix, t.matrix], origins=[(0, 0), (2, 3)]), "leave a gap"),
    (lambda t: partial(L.concat, [t.stored, stored(1, 3, scale=2)], 0), "needs a scale"),
    (lambda t: partial(L.split, t.matrix, [1, 1], 1), "not 2 parts"),
    (lambda t: partial(L.split, t.matrix, 0, 1), "at least one part"),
    (lambda t: partial(L.split, t.matrix, [None, 1], 1), "unknown until the network runs"),
    (lambda t: partial(L.splitter, t.matrix, [(1, 1)], [(2, 2)]), "does not lie inside"),
    (lambda t: partial(L.if_else, t.ints, lambda x: x, lambda x: x, [t.matrix]), "must be bool"),
    (lambda t: partial(L.if_else, t.flag, L.relu, lambda x: (x, x), [t.matrix]), "1 and 2 outputs"),
    (lambda t: partial(L.if_else, t.flag, L.relu, lambda x: L.reduce_sum(x), [t.matrix]), "type and rank"),
    (lambda t: partial(L.if_else, t.flag, L.relu, lambda x: -t.matrix, [t.matrix]), "pass that tensor in `inputs`"),
    (lambda t: partial(L.if_else, t.flag, L.relu, lambda: t.matrix, [t.matrix]), "one parameter for each"),
    (lambda t: partial(L.if_else, t.flag, L.relu, L.relu, t.matrix), "list of output slots"),
    (lambda t: partial(L.stand_in, [t.matrix], "Mystery", [(2, 3)]), "TensorInfo"),
]


@pytest.mark.parametrize(("call", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_a_refusal_names_the_layer_the_line_and_the_cause(call, cause):
    network, slots = inputs()
    build, before = call(slots), snapshot(network)
    line = inspect.currentframe().f_lineno + 2
    with pytest.raises(nw.ValidationError) as caught:
        build(name="culprit")
    for part in ("'culprit'", f"{__file__}:{line}", cause):
        assert part in str(caught.value)
    assert snapshot(network) == before


def test_an_array_for_a_choice_is_refused():
    with pytest.raises(nw.NetwrightError, match="choose from"):
        L.reduce(inputs()[1].matrix, np.array([0, 1]))
