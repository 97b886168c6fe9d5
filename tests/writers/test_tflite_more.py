"""Writing TFLite: operator versions, indices, control flow, state, recurrences and StandIns, all run in LiteRT."""

import numpy as np
import onnxruntime
import pytest
from flatbuffers import flexbuffers
from onnx import TensorProto, helper, numpy_helper

import netwright as nw
from netwright import layers as L
from netwright.formats.tflite.reading.source import Source
from support.tflite_models import Graph, ints, random, run_litert, write


def saved(folder, build, *arrays, shapes=None):
    network = nw.INetwork()
    infos = [nw.TensorInfo(s, a.dtype) for a, s in zip(arrays, shapes or [a.shape for a in arrays], strict=True)]
    results = build(*(network.add_input(f"x{index}", info) for index, info in enumerate(infos)))
    for index, result in enumerate(results if isinstance(results, tuple | list) else [results]):
        network.add_output(f"y{index}", result)
    nw.save(network, path := folder / "saved.tflite")
    return path


def results(folder, build, *arrays):
    return run_litert(saved(folder, build, *arrays), arrays)[0]


def rewritten(path):
    nw.save(nw.load(path), again := path.with_name("again.tflite"))
    return again


def operators(path):
    return Source(path).file.subgraphs[0].operators


def assert_same_in_litert(path, *runs):
    again = rewritten(path)
    for ours, theirs in zip(run_litert(again, *runs), run_litert(path, *runs), strict=True):
        for actual, expected in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
    return again


def int8(x):
    return L.quantize(x, nw.Quantization(0.5), "int8")


@pytest.mark.parametrize(
    ("build", "operator", "version"),
    [
        (lambda x: L.gather(x, [0]), "GATHER", 1),
        (lambda x: L.gather(int8(x), [0]), "GATHER", 2),
        (lambda x: L.gather(x > 0, [0]), "GATHER", 3),
        (lambda x: L.gather(x, [[0]], 1, batch_dims=1), "GATHER", 5),
        (lambda x: L.dequantize(int8(x)), "DEQUANTIZE", 2),
        (lambda x: L.argmax(int8(x)), "ARG_MAX", 2),
        (lambda x: L.nonzero(x), "WHERE", 2),
        (lambda x: L.nonzero(x > 0), "WHERE", 1),
        (lambda x: L.cast(x, "float16"), "CAST", 5),
        (lambda x: L.cast(x, "int64") * 3, "MUL", 5),
        (lambda x: L.arange(0, L.argmax(L.reshape(x, -1))), "RANGE", 2),
        (lambda x: L.broadcast_to(x, (2, 1, 4, 4, 2)), "BROADCAST_TO", 2),
        (lambda x: L.convolution2d(x, random(2, 1, 1, 2)), "CONV_2D", 1),
        (lambda x: L.depthwise_convolution2d(x, random(1, 2, 2, 2), dilations=2), "DEPTHWISE_CONV_2D", 2),
        (lambda x: L.resize(x, (8, 8), method="bilinear", coordinates="half_pixel"), "RESIZE_BILINEAR", 3),
    ],
)
def test_an_operator_has_the_version_that_tensorflow_gives_it(tmp_path, build, operator, version):
    x = random(1, 4, 4, 2)
    path = saved(tmp_path, build, x)
    assert [each.version for each in operators(path) if each.name == operator] == [version]
    run_litert(path, [x])


def test_negative_indices_count_from_the_end(tmp_path):
    x, rows, pairs = random(4, 3), ints(-1, 0, -4), np.array([[-1, -3], [2, -1]])
    build = lambda x, rows, pairs: (L.gather(x, rows), L.gather(x, [-2], 1), L.gather_nd(x, pairs))  # noqa: E731
    path = saved(tmp_path, build, x, rows, pairs, shapes=[("n", 3), (3,), (2, 2)])
    expected = x[rows], x[:, [-2]], x[tuple(pairs.T)]
    for actual, wanted in zip(run_litert(path, [x, rows, pairs])[0], expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)
    with pytest.raises(RuntimeError):
        run_litert(path, [x, ints(-5, 0, 0), pairs])


def test_positions_that_a_layer_found_need_no_wrapping(tmp_path):
    path = saved(tmp_path, lambda x: L.gather(x, L.argmax(x)), random(3, 3))
    assert [each.name for each in operators(path)] == ["ARG_MAX", "GATHER"]


