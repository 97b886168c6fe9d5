from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright.core import Array
from netwright.layers import fully_connected
from netwright.testing.cases.case import Case, integers, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, gives, rescaled


def _dense(x: Array, weights: Array, bias: Array | None = None) -> Array:
    sums = (x.astype(float)[..., None, :] * weights.astype(float)).sum(-1)
    return np.asarray(sums if bias is None else sums + bias.astype(float))


def cases() -> Iterator[Case]:
    weights, bias = normal(21, 19), normal(21)
    for name, batch in {"vector": (), "matrix": (3,), "sequence": (2, 5), "empty": (0,)}.items():
        build, expected = (
            partial(fully_connected, weights=weights, bias=bias),
            partial(_dense, weights=weights, bias=bias),
        )
        yield Case(f"fully_connected_{name}", [normal(*batch, 19)], build, expected)
    yield Case("fully_connected_fed_weights", [normal(3, 19), weights], fully_connected, _dense)
    yield Case("fully_connected_no_features", [normal(2, 0), normal(3, 0), normal(3)], fully_connected, _dense)
    yield Case("fully_connected_int32", [integers(2, 4), integers(3, 4), integers(3)], fully_connected, _dense)
    for kind in OTHER_FLOATS:
        inputs = [each.astype(kind.numpy) for each in (normal(3, 19), weights, bias)]
        yield Case(f"fully_connected_{kind}", inputs, fully_connected, _dense)
    # [1, -2] times [[1, 2], [3, -1]], plus [1, 0.5], is [-2, 5.5].
    build = partial(
        fully_connected,
        weights=quantized([[104, 108], [112, 96]], 0.25, 100, np.uint8),
        bias=quantized([8, 4], 0.125, dtype=np.int32),
        requantize=rescaled(0.5, 50),
    )
    yield Case("fully_connected_quantized", [quantized([[130, 124]], 0.5, 128, np.uint8)], build, gives([[46, 61]]))
