"""Gives output slots the operators and methods of NumPy's arrays. `layers.arrays` builds the layers for them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from netwright.core.errors import InvalidArgumentError, NoValueError, no_attribute
from netwright.core.origin import current_origin, is_ours
from netwright.core.types.dims import SymbolicDim
from netwright.core.types.tensor import TensorInfo

if TYPE_CHECKING:
    from netwright.core.graph.slots import Built, Operand

is_tracing = ContextVar("is_tracing", default=False)
"""Whether a function that was written for NumPy is running, in which `x == 0` is meant for each element."""

_INSTEAD = {
    "cat": "use `np.concatenate`",
    "contiguous": "leave it out",
    "dim": "use `ndim`",
    "expand": "use `np.broadcast_to`",
    "float": 'use `astype("float32")`',
    "permute": "use `transpose`",
    "sort": "use `np.sort`, since a slot cannot change in place",
    "to": "use `astype`",
    "unsqueeze": "index with None, or use `np.expand_dims`",
    "view": "use `reshape`, or `layers.bit_cast` for another type",
    **dict.fromkeys(("item", "numpy", "tolist"), "it has no value until the network is compiled and run"),
}


def _arrays() -> Any:
    from netwright.layers.arrays import dispatch

    return dispatch


def _operator(ufunc: np.ufunc) -> Callable[[ArrayInterface, Operand | SymbolicDim], Built]:
    return lambda slot, other: _arrays().call_ufunc(ufunc, slot, other)


def _reflected(ufunc: np.ufunc) -> Callable[[ArrayInterface, Operand | SymbolicDim], Built]:
    return lambda slot, other: _arrays().call_ufunc(ufunc, other, slot)


def _unary(ufunc: np.ufunc) -> Callable[[ArrayInterface], Built]:
    return lambda slot: _arrays().call_ufunc(ufunc, slot)


def _method(function: str) -> Callable[..., Built]:
    def method(self: ArrayInterface, *args: Any, **kwargs: Any) -> Built:
        return self._call(function, *args, **kwargs)

    method.__doc__ = f"`np.{function}` of this slot."
    return method


class ArrayInterface:
    """What `OutputSlot` has in common with an array."""

    __slots__ = ()
    if TYPE_CHECKING:

        @property
        def info(self) -> TensorInfo: ...

    @property
    def shape(self) -> tuple[Any, ...]:
        """The size of each axis: an int, or a `SymbolicDim` where it varies."""
        return self.info.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.info.rank

    @property
    def size(self) -> Any:
        """The number of elements: an int, or a `SymbolicDim` where it varies."""
        return self.info.size

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of the elements, as they are stored."""
        return self.info.data_type.numpy

    @property
    def T(self) -> Built:
        """The tensor with its axes in reverse order. Each use adds a layer."""
        return self._call("transpose")

    @property
    def mT(self) -> Built:
        """The tensor with its last two axes swapped. Each use adds a layer."""
        return self._call("matrix_transpose")

    def reshape(self, *shape: Any, order: str = "C") -> Built:
        """`np.reshape` of this slot. The sizes come as a tuple, or one by one."""
        return self._call("reshape", shape[0] if len(shape) == 1 else shape, order=order)

    def transpose(self, *axes: Any) -> Built:
        """`np.transpose` of this slot. The axes come as a tuple, or one by one."""
        return self._call("transpose", axes[0] if len(axes) == 1 else axes or None)

    astype, copy, repeat, take = _method("astype"), _method("copy"), _method("repeat"), _method("take")
    flatten, ravel, squeeze, swapaxes = _method("ravel"), _method("ravel"), _method("squeeze"), _method("swapaxes")
    sum, prod, mean, var, std = _method("sum"), _method("prod"), _method("mean"), _method("var"), _method("std")
    max, min, any, all = _method("max"), _method("min"), _method("any"), _method("all")
    argmax, argmin, argsort = _method("argmax"), _method("argmin"), _method("argsort")
    cumsum, cumprod, clip, round = _method("cumsum"), _method("cumprod"), _method("clip"), _method("round")
    dot, diagonal, trace = _method("dot"), _method("diagonal"), _method("trace")
    nonzero = cast("Callable[..., tuple[Built, ...]]", _method("nonzero"))

    __add__, __radd__ = _operator(np.add), _reflected(np.add)
    __sub__, __rsub__ = _operator(np.subtract), _reflected(np.subtract)
    __mul__, __rmul__ = _operator(np.multiply), _reflected(np.multiply)
    __truediv__, __rtruediv__ = _operator(np.divide), _reflected(np.divide)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _reflected(np.floor_divide)
    __mod__, __rmod__ = _operator(np.remainder), _reflected(np.remainder)
    __pow__, __rpow__ = _operator(np.power), _reflected(np.power)
    __matmul__, __rmatmul__ = _operator(np.matmul), _reflected(np.matmul)
    __and__, __rand__ = _operator(np.bitwise_and), _reflected(np.bitwise_and)
    __or__, __ror__ = _operator(np.bitwise_or), _reflected(np.bitwise_or)
    __xor__, __rxor__ = _operator(np.bitwise_xor), _reflected(np.bitwise_xor)
    __lshift__, __rlshift__ = _operator(np.left_shift), _reflected(np.left_shift)
    __rshift__, __rrshift__ = _operator(np.right_shift), _reflected(np.right_shift)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)

    def __divmod__(self, other: Operand | SymbolicDim) -> tuple[Built, Built]:
        return self // other, self % other

    def __eq__(self, other: object) -> bool:
        """Identity, since slots are keys of dicts and sets."""
        is_number = is_tracing.get() and isinstance(other, int | float | np.generic | np.ndarray)
        if is_number and not is_ours(sys._getframe(1)):
            raise InvalidArgumentError(
                f"{current_origin()}: `==` and `!=` test a slot's identity; use `np.equal` or `np.not_equal`"
            )
        return self is other

    __hash__ = object.__hash__

    def __getitem__(self, index: Any) -> Built:
        return self._call("__getitem__", index)

    def __len__(self) -> int:
        if not (self.shape and isinstance(length := self.shape[0], int)):
            raise NoValueError(f"{self!r} is {self.info}, so it has no fixed length; use its `shape`, or `layers.scan`")
        return length

    def __iter__(self) -> Iterator[Built]:
        return map(self.__getitem__, range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, /, *inputs: Any, **options: Any) -> Any:
        return _arrays().call_ufunc_method(self, ufunc, method, inputs, options)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return _arrays().call_function(self, name, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise NoValueError(
            f"{current_origin()}: {self!r} has no value yet, so it cannot become an array or index one; use "
            "`layers.gather(table, indices)` to look up, `np.stack` to join, or `constant` for a Constant's data"
        )

    def _call(self, function: str, /, *args: Any, **kwargs: Any) -> Built:
        return cast("Built", _arrays().call_function(self, function, (self, *args), kwargs))

    if not TYPE_CHECKING:  # so that a type checker refuses these uses too

        def _refuse_value(self, *_: object) -> NoReturn:
            raise NoValueError(
                f"{current_origin()}: {self!r} has no value yet, so Python cannot use it as a number or search it; "
                "use NumPy's functions on it, such as `np.sqrt` for `math.sqrt`"
            )

        __index__ = __int__ = __float__ = __round__ = __contains__ = _refuse_value

        def __setitem__(self, index: object, value: object) -> NoReturn:
            raise NoValueError(
                f"{current_origin()}: {self!r} cannot change in place; make a new tensor with `np.where`, "
                "`np.concatenate` or `layers.scatter_nd`"
            )

        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("_"):  # NumPy and pickle look for many
                raise AttributeError(name)
            is_function = isinstance(vars(np).get(name), np.ufunc)
            remedy = f"use `np.{name}(x)`" if is_function else _INSTEAD.get(name)
            raise no_attribute("a slot", name, dir(type(self)), remedy)