@pytest.mark.parametrize(
    ("index", "rows", "is_wrapped"),
    [
        (lambda i: L.maximum(i, 0), [0, 2], False),
        (lambda i: L.reverse(L.maximum(i, 0), 0), [2, 0], False),
        (lambda i: L.cast(L.cast(i, "uint32"), "int32"), [-1, 2], True),
    ],
)
def test_indices_are_wrapped_only_if_they_may_be_negative(tmp_path, index, rows, is_wrapped):
    arrays = random(4, 3), ints(-1, 2)
    path = saved(tmp_path, lambda x, i: L.gather(x, index(i)), *arrays)
    assert ("SELECT_V2" in [each.name for each in operators(path)]) == is_wrapped
    np.testing.assert_array_equal(run_litert(path, arrays)[0][0], arrays[0][rows])


def test_the_last_update_of_an_element_wins(tmp_path):
    (y,) = results(tmp_path, L.scatter_elements, ints(0, 0, 7), ints(1, -3, 1, 0), ints(1, 2, 3, 4))
    assert y.tolist() == [4, 3, 7]


def test_a_scattered_maximum_keeps_infinities(tmp_path):
    x = np.full(2, -np.inf, np.float32)
    (y,) = results(tmp_path, lambda *s: L.scatter_elements(*s, function="maximum"), x, ints(1), np.float32([3]))
    assert y.tolist() == [-np.inf, 3]


def test_bit_operations_reach_the_ends_of_the_range(tmp_path):
    a = ints(-(2**31), 2**31 - 1, -1, 0, 0x5A5A5A5A, -77)[:, None]
    both, either = results(tmp_path, lambda a, b: (a & b, a | b), a, a.T.copy())
    np.testing.assert_array_equal(both, a & a.T)
    np.testing.assert_array_equal(either, a | a.T)


def test_a_range_may_be_empty(tmp_path):
    (size,) = results(tmp_path, lambda *s: L.shape_of(L.arange(*s)), *map(np.array, (5, 2, 1)))
    assert size.tolist() == [0]


def test_suppression_needs_an_overlap_above_the_threshold_and_takes_equals_in_order(tmp_path):
    boxes = np.float32([[[0, 0, 1, 2], [0, 0, 1, 1], *([0, n, 1, n + 1] for n in range(5, 10))]])
    (rows,) = results(tmp_path, lambda b, s: L.non_max_suppression(b, s, 99, 0.5), boxes, np.ones((1, 1, 7), "f"))
    assert rows[:, 2].tolist() == list(range(7))


def test_a_loop_stacks_as_many_results_as_it_has_iterations(tmp_path):
    def build(x, trips):
        return L.loop(lambda i, value: (np.array(True), value * 2.0, value), [x], trip_count=trips)

    x = random(2)
    path = saved(tmp_path, build, x, np.array(0), shapes=[("n",), ()])
    for trips, (last, stack) in zip((3, 1), run_litert(path, [x, np.array(3)], [x, np.array(1)]), strict=True):
        np.testing.assert_array_equal(last, x * 2**trips)
        np.testing.assert_array_equal(stack, [x * 2**step for step in range(trips)])


@pytest.mark.parametrize("is_computed", [False, True])
def test_state_lasts_from_run_to_run(tmp_path, is_computed):
    def build(x):
        state = L.read_state(x * 10 if is_computed else x.network.add_constant(ints(10, 20)), "total")
        L.write_state(state, state + x)
        return state

    path = saved(tmp_path, build, ints(1, 2))
    for each in (path, rewritten(path)):
        assert [y.tolist() for (y,) in run_litert(each, *[[ints(1, 2)]] * 3)] == [[10, 20], [11, 22], [12, 24]]


def test_a_stateful_lstm_stays_one_operator(tmp_path):
    graph = Graph()
    matrices = [random(4, 5) * n for n in (1, -1, 0.5, 2)] + [random(4, 4) * n for n in (1, -1, 0.5, 2)]
    states = graph.variable((2, 4)), graph.variable((2, 4))
    inputs = [graph.input(random(2, 3, 5)), *matrices, *[None] * 3, *[random(4)] * 4, None, None, *states]
    options = {"fused_activation_function": 4, "cell_clip": 0.7}
    y = graph.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, UnidirectionalSequenceLSTM=options)
    again = assert_same_in_litert(write(tmp_path, graph.returning(y)), *[graph.feeds] * 3)
    assert [each.name for each in operators(again)] == ["UNIDIRECTIONAL_SEQUENCE_LSTM"]


