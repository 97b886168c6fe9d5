"""StableHLO operators against NumPy, as LiteRT runs few of them."""

import numpy as np
import pytest

from support.tflite_models import Graph, ints, random, run_netwright, write

X, Y, BITS = random(2, 3), np.abs(random(3, 2).T), ints(1, 6, 12)
COMPARISONS = (np.equal, np.not_equal, np.greater_equal, np.greater, np.less_equal, np.less)
SLICE = {"start_indices": [0, 1], "limit_indices": [2, 3], "strides": [2, 1]}
CASES = [
    ("ABS", [X], np.abs(X), {}),
    ("AND", [BITS, BITS + 1], BITS & BITS + 1, {}),
    ("OR", [BITS, BITS + 1], BITS | BITS + 1, {}),
    ("SHIFT_LEFT", [BITS, BITS], BITS << BITS, {}),
    ("CLAMP", [-Y, X, Y], np.clip(X, -Y, Y), {}),
    ("COSINE", [X], np.cos(X), {}),
    ("DIVIDE", [X, Y], X / Y, {}),
    ("EXPONENTIAL", [X], np.exp(X), {}),
    ("FLOOR", [X], np.floor(X), {}),
    ("LOG", [Y], np.log(Y), {}),
    ("LOGISTIC", [X], 1 / (1 + np.exp(-X)), {}),
    ("NEGATE", [X], -X, {}),
    ("POWER", [Y, X], Y**X, {}),
    ("REMAINDER", [X, Y], np.fmod(X, Y), {}),
    ("RSQRT", [Y], Y**-0.5, {}),
    ("SELECT", [X > 0, X, Y], np.where(X > 0, X, Y), {}),
    ("SUBTRACT", [X, Y], X - Y, {}),
    ("TANH", [X], np.tanh(X), {}),
    ("CONVERT", [X * 9], (X * 9).astype(np.int32), {}),
    *(
        ("COMPARE", [BITS, BITS[::-1]], compare(BITS, BITS[::-1]), {"StablehloCompare": {"comparison_direction": way}})
        for way, compare in enumerate(COMPARISONS)
    ),
    ("RESHAPE", [X], X.reshape(3, 2), {}),
    ("TRANSPOSE", [X], X.T, {"StablehloTranspose": {"permutation": [1, 0]}}),
    ("CONCATENATE", [X, Y], np.hstack([X, Y]), {"StablehloConcatenate": {"dimension": 1}}),
    ("SLICE", [X], X[::2, 1:], {"StablehloSlice": SLICE}),
    ("BROADCAST_IN_DIM", [X], np.stack([X.T] * 4, 1), {"StablehloBroadcastInDim": {"broadcast_dimensions": [2, 0]}}),
]


@pytest.mark.parametrize(("name", "inputs", "expected", "options"), CASES, ids=[case[0] for case in CASES])
def test_operator(tmp_path, name, inputs, expected, options):
    graph = Graph()
    y = graph.tensor(expected.shape, expected.dtype)
    graph.op(f"STABLEHLO_{name}", list(map(graph.input, inputs)), y, **options)
    [[actual]] = run_netwright(write(tmp_path, graph.returning(y)), inputs)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, strict=True)
