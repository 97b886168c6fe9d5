"""ArgMinMax, TopK and DetectionPostProcess on CpuAcc, against CpuRef."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.cpu import WIDTHS, check, check_sizes, network_of, values

TYPES = ["float32", "uint8", "int64", "float64", "int8", "int16", "uint32", "uint64"]


def few_values(dtype, *shape):
    """An array with many ties, and the type's extremes. Only some of its lines have a NaN."""
    rng, kind = np.random.default_rng(shape), np.dtype(dtype).kind
    if kind == "b":
        return rng.random(shape) < rng.choice([0.02, 0.98], (shape[0], 1, 1))
    low, high = (-np.inf, np.inf) if kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    choices = np.array([low, high, 1, 2, 3, *([0, -0.0, -1, np.nan, -np.nan] if kind == "f" else [0] * 5)], dtype)
    return rng.choice(choices, shape, p=[0.01, 0.01, 0.2, 0.2, 0.02, 0.25, 0.25, 0.05, 0.005, 0.005])


def extremes(x):
    finds = L.argmax, L.argmin
    return tuple(find(x, axis, select_last=last) for find in finds for last in (False, True) for axis in (1, 2))


def best(x):
    picks = L.top_k(x, 7, 2), L.top_k(x, 101, 2, largest=False), L.top_k(x, 1, 1), L.top_k(x, 20, 1, largest=False)
    return tuple(each for pair in picks for each in pair)


@pytest.mark.slow_except_every(9)
@pytest.mark.parametrize("dtype", [*TYPES, "bool"])
def test_ties_nan_and_extreme_values_in_argmax_and_argmin(dtype):
    for length in (3, 7, 101):
        check(extremes, few_values(dtype, 4, 37, length), rtol=0, atol=0)


@pytest.mark.slow_except_every(8)
@pytest.mark.parametrize("dtype", TYPES)
def test_ties_nan_and_extreme_values_in_top_k(dtype):
    check(best, few_values(dtype, 4, 37, 101), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("lanes", WIDTHS)
def test_other_widths_and_two_threads(lanes):
    def build(x):
        return L.argmax(x, 1, index_type="int32"), L.argmax(x, index_type="int32"), *L.top_k(x, 9, index_type="int32")

    check(build, few_values("float32", 9, 70, 301), rtol=0, atol=0, lanes=lanes, threads=2, at_end=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        lambda x: (L.argmax(x, 0), L.argmin(x, 1, keep_dims=True, select_last=True)),
        lambda x: L.top_k(x, 3, 1),
        lambda x: (np.sort(x, 0), np.argsort(x, 1)),
    ],
)
def test_named_sizes(build):
    check_sizes(build, ("a", "b"), rtol=0, atol=0, a=40, b=90)


def test_k_beyond_a_named_size_fails_the_run():
    model = nw.compile(nw.trace(lambda x: L.top_k(x, 3)[0], x=nw.TensorInfo(("n",))), ["CpuAcc"])
    assert model(np.float32([1, 4, 2, 3])).tolist() == [4, 3, 2]
    with pytest.raises(nw.NetwrightError, match="k is 3, but axis 0 has 2 elements"):
        model(np.float32([1, 4]))


def test_quantized_input_is_searched_as_it_is_stored():
    def build(x):
        scores = L.reinterpret(x, nw.Quantization(0.1, 7))
        return L.argmax(scores), *L.top_k(scores, 4)

    check(build, few_values("uint8", 2, 3, 70), rtol=0, atol=0)


def test_narrow_positions_are_refused():
    network, _ = network_of(lambda x: L.argmax(x, index_type="int8"), [np.zeros(3, np.float32)])
    assert "positions are int8" in str(nw.compile(network).refusals)


@pytest.mark.slow_except_every(6)
@pytest.mark.parametrize(
    "options",
    [
        {"num_classes": 21, "max_detections": 30, "score_threshold": 0.3},
        {"num_classes": 20, "max_detections": 300, "iou_threshold": 0.2, "scales": (3, 4, 2, 7)},
        {"num_classes": 20, "max_detections": 0},
        {"num_classes": 20, "max_detections": 9, "score_threshold": 2},
        {"num_classes": 20, "max_detections": 40, "use_regular_nms": True, "detections_per_class": 3},
        {"num_classes": 21, "max_detections": 90, "use_regular_nms": True, "max_classes_per_detection": 2},
    ],
)
def test_detections_with_tied_scores_and_odd_boxes(options):
    rng, encodings = np.random.default_rng(0), values(1, 200, 5)
    scores, anchors = np.float32(rng.random((1, 200, 21)) ** 9).round(1), np.float32(rng.random((200, 4)) - 0.05)
    scores[0, ::17, 5], encodings[0, ::13, 2] = np.nan, np.nan
    check(lambda *inputs: L.detection_post_process(*inputs, **options), encodings, scores, anchors, rtol=0, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("use_regular_nms", "lanes"), [(False, 4), (True, 8)])
def test_detections_among_any_number_of_anchors(use_regular_nms, lanes):
    def build(encodings, scores, anchors):
        options = {"num_classes": 3, "max_detections": 8, "iou_threshold": 0.1, "use_regular_nms": use_regular_nms}
        return L.detection_post_process(encodings, scores, abs(anchors), **options)

    check_sizes(build, (1, "n", 4), (1, "n", 4), ("n", 4), options={"lanes": lanes}, n=50)
