"""Takes the calls that NumPy hands to a slot, and refuses those that layers cannot follow."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netwright.core import InvalidArgumentError, OutputSlot, UnsupportedError
from netwright.core.origin import current_origin
from netwright.layers.arrays import (  # noqa: F401 (they fill the table)
    creation,
    elementwise,
    indexing,
    joining,
    products,
    reductions,
    reshaping,
    searching,
)
from netwright.layers.arrays.table import FUNCTIONS, as_builder
from netwright.layers.arrays.ufuncs import UFUNCS, apply_ufunc

_UFUNC_METHODS = {
    ("add", "reduce"): "sum",
    ("multiply", "reduce"): "prod",
    ("maximum", "reduce"): "max",
    ("minimum", "reduce"): "min",
    ("logical_and", "reduce"): "all",
    ("logical_or", "reduce"): "any",
    ("add", "accumulate"): "cumsum",
    ("multiply", "accumulate"): "cumprod",
}
_INSTEAD = {
    "add.at": "scatter_nd",
    "add.reduceat": "segment_reduce",
    "apply_along_axis": "scan",
    "bincount": "segment_reduce",
    "convolve": "convolution1d",
    "correlate": "convolution1d",
    "fft": "dft",
    "histogram": "segment_reduce",
    "interp": "resize",
    "linalg.inv": "adjugate",
    "logaddexp.accumulate": "cumulative_log_sum_exp",
    "logaddexp.reduce": "reduce_log_sum_exp",
    "maximum.accumulate": "scan",
    "minimum.accumulate": "scan",
    "percentile": "top_k",
    "place": "where",
    "put": "scatter_nd",
    "put_along_axis": "scatter_elements",
    "putmask": "where",
    "quantile": "top_k",
}
"""The builder to use for what has no entry in the table."""
_NO_EFFECT: dict[str, tuple[Any, ...]] = {
    "copy": (None, True, False),
    "device": (None, "cpu"),
    "order": (None, "C"),
    "out": (None,),
    "subok": (True, False),
}
"""The values of NumPy's options that only say where the result lies."""


def call_function(slot: OutputSlot, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Build the layers for `np.<name>`, which NumPy has handed to `slot`."""
    if name not in FUNCTIONS:
        raise _unsupported(name)
    options = _with_effect(kwargs)
    if name in creation.TAKE_LIKE:  # NumPy keeps that argument back
        options["like"] = slot
    return FUNCTIONS[name](*args, **options)


def call_ufunc(ufunc: np.ufunc, *operands: Any) -> Any:
    """Build the layers for a ufunc, or for the operator that stands for it."""
    if ufunc.__name__ not in UFUNCS:
        raise _unsupported(ufunc.__name__)
    if not ufunc.__name__.startswith("bitwise") and any(isinstance(operand, bool) for operand in operands):
        raise InvalidArgumentError(
            f"an operand of {ufunc.__name__} is Python's bool, as `==` and `!=` give for a slot; "
            "use `layers.equal` or `layers.not_equal`, or give a number"
        )
    return _builder_of(ufunc)(*operands)


def call_ufunc_method(
    slot: OutputSlot, ufunc: np.ufunc, method: str, operands: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Build the layers for a call of a ufunc, or of a method such as its `reduce`."""
    name, options = ufunc.__name__, _with_effect(kwargs)
    if function := _UFUNC_METHODS.get((name, method)):
        return call_function(slot, function, operands, {"axis": 0, **options})
    if method not in ("__call__", "outer"):
        raise _unsupported(f"{name}.{method}")
    if options:
        raise UnsupportedError(
            f"{current_origin()}: np.{name} of a slot takes no `{next(iter(options))}`; write `a = a + slot` for "
            "`out` and `+=`, `np.where` for `where`, and `astype` for `dtype`"
        )
    if method == "outer":
        with slot.network.transaction():
            left, right = (each if isinstance(each, OutputSlot) else np.asarray(each) for each in operands)
            return call_ufunc(ufunc, left[(..., *[None] * right.ndim)], right)
    return call_ufunc(ufunc, *operands)


@functools.cache
def _builder_of(ufunc: np.ufunc) -> Any:
    return as_builder(ufunc.__name__, lambda *operands: apply_ufunc(ufunc, operands))


def _with_effect(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    def is_idle(name: str, value: Any) -> bool:
        return isinstance(value, str | bool | None) and value in _NO_EFFECT.get(name, ())

    return {name: value for name, value in kwargs.items() if not is_idle(name, value)}


def _unsupported(name: str) -> UnsupportedError:
    builder = _INSTEAD.get(name) or _INSTEAD.get(name.partition(".")[0])
    remedy = f"use `layers.{builder}`" if builder else "build it from other functions, or from `netwright.layers`"
    return UnsupportedError(f"{current_origin()}: np.{name} does not take slots; {remedy}")
