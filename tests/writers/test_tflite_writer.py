"""Whole files that the TFLite writer makes: their operators, layout, names, metadata and buffers."""

import tracemalloc
import warnings
import zipfile
from collections import Counter

import numpy as np
import pytest
import tflite
from ai_edge_litert.interpreter import Interpreter

import netwright as nw
from netwright import layers as L
from netwright.core import ConstTensor, DataType, Quantization, Requantization, RoundingWarning, UnsupportedError
from netwright.formats.tflite.reading.source import Source
from netwright.formats.tflite.writing import encoding
from support.litert_process import run_file
from support.tflite_models import Graph, ints, make_model, random, run_litert, table, write

STRIDES = {"stride_h": 1, "stride_w": 2}
SCALES = [0.002, 0.001, 0.003, 0.004]


def operators(path):
    return Counter(operator.name for operator in Source(path).file.subgraphs[0].operators)


def saved(folder, network, **options):
    nw.save(network, path := folder / "saved.tflite", **options)
    return path


def expected(network, *feeds):
    model = nw.compile(network, backends=["CpuRef"], optimize=False)
    return list(model.run(dict(zip(model.input_names, feeds, strict=True))).values())


def assert_written_back(folder, graph):
    original = write(folder, graph)
    with warnings.catch_warnings(action="error"):
        again = saved(folder, nw.load(original))
    assert operators(again) == operators(original)
    np.testing.assert_array_equal(run_litert(again, graph.feeds), run_litert(original, graph.feeds))


WEIGHTED = [
    ("CONV_2D", (4, 3, 3, 4), 0, {"Conv2D": STRIDES | {"fused_activation_function": 3}}),
    ("DEPTHWISE_CONV_2D", (1, 3, 3, 4), 3, {"DepthwiseConv2D": STRIDES | {"depth_multiplier": 1}}),
    ("FULLY_CONNECTED", (4, 4), 0, {"FullyConnected": {"fused_activation_function": 1, "keep_num_dims": True}}),
]


@pytest.mark.parametrize("storage", ["int8", "int16", "hybrid", "float16"])
@pytest.mark.parametrize(("name", "shape", "axis", "options"), WEIGHTED)
def test_weighted_operators_are_written_back(tmp_path, storage, name, shape, axis, options):
    graph = Graph()
    if storage == "float16":
        weights = graph.op("DEQUANTIZE", [random(*shape, dtype=np.float16)], graph.tensor(shape))
    else:
        weights = graph.constant(random(*shape, dtype=np.int8), (SCALES, 0, axis))
    if storage.startswith("int"):
        x = graph.input(random(2, 5, 5, 4, dtype=storage), (0.05, 0))
        bias = graph.constant(
            np.arange(4, dtype=np.int32 if storage == "int8" else np.int64), (np.multiply(SCALES, 0.05), 0)
        )
    else:
        x, bias = graph.input(random(2, 5, 5, 4)), random(4)
    assert_written_back(tmp_path, graph.returning(graph.op(name, [x, weights, bias], **options)))


