"""Defines the cases for pooling regions of interest."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright import layers as L
from netwright.testing.cases.case import Case, quantized
from netwright.testing.cases.definitions import floats, gives, rescaled, to_nchw


def cases() -> Iterator[Case]:
    # A pixel is 16 * image + 4 * row + column, so the average of a bin is the value at its centre.
    x, images = np.arange(32, dtype=np.float32).reshape(2, 4, 4, 1), np.array([1, 0])
    boxes = floats([0, 0, 4, 2], [1, 1, 3, 3])
    align, pool = (partial(each, size=(1, 2)) for each in (L.roi_align, L.roi_pooling))
    for name, build, values in (("roi_align", align, (18.5, 20.5, 7, 8)), ("roi_pooling", pool, (26, 27, 14, 15))):
        expected = floats(*values).reshape(2, 1, 2, 1)
        yield Case(name, [x, boxes, images], build, gives(expected))
        scaled = partial(build, spatial_scale=0.25, layout="NCHW")
        yield Case(f"{name}_nchw", [to_nchw(x), boxes * 4, images], scaled, gives(to_nchw(expected)))
        finer = partial(build, requantize=rescaled(0.25))
        yield Case(f"{name}_quantized", [quantized(x, 0.5), boxes, images], finer, gives(expected * 2))
        yield Case(f"{name}_empty", [x, boxes[:0], images[:0]], build, gives(expected[:0]))
        yield Case(f"{name}_outside", [x, boxes + 9, images], build, gives(expected * 0))
    largest = partial(L.roi_align, size=1, samples=1, half_pixel=False, take_max=True)
    yield Case("roi_align_max", [x, floats([1, 1, 1, 1]), images[1:]], largest, gives([[[[10 / 4]]]]))
