"""What a valid file holds is neither refused nor changed: odd tensors, narrow types, strings, plans and metadata."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers

import netwright as nw
from netwright import layers as L
from netwright.formats.tflite import schema as our_schema
from support.litert_process import run_file
from support.tflite_models import Graph, assert_matches_litert, ints, make_model, random, table, write

STRIDES = {"stride_h": 1, "stride_w": 1}


def rewritten(path, edit=nw.optimize):
    nw.save(edit(nw.load(path)), path.with_suffix(".nw"))
    nw.save(nw.load(path.with_suffix(".nw")), again := path.with_name("again.tflite"))
    return again


def unpacked(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes())


def operators(path):
    """Each operator's code, with the type, the scales and the data of its tensors."""
    model = unpacked(path)
    (graph,) = model.subgraphs

    def facts(tensor):
        data, scales = model.buffers[tensor.buffer].data, tensor.quantization and tensor.quantization.scale
        return tensor.type, None if scales is None else list(scales), None if data is None else bytes(data)

    return [
        (
            model.operatorCodes[each.opcodeIndex].builtinCode,
            [facts(graph.tensors[index]) for index in (*each.inputs, *each.outputs) if index >= 0],
        )
        for each in graph.operators
    ]


def refusals(network):
    return [layer.descriptor.refusal for layer in network.layers if layer.type_name == "StandIn"]


def test_a_bias_that_operators_share_at_other_scales(tmp_path):
    graph = Graph()
    x, bias = graph.input(random(2, 6, dtype=np.int8), (0.1, 0)), graph.constant(ints(900, -70, 3), (0.0011, 0))
    weights = [graph.constant(random(3, 6, dtype=np.int8), (scale, 0)) for scale in (0.0109, 0.0111, 0.0112)]
    outputs = [graph.tensor(dtype=np.int8, q=(0.4, 0)) for _ in weights]
    for each, output in zip(weights, outputs, strict=True):
        graph.op("FULLY_CONNECTED", [x, each, bias], output, FullyConnected={})
    assert_matches_litert(tmp_path, graph.returning(*outputs))


def test_a_shape_without_data_that_reshape_does_not_read(tmp_path):
    graph = Graph()
    y = graph.op("RESHAPE", [graph.input(random(2, 3)), graph.tensor(dtype=np.int32)], Reshape={"new_shape": [3, 2]})
    assert_matches_litert(tmp_path, graph.returning(y))


@pytest.mark.parametrize(
    ("q", "cause"),
    [(([0.1, 0.2], 0), "per axis"), ((np.inf, 0), "not finite"), ((0.1, 200), "zero point outside")],
)
def test_types_that_only_litert_takes_are_kept(tmp_path, q, cause):
    graph = Graph()
    y = graph.op(
        "REVERSE_V2", [graph.constant(random(2, 3, dtype=np.int8), q), ints(1)], graph.tensor([2, 3], np.int8, q)
    )
    path = write(tmp_path, graph.returning(y))
    assert cause in refusals(nw.load(path))[0]
    again = rewritten(path)
    assert operators(again) == operators(path)
    np.testing.assert_array_equal(run_file(again, []), run_file(path, []))


def test_quantized_shapes_that_do_not_fit_are_a_fault_of_the_file(tmp_path):
    graph = Graph()
    y = graph.op("ADD", [graph.input(random(size, dtype=np.int8), (0.1, 0)) for size in (2, 3)])
    with pytest.raises(nw.FileError, match="repair the file"):
        nw.load(write(tmp_path, graph.returning(y)))


def test_weights_in_another_file_are_refused_by_cause(tmp_path):
    graph = Graph()
    y = graph.op("ADD", [graph.input(random(2)), graph.tensor([2], external_buffer=1)])
    with pytest.raises(nw.UnsupportedError, match="external buffer"):
        nw.load(write(tmp_path, graph.returning(y)))


def narrow(graph, kind, shape, by_row=True):
    scales = np.linspace(0.01, 0.02, shape[0]) if by_row else 0.01
    data = random(int(np.ceil(np.prod(shape) * int(kind[-1]) / 8)), dtype=np.uint8)
    return graph.constant(data, (scales, 0), shape=shape, dtype=kind)


