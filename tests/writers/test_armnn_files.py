"""What an .armnn file holds for each release, and what the writer refuses."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.formats.armnn.reading.decoding import decode
from netwright.testing import Case
from netwright.testing.cases.case import normal
from support.real_armnn import RELEASES, Job, run_in_armnn  # noqa: F401

IMAGE = normal(1, 5, 5, 2)


def network_of(build, input=IMAGE):
    return Case("case", [input], build).network()


def saved(network, folder, **options):
    """The root table, and each layer's table by its kind."""
    nw.save(network, folder / "model.armnn", **options)
    root = decode((folder / "model.armnn").read_bytes())
    return root, {each.layer.table.removesuffix("Layer"): each.layer for each in root.layers}


@pytest.mark.parametrize(("options", "scheme"), [({}, 1), ({"release": "20.08"}, 0)])
def test_depthwise_weights_lie_where_the_release_expects(options, scheme, tmp_path):
    network = network_of(lambda x: L.depthwise_convolution2d(x, normal(1, 3, 4, 6), normal(6)))
    root, layers = saved(network, tmp_path, **options)
    assert list(root.featureVersions.plain_fields().values()) == [1, scheme, scheme]
    layer = layers["DepthwiseConvolution2d"]
    assert (len(layer.base.inputSlots), layer.has("weights")) == ((3, False) if scheme else (1, True))
    weights = root.layers[layer.base.inputSlots[1].connection[0]].layer.input if scheme else layer.weights
    assert weights.info.dimensions.tolist() == ([1, 3, 4, 6] if scheme else [3, 2, 3, 4])
    bases = [each.layer.base.base if each.layer.base.has("base") else each.layer.base for each in root.layers]
    assert [base.index for base in bases] == list(range(len(bases)))


@pytest.mark.parametrize(
    ("build", "kind", "fields"),
    [
        (lambda x: x - x, "ElementwiseBinary", {"operation": "Sub"}),
        (lambda x: L.bounded_relu(x, -1, 2), "Activation", {"a": 2, "b": -1}),
        (lambda x: L.softmax(x, 1), "Softmax", {"axis": 1, "beta": 1}),
        (lambda x: L.gather(x, [1, -1], 2), "Gather", {"axis": 2}),
        (lambda x: L.reduce(x, "sum", [-1]), "Reduce", {"axis": [3], "reduceOperation": "Sum"}),
        (lambda x: L.pad(x, [(0, 0), (1, 2), (0, 0), (0, 0)], mode="reflect"), "Pad", {"paddingMode": "Reflect"}),
        (lambda x: L.tile(x, [1, 2, 1, 3]), "Tile", {"m_Multiples": [1, 2, 1, 3]}),
        (lambda x: L.batch_matmul(x, x, transpose_left=True), "BatchMatMul", {"transposeX": 1, "dataLayoutX": "NCHW"}),
    ],
)
def test_24_05_uses_its_own_layers(build, kind, fields, tmp_path):
    _, layers = saved(network_of(build), tmp_path)
    assert layers.keys() - {"Input", "Output", "Constant"} == {kind}
    assert {name: layers[kind].descriptor.plain_fields()[name] for name in fields} == fields


@pytest.mark.parametrize("release", RELEASES)
def test_names_and_binding_ids_are_kept_in_the_same_bytes(release, tmp_path):
    network = nw.INetwork()
    x = network.add_input("größe", nw.TensorInfo((3,)), 7)
    for name, binding_id, source in [("y", 2, L.relu(x, name="层")), ("größe", 40, x), ("c", 41, normal(2))]:
        network.add_output(name, source, binding_id)
    for name in "ab":
        nw.save(network, tmp_path / f"{name}.armnn", release=release)
    assert (tmp_path / "a.armnn").read_bytes() == (tmp_path / "b.armnn").read_bytes()
    loaded = nw.load(tmp_path / "a.armnn")
    bindings = [(layer.name, layer.binding_id) for layer in (*loaded.inputs, *loaded.outputs)]
    assert bindings == [("größe", 7), ("y", 2), ("größe", 40), ("c", 41)]
    assert loaded.layer("层").type_name == "Activation"


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize(("error", "is_kept"), [(2e-7, True), (1e-3, False)])
def test_a_bias_scale_within_rounding_of_the_product_is_kept(release, error, is_kept, tmp_path):
    x, weights = (nw.ConstTensor(np.ones((2, 2), np.uint8), nw.Quantization(scale)) for scale in (0.5, 0.25))
    bias = nw.ConstTensor(np.ones(2, np.int32), nw.Quantization(0.125 * (1 + error)))
    steps = nw.Requantization(nw.Quantization(1))
    network = network_of(lambda x: L.fully_connected(x, weights, bias, requantize=steps), x)
    for _ in range(2):
        _, layers = saved(network, tmp_path, release=release)
        stored = layers["FullyConnected"].biases if release == "20.08" else layers["Constant"].input
        assert stored.info.quantizationScale == np.float32(0.125 * (1 + error * is_kept))
        network = nw.load(tmp_path / "model.armnn")


