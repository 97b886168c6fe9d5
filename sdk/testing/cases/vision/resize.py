"""Defines the cases for Resize, with each method and rule for coordinates."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from netwright.core import Array, DataType
from netwright.layers import resize
from netwright.testing.cases.case import Case, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, floats, gives, rescaled, to_nchw

_LINEAR: dict[str, Any] = {"method": "bilinear"}
_CUBIC: dict[str, Any] = {"method": "cubic", "coordinates": "asymmetric"}
# What the row 0 10 20 becomes. Unless they are given `scales`, the length is that of the result.
_ROWS: dict[str, tuple[dict[str, Any], list[float]]] = {
    "bilinear_asymmetric": ({**_LINEAR, "coordinates": "asymmetric"}, [0, 6, 12, 18, 20]),
    "bilinear_align_corners": ({**_LINEAR, "coordinates": "align_corners"}, [0, 5, 10, 15, 20]),
    "bilinear_half_pixel": (_LINEAR, [0, 4, 10, 16, 20]),
    "nearest_asymmetric": ({"coordinates": "asymmetric"}, [0, 0, 10, 10, 20]),
    "nearest_align_corners": ({"coordinates": "align_corners"}, [0, 10, 10, 20, 20]),
    "nearest_half_pixel": ({}, [0, 0, 10, 20, 20]),
    "nearest_half_down": ({"coordinates": "align_corners", "nearest_rounding": "half_down"}, [0, 0, 10, 10, 20]),
    "nearest_ceil": ({"coordinates": "asymmetric", "nearest_rounding": "ceil"}, [0, 10, 20, 20, 20]),
    "nearest_tf_half_pixel": ({"coordinates": "tf_half_pixel_for_nn"}, [0, 0, 10, 20, 20]),
    "nearest_both_flags": ({"coordinates": "align_corners_half_pixel"}, [0, 10, 10, 20, 20]),
    "divide_by_scale": ({**_LINEAR, "divide_by_scale": True}, [2.5, 17.5]),
    "half_pixel_to_one": (_LINEAR, [10]),
    "align_corners_to_one": ({**_LINEAR, "coordinates": "align_corners"}, [0]),
    "pytorch_half_pixel_to_one": ({**_LINEAR, "coordinates": "pytorch_half_pixel"}, [0]),
    "fractional_scale": ({**_LINEAR, "scales": 1.5}, [0, 5, 35 / 3, 55 / 3]),
    "half_pixel_symmetric": (
        {**_LINEAR, "scales": 1.5, "coordinates": "half_pixel_symmetric"},
        [0, 20 / 3, 40 / 3, 20],
    ),
    "crop": (
        {**_LINEAR, "coordinates": "tf_crop_and_resize", "roi": [(0.25, 1.25)], "extrapolation_value": -1},
        [5, 15, -1],
    ),
    # Halfway between elements the cubic weights are a/8, 1/2 - a/8, 1/2 - a/8 and a/8.
    "cubic": (_CUBIC, [0, 4.0625, 10, 15.9375, 20, 20.9375]),
    "cubic_coefficient": ({**_CUBIC, "cubic_coefficient": -0.5}, [0, 4.375, 10, 15.625, 20, 20.625]),
    "cubic_exclude_outside": ({**_CUBIC, "exclude_outside": True}, [0, 26 / 7, 10, 114 / 7, 20, 21.875]),
    # The triangle is 1.5 wide on each side of 0.25, which gives the weights 1/6, 5/6 and 1/2.
    "antialias": ({**_LINEAR, "antialias": True}, [10 / 3, 50 / 3]),
    "to_nothing": (_LINEAR, []),
}


def _ramp(rows: list[float], columns: list[float]) -> Array:
    """An image that is linear in both coordinates, so bilinear resizing gives it at the source coordinates."""
    plane = np.add.outer(np.multiply(rows, 10), columns)
    return np.asarray(plane[None, :, :, None] * floats(1, -2, 3) + floats(0, 5)[:, None, None, None], np.float32)


def _repeated(x: Array, *_: Array) -> Array:
    return x.repeat(2, 1).repeat(2, 2)


def cases() -> Iterator[Case]:
    for name, (options, row) in _ROWS.items():
        build = partial(resize, size=None if "scales" in options else [len(row)], axes=-1, **options)
        yield Case(f"resize_{name}", [floats(0, 10, 20)], build, gives(row))

    image, resized = _ramp([0, 1], [0, 1, 2]), _ramp([0, 0.25, 0.75, 1], [0.25, 1.75])
    bilinear = partial(resize, size=(4, 2), **_LINEAR)
    for kind in (DataType.FLOAT32, *OTHER_FLOATS):
        yield Case(f"resize_bilinear_{kind}", [image.astype(kind.numpy)], bilinear, gives(resized))
    yield Case("resize_bilinear_nchw", [to_nchw(image)], partial(bilinear, layout="NCHW"), gives(to_nchw(resized)))
    yield Case("resize_empty", [image[:0]], bilinear, gives(resized[:0]))
    yield Case("resize_fed_size", [image, np.array([4, 2])], partial(resize, **_LINEAR), gives(resized))

    x = normal(2, 2, 3, 5)
    yield Case("resize_scales", [x], partial(resize, scales=2), _repeated)
    yield Case("resize_scales_bool", [x > 0], partial(resize, scales=(2, 2)), _repeated)
    yield Case("resize_fed_scales", [x, floats(2, 2)], lambda x, scales: resize(x, scales=scales), _repeated)
    yield Case("resize_by_own_sizes", [x], lambda x: resize(x, [2 * size for size in x.info.shape[1:3]]), _repeated)
    yield Case("resize_not_larger", [x], partial(resize, size=(4, 9), aspect="not_larger"), _repeated)
    yield Case("resize_not_smaller", [x], partial(resize, size=(3, 6), aspect="not_smaller"), _repeated)

    inf, nan = math.inf, math.nan
    stretch = partial(resize, size=[5], axes=0, coordinates="align_corners", **_LINEAR)
    yield Case("resize_extremes", [floats(inf, 1, nan)], stretch, gives([inf, inf, 1, nan, nan]))
    yield Case("resize_uint8", [np.array([0, 254, 250], np.uint8)], stretch, gives([0, 127, 254, 252, 250]))
    stored = [quantized([0, 10, 20], 0.5, 4)]
    yield Case("resize_quantized", stored, stretch, gives([0, 5, 10, 15, 20]))
    yield Case("resize_requantized", stored, partial(stretch, requantize=rescaled(0.25)), gives([-8, 2, 12, 22, 32]))
