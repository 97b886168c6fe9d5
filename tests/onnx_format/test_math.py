"""Old opsets and variants of the elementwise, reducing and searching operators, against ONNX Runtime."""

import numpy as np
import pytest
from onnx.helper import make_node

from support.onnx_models import assert_matches_onnxruntime, make_model, one_node, random

X = random(2, 3, 4)
WHOLE = (X * 5).astype(np.int32)
SPECIAL = np.array([np.inf, -np.inf, np.nan, 0], np.float32)

MODELS = {
    "hardmax over the trailing axes": one_node("Hardmax", 11, X),
    "hardmax over one axis": one_node("Hardmax", 13, X, axis=1),
    "top k as an attribute": one_node("TopK", 9, X, k=2, axis=1, outputs=2),
    "top k computed": one_node("TopK", 10, X, [3], fed=(0, 1), outputs=2),
    "top k with ties": one_node("TopK", 11, WHOLE // 4, [3], largest=0, outputs=2),
    "argmax before select_last_index": one_node("ArgMax", 7, X),
    "sum along a computed axis": one_node("CumSum", 11, X, [-2], fed=(0, 1), exclusive=1, reverse=1),
    "unique values alone": one_node("Unique", 11, WHOLE.astype(np.int64), sorted=0),
    "unique slices": one_node("Unique", 11, np.sign(X[0, :2]), axis=1, sorted=0, outputs=4),
    "compress with a short condition": one_node("Compress", 9, X, [False, True], axis=2),
    "shrink": one_node("Shrink", 9, X, lambd=0.3, bias=0.2),
    "shrink integers": one_node("Shrink", 9, WHOLE, lambd=1.5, bias=1.5),
    "no infinity wanted": one_node("IsInf", 10, SPECIAL, detect_positive=0, detect_negative=0),
    "integer to a fraction": one_node("Pow", 15, np.abs(WHOLE), np.float32(1.5)),
    "float to computed integers": one_node("Pow", 15, X, WHOLE % 4, fed=(0, 1)),
    "l2 norm of integers": one_node("ReduceL2", 13, WHOLE, axes=[1]),
    "log sum exp of no axes": one_node("ReduceLogSumExp", 18, X, noop_with_empty_axes=1),
    "mod": one_node("Mod", 10, WHOLE, np.array([3, -3, 2, -5], np.int32)),
    "fmod": one_node("Mod", 10, X, random(4), fmod=1),
}


@pytest.mark.parametrize("name", MODELS)
def test_matches_onnxruntime(name, tmp_path):
    assert_matches_onnxruntime(*MODELS[name], tmp_path)


def test_the_shape_that_torch_computes_for_expand_stays_symbolic(tmp_path):
    nodes = [
        make_node("Shape", ["x"], ["batch"], end=1),
        make_node("Concat", ["batch", "open"], ["wanted"], axis=0),
        make_node("Equal", ["wanted", "open"], ["is_open"]),
        make_node("Where", ["is_open", "one", "wanted"], ["shape"]),
        make_node("Expand", ["row", "shape"], ["y"]),
    ]
    model = make_model(nodes, {"x": ("n", 2)}, ["y"], {"open": [-1], "one": [1], "row": random(1, 5)})
    network = assert_matches_onnxruntime(model, {"x": random(3, 2)}, tmp_path)
    assert network.tensor("y").info.shape == ("n", 5)