def test_another_rounding_is_warned_of(tmp_path):
    with pytest.warns(nw.RoundingWarning, match="'q'"):
        saved(network_of(lambda x: L.quantize(x, nw.Quantization(0.1), rounding="half_even", name="q")), tmp_path)


def test_named_sizes_are_refused_with_the_remedy(tmp_path):
    with pytest.raises(nw.UnsupportedError, match=r"'x0' is float32.*fix_dimension"):
        saved(Case("case", [IMAGE], L.relu).network(symbolic=True), tmp_path)


def test_an_unknown_release_is_refused(tmp_path):
    with pytest.raises(nw.NetwrightError, match=r"21\.08"):
        saved(network_of(L.relu), tmp_path, release="21.08")


def test_a_file_cannot_reach_2_gib(tmp_path):
    weights = np.broadcast_to(np.float32(1), (2**14, 2**15))
    with pytest.raises(nw.UnsupportedError, match="less than 2 GiB"):
        saved(network_of(lambda x: L.fully_connected(x, weights), normal(1, 2**15)), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("release", RELEASES)
def test_a_stand_in_keeps_its_name_and_types(release, tmp_path):
    infos = [nw.TensorInfo((2, 3)), nw.TensorInfo((4,), "uint8", nw.Quantization(0.5, 3))]
    network = network_of(lambda x: L.stand_in([x, -x], "acme.Foo", infos, name="acme.Foo"))
    _, layers = saved(network, tmp_path, release=release)
    assert layers["StandIn"].descriptor.plain_fields() == {"numInputs": 2, "numOutputs": 2}
    loaded = nw.load(tmp_path / "model.armnn").layer("acme.Foo")
    assert (loaded.descriptor.operator, [slot.info for slot in loaded.outputs]) == ("acme.Foo", infos)


def test_a_stand_in_whose_operator_would_be_lost_is_refused(tmp_path):
    with pytest.raises(nw.UnsupportedError, match=r"'acme\.Foo' would be lost"):
        saved(network_of(lambda x: L.stand_in([x], "acme.Foo", [x.info], name="other")), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("features", [(), ("peephole", "clip"), ("cifg", "peephole", "projection")])
@pytest.mark.parametrize("release", RELEASES)
def test_an_int8_lstm_with_layer_normalization_agrees_with_arm_nn(release, features, run_in_armnn, tmp_path):  # noqa: F811
    random, units, narrow = np.random.default_rng(0), 8, nw.Quantization(1 / 128, -9)

    def stored(shape, dtype, limit, quantization):
        return nw.ConstTensor(random.integers(-limit, limit, shape).astype(dtype), quantization)

    def per_gate(shape, dtype, limit, scale, count=4):
        tensors = [stored(shape, dtype, limit, nw.Quantization(scale)) for _ in range(count)]
        return [None, *tensors[1:]] if "cifg" in features else tensors

    inputs = [
        stored((6, 3, 5), np.int8, 128, nw.Quantization(0.02, 5)),
        stored((6, units), np.int8, 128, narrow),
        stored((6, units), np.int16, 4000, nw.Quantization(2**-11)),
    ]
    weights = [per_gate((units, size), np.int8, 127, 0.006) for size in (5, units)]
    options = {
        "biases": per_gate(units, np.int32, 20000 * 1024, 3e-5 / 1024),
        "layer_norm_weights": per_gate(units, np.int16, 32000, 3e-5),
        "gate_scales": (2**-12,) * 4,
        "peephole_weights": per_gate(units, np.int16, 20000, 3e-5, 3) if "peephole" in features else None,
        "cell_clip": 0.7 if "clip" in features else None,
    }
    if "projection" in features:
        options["projection_weights"] = stored((units, units), np.int8, 127, nw.Quantization(0.006))
        options["hidden_quantization"] = nw.Quantization(1 / 128)
    case = Case("case", inputs, lambda x, hidden, cell: L.lstm(x, *weights, hidden=hidden, cell=cell, **options))
    job = Job(tmp_path, case.network(), case.feeds)
    with pytest.warns(nw.RoundingWarning):
        nw.save(case.network(), job.model, release=release)
    run_in_armnn(release, job)
    expected = nw.compile(case.network(), ["CpuRef"]).run(case.feeds).values()
    # Arm NN computes in floats. A step of the hidden state is 16 steps of the cell, which it feeds.
    for actual, wanted, steps in zip(job.results(), expected, (2, 2, 32), strict=True):
        np.testing.assert_allclose(actual.astype(int), wanted, 0, steps)
