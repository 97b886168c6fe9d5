"""Defines the cases for moving blocks between the spatial axes, the channels and the batch."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright import layers as L
from netwright.core import Array
from netwright.testing.cases.case import Case, normal, quantized
from netwright.testing.cases.definitions import floats, gives, to_nchw


def _deepened(x: Array, size: int, order: str) -> Array:
    planes = np.stack(
        [x[:, row::size, column::size] for row in range(size) for column in range(size)],
        axis=3 if order == "dcr" else 4,
    )
    return planes.reshape(*planes.shape[:3], -1)


def _batched(x: Array, height: int, width: int) -> Array:
    return np.concatenate([x[:, row::height, column::width] for row in range(height) for column in range(width)])


def cases() -> Iterator[Case]:
    x, small = normal(2, 6, 9, 2), normal(2, 3, 4, 2)
    pads = [(1, 0), (0, 2)]
    batched = _batched(np.pad(small, [(0, 0), *pads, (0, 0)]), 2, 3)
    for layout, arranged in (("NHWC", np.asarray), ("NCHW", to_nchw)):
        for order in ("dcr", "crd"):
            wide, deep = arranged(x), arranged(_deepened(x, 3, order))
            for build, given, result in ((L.space_to_depth, wide, deep), (L.depth_to_space, deep, wide)):
                moved = partial(build, block_size=3, order=order, layout=layout)
                yield Case(f"{build.__name__}_{order}_{layout}", [given], moved, gives(result))
        to_batch = partial(L.space_to_batch_nd, block_shape=(2, 3), pads=pads, layout=layout)
        yield Case(f"space_to_batch_nd_{layout}", [arranged(small)], to_batch, gives(arranged(batched)))
        to_space = partial(L.batch_to_space_nd, block_shape=(2, 3), crops=pads, layout=layout)
        yield Case(f"batch_to_space_nd_{layout}", [arranged(batched)], to_space, gives(arranged(small)))
    steps, phases = floats([[1], [2], [3], [4]]), floats([[1], [3]], [[2], [4]])
    yield Case("space_to_batch_nd_rank3", [steps], partial(L.space_to_batch_nd, block_shape=2), gives(phases))
    yield Case("batch_to_space_nd_rank3", [phases], partial(L.batch_to_space_nd, block_shape=2), gives(steps))
    padded = partial(L.space_to_batch_nd, block_shape=2, pads=[(1, 0)])
    yield Case("space_to_batch_nd_quantized", [quantized([[[9]]], 0.5, 3)], padded, gives([[[3]], [[9]]]))

    channels, shuffled = np.arange(6)[None], np.array([[0, 3, 1, 4, 2, 5]])
    yield Case("channel_shuffle", [channels], partial(L.channel_shuffle, groups=2), gives(shuffled))
    yield Case("channel_shuffle_first", [channels.T], partial(L.channel_shuffle, groups=2, axis=0), gives(shuffled.T))