def dense(graph, kind):
    inputs = [graph.input(random(2, 255, dtype=np.int8), (0.05, 0)), narrow(graph, kind, (3, 255)), None]
    return graph.op("FULLY_CONNECTED", inputs, graph.tensor(dtype=np.int8, q=(0.2, 0)), FullyConnected={})


def hybrid(graph, kind):
    return graph.op("FULLY_CONNECTED", [graph.input(random(2, 32)), narrow(graph, kind, (4, 32))], FullyConnected={})


def convolution(graph, kind):
    bias = graph.constant(ints(5, 6), (np.float32([0.01, 0.02]) * np.float32(0.05), 0))
    inputs = [graph.input(random(1, 4, 4, 3, dtype=np.int8), (0.05, 0)), narrow(graph, kind, (2, 3, 3, 3)), bias]
    return graph.op("CONV_2D", inputs, Conv2D=STRIDES)


def dequantized(graph, kind):
    return graph.op(
        "ADD", [graph.input(random(3, 5)), graph.op("DEQUANTIZE", [narrow(graph, kind, (3, 5))], graph.tensor())]
    )


def embedding(graph, kind, by_row=True):
    return graph.op("EMBEDDING_LOOKUP", [graph.input(ints(2, 0)), narrow(graph, kind, (3, 8), by_row)], graph.tensor())


def embedding_with_one_scale(graph, kind):
    return embedding(graph, kind, by_row=False)


def gathered(graph, kind):
    rows = graph.op("GATHER", [narrow(graph, kind, (3, 8), by_row=False), graph.input(ints(2, 0))], Gather={})
    return graph.op("DEQUANTIZE", [rows], graph.tensor())


@pytest.mark.parametrize(
    ("build", "kind"),
    [
        *((build, kind) for build in (dense, hybrid, dequantized, embedding) for kind in ("INT4", "INT2")),
        *((build, "INT4") for build in (convolution, gathered, embedding_with_one_scale)),
        (dequantized, "UINT4"),
    ],
)
def test_narrow_weights_run_and_stay_narrow(tmp_path, build, kind):
    graph = Graph()
    path = assert_matches_litert(tmp_path, graph.returning(build(graph, kind)), tolerance=1e-3)

    def packed(path):
        code = getattr(schema.TensorType, kind)
        return [(name, scales) for name, tensors in operators(path) for type, scales, _ in tensors if type == code]

    again = rewritten(path)
    assert packed(again) == packed(path)
    np.testing.assert_array_equal(run_file(again, graph.feeds), run_file(path, graph.feeds))


def blockwise(graph, kind="INT4", scales_type=np.float16, zero_points=-1):
    scales = graph.constant((np.abs(random(4, 2)) + 0.1).astype(scales_type))
    details = table("BlockwiseQuantization", scales=scales, zero_points=zero_points, block_size=32)
    quantization = table("QuantizationParameters", details_type=2, details=details)
    data = random(32 * int(kind[-1]), dtype=np.uint8)
    return graph.constant(data, shape=(4, 64), dtype=kind, quantization=quantization)


def blockwise_product(graph, kind):
    return graph.op(
        "FULLY_CONNECTED", [graph.input(random(2, 64)), blockwise(graph, kind), random(4)], FullyConnected={}
    )


def blockwise_embedding(graph, kind, **options):
    return graph.op("EMBEDDING_LOOKUP", [graph.input(ints(2, 0)), blockwise(graph, kind, **options)], graph.tensor())


def tied(graph, kind):
    weights = blockwise(graph, kind)
    rows = graph.op("EMBEDDING_LOOKUP", [graph.input(ints(2, 0)), weights], graph.tensor([2, 64]))
    return graph.op("FULLY_CONNECTED", [rows, weights], FullyConnected={})


