"""Builds NumPy's ufuncs: arithmetic, mathematical functions, comparisons, logic and matrix products."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.layers.arrays.promotion import Type, cast, converted, is_plain, resolved_types, result_type
from netwright.layers.builders import network_of

_BOOL, _INT32 = np.dtype(bool), np.dtype(np.int32)


def _is_float(x: Any) -> bool:
    return not is_plain(x) or x.dtype.kind not in "biu"


def _rounding(function: Callable[[Any], OutputSlot]) -> Callable[[Any], Any]:
    return lambda x: function(x) if _is_float(x) else x


def _test(function: Callable[[Any], OutputSlot]) -> Callable[[Any], Any]:
    return lambda x: function(x if _is_float(x) else L.cast(x, np.float32))


def _sign_bit(x: Any) -> Any:
    return (x < 0) | (1 / x < 0)  # the second is for -0.0


def _power(base: Any, exponent: Any) -> OutputSlot:
    if isinstance(exponent, np.ndarray) and exponent.dtype.kind == "i":
        require(np.all(exponent >= 0), "integers have no negative powers; convert the base with `astype`")
    return L.power(base, exponent)


def _floor_divide(a: Any, b: Any) -> Any:
    floored = L.floor_divide(a, b)
    if not is_plain(floored) or floored.dtype != np.float64:
        return floored
    exact = np.rint((a - a % b) / b)  # the quotient may have rounded up to a whole number, as in 1 // 0.1
    return np.where(np.isfinite(exact), exact, floored)


def _hypot(a: Any, b: Any) -> Any:
    large, small = np.maximum(abs(a), abs(b)), np.minimum(abs(a), abs(b))
    ratio = np.where(small < large, small / large, np.sign(large))  # whose square cannot overflow
    return np.where(np.isinf(a) | np.isinf(b), np.inf, large * np.sqrt(1 + ratio * ratio))


def _log_add_exp(a: Any, b: Any) -> Any:
    return np.maximum(a, b) + np.log1p(np.exp(-abs(np.where(np.equal(a, b), 0, a - b))))


_COMPARISONS: dict[str, Callable[..., Any]] = {
    "equal": L.equal,
    "not_equal": L.not_equal,
    "less": L.less,
    "less_equal": L.less_equal,
    "greater": L.greater,
    "greater_equal": L.greater_equal,
}
_LOGIC: dict[str, Callable[..., Any]] = {
    "logical_and": L.logical_and,
    "logical_or": L.logical_or,
    "logical_xor": L.logical_xor,
    "logical_not": L.logical_not,
}
_BITS: dict[str, Callable[..., Any]] = {
    "bitwise_and": L.bitwise_and,
    "bitwise_or": L.bitwise_or,
    "bitwise_xor": L.bitwise_xor,
    "invert": L.bitwise_not,
    "left_shift": L.shift_left,
    "right_shift": L.shift_right,
}
UFUNCS: dict[str, Callable[..., Any]] = {
    **_COMPARISONS,
    **_LOGIC,
    **_BITS,
    "add": L.add,
    "subtract": L.subtract,
    "multiply": L.multiply,
    "divide": L.divide,
    "floor_divide": _floor_divide,
    "remainder": L.mod,
    "fmod": L.fmod,
    "divmod": lambda a, b: (a // b, a % b),
    "power": _power,
    "float_power": L.power,
    "maximum": L.maximum,
    "minimum": L.minimum,
    "fmax": lambda a, b: np.where(np.isnan(a) | (b > a), b, a),
    "fmin": lambda a, b: np.where(np.isnan(a) | (b < a), b, a),
    "negative": L.negative,
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "absolute": L.absolute,
    "fabs": L.absolute,
    "sign": L.sign,
    "signbit": _sign_bit,
    "copysign": lambda a, b: L.where(_sign_bit(b), -abs(a), abs(a)),
    "heaviside": lambda x, middle: np.where(np.equal(x, 0), middle, np.maximum(np.sign(x), 0)),
    "reciprocal": lambda x: L.divide(1, x),
    "square": L.square,
    "sqrt": L.sqrt,
    "cbrt": lambda x: np.sign(x) * abs(x) ** (1 / 3),
    "hypot": _hypot,
    "exp": L.exp,
    "exp2": lambda x: L.power(2, x),
    "expm1": L.expm1,
    "log": L.log,
    "log2": lambda x: L.log(x) / math.log(2),
    "log10": lambda x: L.log(x) / math.log(10),
    "log1p": L.log1p,
    "logaddexp": _log_add_exp,
    "sin": L.sin,
    "cos": L.cos,
    "tan": L.tan,
    "arcsin": L.asin,
    "arccos": L.acos,
    "arctan": L.atan,
    "arctan2": L.atan2,
    "sinh": L.sinh,
    "cosh": L.cosh,
    "tanh": L.tanh,
    "arcsinh": L.asinh,
    "arccosh": L.acosh,
    "arctanh": L.atanh,
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "floor": _rounding(L.floor),
    "ceil": _rounding(L.ceil),
    "trunc": _rounding(lambda x: L.where(x < 0, L.ceil(x), L.floor(x))),
    "rint": L.round_even,
    "isnan": _test(L.is_nan),
    "isinf": _test(L.is_inf),
    "isfinite": _test(lambda x: L.less(L.absolute(x), math.inf)),
    "matmul": L.batch_matmul,
    "vecdot": lambda a, b: L.batch_matmul(a[..., None, :], b[..., None])[..., 0, 0],
    "matvec": lambda a, b: L.batch_matmul(a, b[..., None])[..., 0],
    "vecmat": lambda a, b: L.batch_matmul(a[..., None, :], b)[..., 0, :],
    "erf": L.erf,  # these two are SciPy's
    "expit": L.sigmoid,
}
"""By name, what builds each ufunc from operands of the types that it computes in. At least one is a slot."""


def apply_ufunc(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    """Convert the operands as NumPy does, and build the ufunc."""
    name, build = ufunc.__name__, UFUNCS[ufunc.__name__]
    if not all(map(is_plain, operands)):
        return build(*operands)
    network, (dtype, result) = network_of(operands), _types(ufunc, operands)
    counts = dtype == _BOOL and not (name in _LOGIC or name in _BITS or name in ("equal", "not_equal"))
    with np.errstate(all="ignore"):  # for the parts of a formula that are constant
        built = build(*(converted(each, _INT32 if counts else dtype, network) for each in operands))
    return cast(built, result) if counts else built


def _types(ufunc: np.ufunc, operands: Sequence[Any]) -> tuple[Type, Type]:
    """The type that the ufunc computes in, and that of its result."""
    if ufunc.__name__ in _LOGIC:
        return _BOOL, _BOOL
    if ufunc.__name__ in _COMPARISONS:
        return _compared_type(operands), _BOOL

    def resolve(*samples: Any) -> tuple[Type, ...]:
        given = (each.dtype if isinstance(each, np.ndarray) else type(each) for each in samples)
        return ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))

    found = resolved_types(resolve, operands)
    return found[0], found[-1]


def _compared_type(operands: Sequence[Any]) -> Type:
    """The common type, except that NumPy compares integers exactly even where that type cannot hold them."""
    dtype = result_type(*operands)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        operands = [np.int64(n) if type(n) is int and not limits.min <= n <= limits.max else n for n in operands]
        dtype = result_type(*operands)
    are_integers = all(result_type(each).kind in "biu" for each in operands)
    require(dtype.kind in "biu" or not are_integers, "no integer type holds both sides; convert one with `astype`")
    return dtype
