"""Variants of the rarer layers that the shared cases do not reach, written as ONNX and run in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import netwright as nw
from netwright import layers as L

RANDOM = np.random.default_rng(7)


def normal(*shape, dtype=np.float32):
    return RANDOM.normal(size=shape).astype(dtype)


def network_of(build, inputs, symbolic=()):
    network = nw.INetwork()
    infos = [nw.TensorInfo.of(each) for each in inputs]
    infos[0] = infos[0].with_shape(f"d{axis}" if axis in symbolic else n for axis, n in enumerate(inputs[0].shape))
    results = build(*(network.add_input(f"x{index}", info) for index, info in enumerate(infos)))
    for index, result in enumerate(results if isinstance(results, list | tuple) else [results]):
        network.add_output(f"y{index}", result)
    return network


@pytest.fixture
def check(tmp_path):
    """Compares ONNX Runtime with CpuRef, and returns the file."""

    def run(build, *inputs, opset=None, symbolic=(), tolerance=2e-5):
        network, path = network_of(build, inputs, symbolic), tmp_path / "model.onnx"
        feeds = {f"x{index}": each for index, each in enumerate(inputs)}
        nw.save(network, path, opset=opset)
        onnx.checker.check_model(path, full_check=True)
        results = onnxruntime.InferenceSession(path).run(None, feeds)
        for got, wanted in zip(results, nw.compile(network, backends=["CpuRef"]).run(feeds).values(), strict=True):
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)
            else:
                np.testing.assert_array_equal(got, wanted, strict=True)
        return onnx.load(path)

    return run


def operators(model):
    return {node.op_type for node in model.graph.node}


@pytest.mark.parametrize("opset", [7, 9, 11, 12])
@pytest.mark.parametrize("compare", [L.equal, L.not_equal, L.less_equal, L.greater_equal, L.less])
def test_comparisons_respect_nan_and_infinity_in_old_opsets(check, compare, opset):
    values = np.array([np.nan, -np.inf, -1, -0.0, 0, 1, np.inf], np.float32)
    check(compare, values[:, None], values, opset=opset)


@pytest.mark.parametrize("shift", [L.shift_left, L.shift_right])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64, np.int8, np.int32, np.int64])
def test_a_long_shift_moves_every_bit_out(check, shift, dtype):
    check(shift, np.array([[1], [100], [-3]]).astype(dtype), np.array([0, 3, 8, 32, 64, 100, -1]).astype(dtype))


TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float16", "float32", "float64"]
OF_ANY_TYPE = {
    "where": lambda x: L.where(np.eye(3, 4, dtype=bool), x, L.gather(x, 0)),
    "equal": lambda x: L.equal(x, L.gather(x, 0)),
    "trilu": lambda x: L.trilu(x, 1),
    "nonzero": L.nonzero,
    "unique": L.unique,
    "argmax": L.argmax,
    "one_hot": lambda x: L.one_hot([1, -1, 5], 3, *L.unstack(L.gather_nd(x, [[0, 0], [1, 1]]), 0), wrap_negative=True),
    "scatter_maximum": lambda x: L.scatter_nd(x, [[0], [2], [0]], x, function="maximum"),
    "scatter_add": lambda x: L.scatter_elements(x, np.zeros((3, 4), np.uint8), x, 0, function="add"),
}
OF_NUMBERS = {
    "top_k": lambda x: L.top_k(x, 2, 0, largest=False),
    "cumulative_sum": lambda x: L.cumulative_sum(x, 1, exclusive=True),
    "cumulative_product": lambda x: L.cumulative_product(x, 0, reverse=True),
    "einsum": lambda x: L.einsum("ij,kj", x, x),
    "scatter_subtract": lambda x: L.scatter_nd(x, [[0], [2], [0]], x, function="subtract"),
    "scatter_mean": lambda x: L.scatter_nd(x, [[0], [2], [0]], x, function="mean"),
    "segment_min": lambda x: L.segment_reduce(x, [0, -4, 0], operation="min"),
    "arange": lambda x: L.arange(L.gather_nd(x, [0, 0]), 9, 2),
}


@pytest.mark.slow_except_every(7)
@pytest.mark.parametrize("name", OF_ANY_TYPE | OF_NUMBERS)
def test_onnx_runtime_has_a_kernel_for_each_type(check, name):
    values = np.array([[3, 0, 1, 4], [1, 5, 0, 2], [3, 2, 2, 4]])
    for dtype in TYPES[name in OF_NUMBERS :]:
        check((OF_ANY_TYPE | OF_NUMBERS)[name], values.astype(dtype), tolerance=1e-3)


@pytest.mark.parametrize(("axis", "batch_dims"), [(1, 1), (2, 1), (3, 1), (3, 2)])
def test_gather_with_batch_axes(check, axis, batch_dims):
    indices = RANDOM.integers(-3, 3, (2, 3, 2)).astype(np.int16)
    check(lambda x, i: L.gather(x, i, axis, batch_dims=batch_dims), normal(2, 3, 4, 5), indices, symbolic=[0])


def test_indices_without_coordinates_pick_the_whole(check):
    def build(x, indices):
        copies = L.gather_nd(x, indices)
        return copies, L.scatter_nd(x, indices, copies, function="add")

    check(build, normal(2, 3), np.zeros((4, 0), np.int64))


@pytest.mark.parametrize(("sequence_axis", "batch_axis"), [(0, 1), (1, 0), (2, 0), (1, -1)])
def test_reverse_sequence_on_any_axes(check, sequence_axis, batch_axis):
    axes = {"sequence_axis": sequence_axis, "batch_axis": batch_axis}
    check(lambda x, n: L.reverse_sequence(x, n, **axes), normal(3, 3, 3), np.array([3, 0, 2], np.int32))


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axes", [(1,), (2,), (1, 2), (0, 2)])
def test_hardmax_spans_the_same_axes_in_each_opset(check, axes, opset):
    check(lambda x: L.hardmax(x, axes), RANDOM.integers(0, 3, (2, 3, 4)).astype(np.float32), opset=opset)


@pytest.mark.parametrize("column_major", [False, True])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_pooling_indices_count_in_the_layers_layout(check, layout, column_major):
    options = {"strides": 2, "padding": "same", "layout": layout, "column_major": column_major}
    check(lambda x: L.max_pooling_with_indices(x, (2, 3), **options), normal(2, 5, 4, 3), symbolic=[0])


def test_pooling_with_indices_drops_a_window_that_starts_after_the_data(check):
    check(lambda x: L.max_pooling_with_indices(x, 2, strides=3, ceil_mode=True, layout="NCHW"), normal(1, 2, 5, 6))


def lstm(x, hidden, cell, lengths, without=None, **options):
    random = np.random.default_rng(1)

    def per_gate(*shape):
        return [
            None if gate == without else random.normal(size=shape).astype(x.info.data_type.numpy) for gate in "ifco"
        ]

    weights = per_gate(4, 3), per_gate(4, 4), per_gate(4)
    admit, forget, _, output = per_gate(4)
    states = {"hidden": hidden, "cell": cell, "sequence_lengths": lengths}
    return L.lstm(x, *weights, peephole_weights=[admit, forget, output], **states, **options)


LEAKY = L.ActivationDescriptor(function=L.ActivationFunction.LEAKY_RELU, alpha=0.3)
LSTMS = {
    "plain": ({}, "LSTM"),
    "gate_clip": ({"gate_clip": 0.5}, "LSTM"),
    "no_forget_gate": ({"without": "f"}, "LSTM"),
    "activations": ({"gate_activation": "hard_sigmoid", "cell_activation": LEAKY, "hidden_activation": None}, "LSTM"),
    "no_input_gate": ({"without": "i"}, "Loop"),
    "cell_clip": ({"cell_clip": 0.4}, "Loop"),
    "swish": ({"cell_activation": "swish"}, "Loop"),
}


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", LSTMS)
def test_lstm_with_states_and_lengths(check, name, reverse):
    options, operator = LSTMS[name]
    inputs = normal(3, 5, 3), normal(3, 4), normal(3, 4), np.array([5, 0, 2])
    model = check(lambda *slots: lstm(*slots, reverse=reverse, **options), *inputs, symbolic=[0, 1], tolerance=1e-4)
    assert operator in operators(model)


@pytest.mark.parametrize("opset", [7, 11, 14, 22])
@pytest.mark.parametrize("shape", [(2, 3), (5, 2, 3)])
def test_lstm_keeps_its_operator_in_each_opset(check, shape, opset):
    model = check(lambda x: lstm(x, None, None, None, time_major=True), normal(*shape), opset=opset)
    assert "LSTM" in operators(model)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("kind", ["rnn", "gru", "gru_linear"])
def test_rnn_and_gru_with_a_state_and_lengths(check, kind, dtype):
    rows, options = 4 if kind == "rnn" else 12, {"linear_before_reset": True} if kind == "gru_linear" else {}
    weights = [normal(*shape, dtype=dtype) for shape in ((rows, 3), (rows, 4), (rows,), (rows,))]

    def build(x, hidden, lengths):
        cell = L.rnn if kind == "rnn" else L.gru
        return cell(x, *weights, hidden=hidden, sequence_lengths=lengths, reverse=True, gate_clip=1.5, **options)

    inputs = normal(3, 5, 3, dtype=dtype), normal(3, 4, dtype=dtype), np.array([5, 0, 2])
    check(build, *inputs, tolerance=1e-2 if dtype is np.float16 else 1e-4)


@pytest.mark.parametrize("threshold", [0.0, 0.5, 2.0])
@pytest.mark.parametrize("regular", [False, True])
def test_detection_post_process_with_equal_scores(check, regular, threshold):
    anchors = RANDOM.uniform(0.2, 0.6, (60, 4)).astype(np.float32)
    scores = RANDOM.integers(0, 5, (1, 60, 4)).astype(np.float32) / 8
    options = {"num_classes": 3, "max_detections": 25, "detections_per_class": 9, "iou_threshold": 0.3}

    def build(encodings, scores):
        return L.detection_post_process(
            encodings, scores, anchors, use_regular_nms=regular, score_threshold=threshold, **options
        )

    check(build, normal(1, 60, 4), scores)


@pytest.mark.parametrize("overlap", [0, 0.5, 0.51])
def test_padded_suppression_drops_an_overlap_that_equals_the_threshold(check, overlap):
    boxes = np.array([[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]], np.float32)
    inputs = boxes, np.array([0.9, 0.8, -0.7], np.float32), np.array(overlap, np.float32)
    check(lambda boxes, scores, limit: L.padded_non_max_suppression(boxes, scores, 4, limit), *inputs)


@pytest.mark.parametrize("floor", [None, 0.2, 9.0])
def test_soft_suppression_lowers_scores(check, floor):
    def build(boxes, scores):
        return L.padded_non_max_suppression(boxes, scores, 30, 0.6, floor, 0.3)

    check(build, normal(40, 4), normal(40))


@pytest.mark.parametrize("batch", [(), (2,), (2, 3)])
def test_stft_with_any_batch_axes(check, batch):
    check(lambda x: L.stft(x, 3, np.hanning(8).astype(np.float32)), normal(*batch, 20, 1), tolerance=1e-4)


def test_packed_weights_are_saved_decoded_however_much_they_grow(check):
    blocks = RANDOM.integers(0, 256, (4096, 18)).astype(np.uint8)
    blocks[:, :2] = np.array([0.5], np.float16).view(np.uint8)

    def build(x):
        return L.fully_connected(x, L.dequantize_packed(x.network.add_constant(blocks.ravel()), "q1_0", (4096, 128)))

    check(build, normal(2, 128), tolerance=1e-4)


@pytest.mark.parametrize("seed", [0, 5, 2**31 - 1, 2**40 + 3])
def test_a_seed_repeats_the_noise(tmp_path, seed):
    path, feeds = tmp_path / "noise.onnx", {"x0": np.zeros(4000, np.int8)}
    nw.save(network_of(lambda x: L.random_like(x, "uniform", seed=seed), [feeds["x0"]]), path)
    (first,), (second,) = (onnxruntime.InferenceSession(path).run(None, feeds) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert first.dtype == np.float32
    assert abs(first.mean() - 0.5) < 0.03