@pytest.mark.parametrize(
    ("build", "kind"),
    [
        *((build, "INT4") for build in (tied, blockwise_product, blockwise_embedding, hybrid, dequantized, embedding)),
        (blockwise_embedding, "INT2"),
    ],
)
def test_weights_for_floats_stay_packed(tmp_path, build, kind):
    def run_builtin(path):  # the reference kernels take no blocks, and XNNPACK rounds their scales to bfloat16
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(str(path), experimental_op_resolver_type=kernels)
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], graph.feeds[0])
        interpreter.invoke()
        return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])

    graph = Graph()
    path = write(tmp_path, graph.returning(build(graph, kind)))
    nw.save(nw.optimize(nw.load(path)), tmp_path / "kept.nw")
    network, expected = nw.load(tmp_path / "kept.nw"), run_builtin(path)
    assert "DequantizePacked" in [layer.type_name for layer in network.layers]
    (got,) = nw.compile(network).run({network.inputs[0].name: graph.feeds[0]}).values()
    np.testing.assert_allclose(got, expected, atol=(1e-2 if build is hybrid else 1e-5) * np.abs(expected).max())
    nw.save(network, again := tmp_path / "again.tflite")
    assert operators(again) == operators(path)
    np.testing.assert_array_equal(run_builtin(again), expected)


def test_blocks_that_litert_misreads_are_refused(tmp_path):
    graph = Graph()
    path = write(tmp_path, graph.returning(blockwise_embedding(graph, "INT4", scales_type=np.float32)))
    assert "FLOAT16" in refusals(nw.load(path))[0]


def test_narrow_results_are_not_taken_for_bytes(tmp_path):
    graph = Graph()
    rounded = graph.op("QUANTIZE", [graph.input(random(2, 4) * 9)], graph.tensor([2, 4], "INT4", (0.5, 0)))
    path = write(tmp_path, graph.returning(graph.op("DEQUANTIZE", [rounded], graph.tensor([2, 4]))))
    assert all("INT4" in refusal for refusal in refusals(nw.load(path)))
    again = rewritten(path)
    assert operators(again) == operators(path)
    np.testing.assert_array_equal(run_file(again, graph.feeds), run_file(path, graph.feeds))


def test_strings_that_no_operator_reads_stay_strings(tmp_path):
    graph, words = Graph(), np.frombuffer(ints(2, 16, 17, 19).tobytes() + b"abc", np.uint8)
    text, unread = graph.table.inputs = [graph.tensor([2], "STRING"), graph.tensor([1], "STRING")]
    path = write(tmp_path, graph.returning(text, graph.constant(words, shape=[2], dtype="STRING"), text))
    outputs = run_file(again := rewritten(path), [np.array([b"one", b"three"]), np.array([b""])])
    assert [each.tolist() for each in outputs] == [[b"one", b"three"], [b"a", b"bc"], [b"one", b"three"]]
    assert Interpreter(str(again)).get_input_details()[unread]["dtype"] is np.bytes_


def specified(spec):
    graph = Graph()
    y = graph.op("FULLY_CONNECTED", [graph.input(random(2, 32)), narrow(graph, "INT2", (4, 32))], FullyConnected={})
    graph.table.operators[0].builtinOptions.quantSpec = spec
    return graph.returning(y)


def test_a_quant_spec_is_kept_and_not_passed_over(tmp_path):
    graph = specified(spec := list(flexbuffers.Dumps({"spec": "unheard of"})))
    path = write(tmp_path, graph)
    with pytest.raises(RuntimeError):
        run_file(path, graph.feeds)
    with pytest.raises(nw.UnsupportedError, match="quant_spec"):
        nw.compile(nw.load(path))
    again = rewritten(path)
    assert list(unpacked(again).subgraphs[0].operators[0].builtinOptions.quantSpec) == spec
    assert operators(again) == operators(path)
    assert_matches_litert(tmp_path, specified([]))


def test_options_from_a_later_schema_are_not_passed_over(tmp_path, monkeypatch):
    monkeypatch.setattr(our_schema, "slot_count", lambda kind: 5)
    network = nw.load(write(tmp_path, specified([1])))
    assert "newer than its schema" in refusals(network)[0]
    with pytest.raises(nw.UnsupportedError, match="newer than"):
        nw.save(network, tmp_path / "lossy.tflite")


