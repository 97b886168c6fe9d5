"""Tells rounding from error when two results differ."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netwright.core import Array, DataType, TensorInfo

ROUNDING = {DataType.FLOAT64: 1e-11, DataType.FLOAT32: 1e-5, DataType.FLOAT16: 4e-3, DataType.BFLOAT16: 3e-2}
"""What reordered arithmetic may change, as a share of a value's size plus its tensor's typical size."""
# Quantized results land on the other side of a rounding boundary now and then, but not as a rule.
_SHARE_OFF_BY_ONE_STEP = 0.05
_NOISE_MARGIN = 4
_SAMPLE_SIZE = 2000
_TYPICAL_QUANTILE, _LARGE_QUANTILE = 0.4, 0.95
# A value that is this many times the typical one stands for a mask or for missing data.
_OUTLYING = 1e4


class Loss(NamedTuple):
    """What a rewrite may change besides rounding: `share` of each element's size, and `amount`."""

    share: float
    amount: float

    @staticmethod
    def of(ordinary: Array, info: TensorInfo, tolerance: float, *, rounds: bool) -> "Loss":
        """Scale a rule's `tolerance` by the results on ordinary inputs. With `rounds`, allow their rounding too."""
        sizes = _sizes(ordinary, info)
        typical = _typical(sizes)
        usual = sizes[(sizes > 0) & (sizes <= typical * _OUTLYING)]
        large = float(np.quantile(usual, _LARGE_QUANTILE)) if usual.size else 0.0
        return Loss(tolerance, tolerance * large + rounds * ROUNDING.get(info.data_type, 0) * typical)


def discrepancy(
    before: Array,
    after: Array,
    info: TensorInfo,
    tolerance: float = 0.0,
    perturbed: Sequence[Array] = (),
    loss: Loss | None = None,
) -> str | None:
    """Describe how `after` differs from `before` beyond rounding and a rule's `loss`, or return None.

    `tolerance` is for comparing whole networks: a share of the largest value, or of 1 if that is larger.
    `perturbed` are further values of `before`, from inputs moved as if by rounding, to show how it amplifies that.
    """
    if before.shape != after.shape:
        return f"has the shape {list(after.shape)} instead of {list(before.shape)}"
    if np.array_equal(before, after):
        return None
    wide: Any = np.float32 if before.dtype.itemsize <= 4 and info.data_type.is_float else np.float64
    old, new = before.astype(wide, copy=False), after.astype(wide, copy=False)
    with np.errstate(all="ignore"):
        error, allowed = np.abs(old - new), _allowance(old, info, tolerance, perturbed, loss)
        suspects = np.flatnonzero(~(error <= allowed) if np.any(allowed) else before != after)
    a, b = before.ravel()[suspects], after.ravel()[suspects]
    wrong = suspects[(a != b) & ((a == a) | (b == b))]  # equal infinities and two NaNs agree
    is_rare_step = (
        wrong.size <= max(1, _SHARE_OFF_BY_ONE_STEP * before.size) and error.ravel()[wrong].max(initial=0) <= 1
    )
    if not wrong.size or (info.quantization and is_rare_step):
        return None
    worst = wrong[np.nan_to_num(error.ravel()[wrong], nan=np.inf).argmax()]
    where = [int(index) for index in np.unravel_index(worst, before.shape)]
    return (
        f"differs in {wrong.size} of {before.size} elements; at {where} it is {new.ravel()[worst]:.7g} "
        f"instead of {old.ravel()[worst]:.7g}"
    )


def _allowance(old: Array, info: TensorInfo, tolerance: float, perturbed: Sequence[Array], loss: Loss | None) -> Array:
    """Compute the error that each element may have.

    It starts as `ROUNDING * (|old| + typical |old|) + tolerance * max(largest |old|, 1)`. A rule's `loss` adds to that,
    and so does the distance of the `perturbed` results from `old`.
    """
    sizes = _finite(np.abs(old))
    allowed = ROUNDING.get(info.data_type, 0) * (sizes + _typical(sizes)) + tolerance * max(sizes.max(), 1)
    if perturbed:  # a result that cancels keeps the rounding of its terms
        usual = sizes[sizes <= _OUTLYING * _typical(sizes)]
        allowed += ROUNDING.get(info.data_type, 0) / 4 * float(np.quantile(usual, _LARGE_QUANTILE))
    if loss:
        allowed += loss.share * _sizes(old, info) + loss.amount
    if info.data_type is DataType.FLOAT16:
        allowed += np.finfo(np.float16).tiny  # below this it has few digits left, and ordinary data gets there
    if moves := [_finite(np.abs(each.astype(old.dtype) - old)) for each in perturbed if each.shape == old.shape]:
        noise = np.max(moves, axis=0)
        allowed += _NOISE_MARGIN * (noise + _typical(noise)) if info.data_type.is_float else noise
    is_lossy = tolerance or (loss and loss.share)
    return np.asarray(np.ceil(allowed) if is_lossy and info.data_type.is_integer else allowed)


def _sizes(values: Array, info: TensorInfo) -> Array:
    """Measure how far each value is from zero, in steps if it is quantized."""
    zero = info.quantization.zero_point if info.quantization and info.quantization.axis is None else 0
    return _finite(np.abs(values.astype(np.float64) - zero))


def _typical(sizes: Array) -> float:
    """Take a low quantile of the sizes that are not zero: a mask's huge values must not excuse errors beside them."""
    sample = sizes.ravel()[:: sizes.size // _SAMPLE_SIZE | 1]
    return float(np.quantile(sample[sample > 0], _TYPICAL_QUANTILE, method="lower")) if sample.any() else 0.0


def _finite(values: Array) -> Array:
    return values if np.isfinite(values.max(initial=0)) else np.where(np.isfinite(values), values, 0)