@pytest.mark.parametrize("name", ["Add", "Sub"])
def test_sums_with_scales_that_are_powers_of_two_are_written_back(tmp_path, name):
    graph = Graph()
    inputs = [graph.input(random(3, 9, dtype=np.int16) // 3, (scale, 0)) for scale in (2**-8, 2**-11)]
    assert_written_back(tmp_path, graph.returning(graph.op(name.upper(), inputs, **{name: {"pot_scale_int16": True}})))


def channels_first_network(shape):
    network = nw.INetwork()
    x = network.add_input("image", nw.TensorInfo(shape)) * random(3, 1, 1)
    x = L.convolution2d(x, random(4, 3, 3, 3), random(4), padding=1, strides=2, layout="NCHW")
    x = L.relu(L.batch_normalization(x, random(4), np.ones(4, np.float32), random(4), random(4), layout="NCHW"))
    pooled = L.max_pooling2d(
        L.convolution2d(x, random(4, 1, 3, 3), padding=1, groups=4, layout="NCHW"), 2, strides=2, layout="NCHW"
    )
    joined = L.concat([x, L.resize(pooled, scales=2, method="bilinear", layout="NCHW")], 1)
    network.add_output("map", L.sigmoid(joined))
    network.add_output("scores", L.fully_connected(L.reduce_mean(joined, (2, 3)), random(5, 8)))
    return network


@pytest.mark.parametrize("shape", [(2, 3, 8, 12), ("batch", 3, "height", "width")])
@pytest.mark.parametrize("channels_last", [False, True])
def test_transposes_remain_only_at_the_edges(tmp_path, shape, channels_last):
    network, image = channels_first_network(shape), random(2, 3, 8, 12)
    path, (map_, scores) = saved(tmp_path, network, channels_last=channels_last), expected(network, image)
    found = operators(path)
    assert (found["TRANSPOSE"], found["DEPTHWISE_CONV_2D"], found["RELU"]) == (0 if channels_last else 2, 1, 0)
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    actual = run_file(path, [image.transpose(order).copy()])
    np.testing.assert_allclose(actual[0], map_.transpose(order), atol=1e-5)
    np.testing.assert_allclose(actual[1], scores, atol=1e-4)
    assert network.input_infos["image"].shape == shape


def test_channels_last_leaves_other_tensors_alone(tmp_path):
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((1, 5, 6, 3)))
    network.add_output("y", L.softmax(L.convolution2d(x, random(4, 1, 1, 3)), 1))
    again = nw.load(saved(tmp_path, network, channels_last=True))
    assert (again.input_infos, again.output_infos) == (network.input_infos, network.output_infos)


def test_uint8_with_int8_weights_changes_sign_only_at_the_edges(tmp_path):
    network, image = nw.INetwork(), random(1, 6, 6, 4, dtype=np.uint8)
    x = network.add_input("x", nw.TensorInfo(image.shape, DataType.UINT8, Quantization(0.05, 120)))
    weights = ConstTensor(random(4, 1, 1, 4, dtype=np.int8), Quantization(SCALES, axis=0))
    for _ in range(2):
        x = L.max_pooling2d(L.convolution2d(x, weights, requantize=Requantization(Quantization(0.04, 110))), 2)
    network.add_output("y", x)
    with pytest.warns(RoundingWarning, match="2 quantized layer"):
        path = saved(tmp_path, network)
    assert operators(path) == {"QUANTIZE": 2, "CONV_2D": 2, "MAX_POOL_2D": 2}
    np.testing.assert_allclose(run_file(path, [image])[0].astype(int), expected(network, image)[0], atol=1)


def test_outputs_may_repeat_a_tensor_or_be_an_input_or_a_constant(tmp_path):
    network = nw.INetwork("réseau")
    x = network.add_input("入力", nw.TensorInfo(("n", 2)))
    y = L.relu(x + 1.0)
    for name, slot in {"z": y, "a": y, "入力": x, "c": network.add_constant(ints(1, 2))}.items():
        network.add_output(name, slot)
    path, given = saved(tmp_path, network), random(3, 2)
    results = Interpreter(str(path)).get_signature_runner()(**{"入力": given})
    for name, wanted in zip(network.outputs.names, expected(network, given), strict=True):
        np.testing.assert_array_equal(results[name], wanted)
    again = nw.load(path)
    assert (again.name, again.inputs.names, again.outputs.names) == ("réseau", ("入力",), ("z", "a", "入力", "c"))


def test_metadata_and_signatures_survive(tmp_path):
    graph = Graph()
    y = graph.op("ABS", [x := graph.input(random(2))])
    maps = {side: [table("TensorMap", name=side, tensor_index=t)] for side, t in [("inputs", x), ("outputs", y)]}
    signature = table("SignatureDef", signature_key="measure", **maps)
    network = nw.load(write(tmp_path, make_model(graph.returning(y), description="é", signature_defs=[signature])))
    network.metadata.update({"tflite.metadata.labels": b"\x00\xff", "author": "Zoë", "sizes": [1, 2]})
    path = saved(tmp_path, network)
    assert nw.load(path).metadata == network.metadata
    assert Interpreter(str(path)).get_signature_list() == {"measure": {"inputs": ["inputs"], "outputs": ["outputs"]}}


@pytest.mark.slow
@pytest.mark.parametrize("is_outside", [False, True])
def test_buffers_are_aligned_and_the_bytes_repeat(tmp_path, monkeypatch, is_outside):
    if is_outside:
        monkeypatch.setattr(encoding, "LARGEST_FLATBUFFER", 1000)
    network, image = channels_first_network((2, 3, 8, 12)), random(2, 3, 8, 12)
    content = saved(tmp_path, network).read_bytes()
    path = saved(tmp_path, network)
    assert path.read_bytes() == content
    model, start = tflite.Model.GetRootAs(content, 0), np.frombuffer(content, np.uint8).ctypes.data
    for buffer in map(model.Buffers, range(1, model.BuffersLength())):
        assert buffer.DataIsNone() == is_outside
        assert (buffer.Offset() or buffer.DataAsNumpy().ctypes.data - start) % 64 == 0
    for actual in (run_file(path, [image]), expected(nw.load(path), image)):
        np.testing.assert_allclose(actual[0], expected(network, image)[0], atol=1e-5)


def test_weights_are_streamed(tmp_path):
    network, weights = nw.INetwork(), np.ones((1024, 1024, 3, 3), np.float32)
    network.add_output(
        "y", L.convolution2d(network.add_input("x", nw.TensorInfo((1, 1024, 3, 3))), weights, layout="NCHW")
    )
    saved(tmp_path, network)  # imports are not to count
    tracemalloc.start()
    try:
        saved(tmp_path, network)
        assert tracemalloc.get_traced_memory()[1] < weights.nbytes / 4
    finally:
        tracemalloc.stop()


def test_one_error_lists_what_cannot_be_written_and_the_old_file_stays(tmp_path):
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((2,), DataType.FLOAT64))
    network.add_output("y", L.sin(L.exp(x, name="first"), name="second"))
    (tmp_path / "saved.tflite").write_bytes(b"old")
    with pytest.raises(UnsupportedError, match=r"(?s)'first'.*float64.*'second'"):
        saved(tmp_path, network)
    assert (tmp_path / "saved.tflite").read_bytes() == b"old"


def test_appended_files_are_kept(tmp_path):
    network = nw.INetwork()
    network.add_output("y", L.relu(network.add_input("x", nw.TensorInfo((2,)))))
    with zipfile.ZipFile(saved(tmp_path, network), "a") as archive:
        archive.writestr("labels é.txt", b"cat\ndog\n")
    loaded = nw.load(tmp_path / "saved.tflite")
    assert loaded.metadata["tflite.file.labels é.txt"] == b"cat\ndog\n"
    path = saved(tmp_path, loaded)
    with zipfile.ZipFile(path) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == {"labels é.txt": b"cat\ndog\n"}
    assert list(Interpreter(str(path)).get_signature_list()) == ["serving_default"]