OFFSETS = {"scratch": 0, "x": 0, "a": 16, "b": 32, "y": 0}


def compiled_by_vela(folder):
    """Two operators for the NPU, with one for the CPU between them."""
    graph, q = Graph(), (0.1, 0)
    x, scratch = graph.input(random(16, dtype=np.int8), q, name="x"), graph.tensor([64], np.uint8, name="scratch")
    a, b, y = (graph.tensor([16], np.int8, q, name) for name in "aby")
    graph.op("ethos-u", [random(9, dtype=np.uint8), scratch, scratch, x], a, custom=b"\1\4\1")
    graph.op("ABS", [a], b)
    graph.op("ethos-u", [random(7, dtype=np.uint8), scratch, scratch, b], y, custom=b"\1\4\1")
    model = make_model(graph.returning(y))
    plan = ints(0, 1, len(graph.table.tensors), *(OFFSETS.get(tensor.name, -1) for tensor in graph.table.tensors))
    model.metadata = [table("Metadata", name="OfflineMemoryAllocation", buffer=len(model.buffers))]
    model.buffers.append(table("Buffer", data=plan.view(np.uint8)))
    return write(folder, model)


def plan_of(path):
    model = unpacked(path)
    (entry,) = [entry for entry in model.metadata if entry.name == b"OfflineMemoryAllocation"]
    _, _, count, *offsets = model.buffers[entry.buffer].data.view(np.int32).tolist()
    assert count == len(offsets)
    return sorted((t.name.decode(), at) for t, at in zip(model.subgraphs[0].tensors, offsets, strict=True) if at >= 0)


def test_the_output_of_vela_keeps_its_scratch_space_and_its_plan(tmp_path):
    path = compiled_by_vela(tmp_path)
    again = rewritten(path)
    assert operators(again) == operators(path)
    assert plan_of(again) == sorted(OFFSETS.items())

    def dequantizing(network):
        network.add_output("real", L.dequantize(network.tensor("y")))
        return network

    assert plan_of(rewritten(path, dequantizing)) == sorted(OFFSETS.items())


def test_an_edit_that_the_npu_would_overwrite_is_refused(tmp_path):
    network = nw.load(compiled_by_vela(tmp_path))
    network.add_output("early", network.tensor("a"))
    with pytest.raises(nw.UnsupportedError, match=r"memory plan.*before Vela"):
        nw.save(network, tmp_path / "broken.tflite")


def test_the_metadata_of_layers_survives(tmp_path):
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((1, 4, 4, 3)))
    state = L.read_state(network.add_constant(np.zeros((1, 4, 4, 2), np.float32)), "sum")
    L.write_state(state, y := L.relu(L.convolution2d(x, random(2, 1, 1, 3), random(2))) + state)
    network.add_output("y", y)
    network.other_signatures["other"] = other = network.copy()
    other.metadata["purpose"] = "testing"

    def notes(network):
        return sorted((layer.type_name, layer.metadata["note"], layer.metadata["raw"]) for layer in noted(network))

    def noted(network):
        return [each for each in network.layers if each.type_name != "Constant" or each.output.info.size == 6]

    for index, layer in enumerate([*noted(network), *noted(other)]):
        layer.metadata.update(note=[index, "é"], raw=bytes([index, 255]))
    nw.save(network, path := tmp_path / "noted.tflite")
    again = nw.load(path)
    assert (notes(again), notes(again.other_signatures["other"])) == (notes(network), notes(other))
    assert again.other_signatures["other"].metadata["purpose"] == "testing"
    assert "tflite.metadata.netwright.layers" not in again.metadata
    assert run_file(path, [random(1, 4, 4, 3)])[0].shape == (1, 4, 4, 2)


def test_positions_in_the_debug_metadata_survive(tmp_path):
    graph = Graph()
    graph.returning(graph.op("NEG", [graph.input(random(2))]))
    graph.table.debugMetadataIndex, graph.table.operators[0].debugMetadataIndex = 0, 7
    (again,) = unpacked(rewritten(write(tmp_path, graph))).subgraphs
    assert (again.debugMetadataIndex, again.operators[0].debugMetadataIndex) == (0, 7)