def test_an_int8_lstm_without_state_saturates_its_cell_in_floats_too(tmp_path):
    def stored(value, shape, dtype, scale):
        return nw.ConstTensor(np.full(shape, value, dtype), nw.Quantization(scale))

    def build(x):
        matrices = [stored(100, (1, 1), np.int8, 0.1)] * 4
        hidden, cell = stored(0, (1, 1), np.int8, 2**-7), stored(0, (1, 1), np.int16, 2**-15)
        return L.lstm(int8(x), matrices, matrices, hidden=hidden, cell=cell)[1]

    with pytest.warns(nw.RoundingWarning):
        (hidden,) = results(tmp_path, build, np.full((1, 6, 1), 4, np.float32))
    assert abs(hidden.item() - 128 * np.tanh(1)) <= 1


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_onnx_recurrences_give_the_same_in_every_run(tmp_path, kind, gates):
    arrays = {"w": random(2, gates * 4, 3), "r": random(2, gates * 4, 4), "b": random(2, gates * 8)}
    node = helper.make_node(kind, ["x", *arrays, "lengths"], ["y", "h"], hidden_size=4, direction="bidirectional")
    inputs = [
        helper.make_tensor_value_info("x", TensorProto.FLOAT, ["time", "batch", 3]),
        helper.make_tensor_value_info("lengths", TensorProto.INT32, ["batch"]),
    ]
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in node.output]
    weights = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    graph = helper.make_graph([node], kind, inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    feeds = {"x": random(5, 2, 3), "lengths": ints(5, 2)}
    expected = onnxruntime.InferenceSession(path).run(None, feeds)
    for run in run_litert(rewritten(path), *[list(feeds.values())] * 2):
        for actual, wanted in zip(run, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, atol=1e-5)


def test_detection_post_process_is_the_custom_operator(tmp_path):
    graph, scales = Graph(), {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    options = {"num_classes": 2, "max_detections": 3, "max_classes_per_detection": 1, "nms_iou_threshold": 0.5}
    inputs = [graph.input(random(1, 9, 4)), graph.input(abs(random(1, 9, 3))), abs(random(9, 4))]
    outputs = [graph.tensor() for _ in range(4)]
    graph.op("TFLite_Detection_PostProcess", inputs, outputs, custom=flexbuffers.Dumps(options | scales))
    again = assert_same_in_litert(write(tmp_path, graph.returning(*outputs)), graph.feeds)
    assert [each.name for each in operators(again)] == ["TFLite_Detection_PostProcess"]


def test_an_unknown_custom_operator_is_restored(tmp_path):
    graph = Graph()
    scratch = graph.tensor([2], np.int16, (0.25, 0))
    inputs = [graph.input(random(2)), None, graph.constant(ints(1, 2), (0.5, 0)), graph.variable([2])]
    y = graph.op("acme.Foo", inputs, graph.tensor([2]), custom=b"\x01\xffraw", version=3, intermediates=[scratch])
    (operator,) = operators(rewritten(write(tmp_path, graph.returning(y))))
    assert (operator.name, operator.version, operator.custom_options) == ("acme.Foo", 3, b"\x01\xffraw")
    _, absent, bias, state = operator.inputs
    assert absent is None and bias.scales.tolist() == [0.5] and state.is_variable
    assert [(each.type, each.scales.tolist()) for each in operator.intermediates] == [("INT16", [0.25])]


def test_strings_pass_through_stand_ins(tmp_path):
    graph, words = Graph(), np.frombuffer(ints(2, 16, 17, 19).tobytes() + b"abc", np.uint8)
    table = graph.constant(words, shape=[2], dtype="STRING")
    y = graph.op("GATHER", [table, graph.input(ints(1, 0, 1))], graph.tensor([3], "STRING"), Gather={})
    assert_same_in_litert(write(tmp_path, graph.returning(y)), graph.feeds)


def test_a_stand_in_of_another_format_is_refused(tmp_path):
    with pytest.raises(nw.UnsupportedError, match=r"acme\.Foo is not a TFLite operator"):
        saved(tmp_path, lambda x: L.stand_in([x], "acme.Foo", [x.info]), random(2))


def test_a_seed_repeats_the_noise(tmp_path):
    x = np.zeros(2000, np.float32)
    path = saved(tmp_path, lambda x: L.random_like(x, "uniform", seed=0), x)
    (first,), (second,) = run_litert(path, [x], [x])
    np.testing.assert_array_equal(run_litert(path, [x])[0][0], first)
    assert not np.array_equal(first, second) and abs(first.mean() - 0.5) < 0.05
