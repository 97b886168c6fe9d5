"""Checks the arrays that the caller passes to `run`, and hands the results back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netwright.core import Array, ConstTensor, DataType, InvalidArgumentError, TensorInfo, dims, require
from netwright.core.errors import not_found


def named_inputs(
    expected: Mapping[str, TensorInfo], by_position: Sequence[Any], by_name: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the arguments of a call of the model by their inputs' names."""
    if len(by_position) > len(expected):
        raise InvalidArgumentError(
            f"the model has {len(expected)} input(s), but is given {len(by_position)}; it takes {_listed(expected)}"
        )
    given = dict(zip(expected, by_position, strict=False))
    if by_position and isinstance(by_position[0], Mapping):
        raise InvalidArgumentError("a model is called with its arrays in order; give a dict of them to `model.run`")
    if doubled := [name for name in by_name if name in given]:
        raise InvalidArgumentError(f"the input {doubled[0]!r} is given both by position and by name; give it once")
    return {**given, **by_name}


def _listed(expected: Mapping[str, TensorInfo]) -> str:
    return "{" + ", ".join(f"{name!r}: {info}" for name, info in expected.items()) + "}"


def checked_inputs(
    expected: Mapping[str, TensorInfo], given: Mapping[str, Any], defaults: Mapping[str, ConstTensor] | None = None
) -> dict[str, Array]:
    """Return the inputs as arrays of a fitting type, in the network's order. Shapes are checked when binding."""
    if not isinstance(given, (dict, Mapping)):  # asking for dict first is six times as fast
        kind = type(given).__name__
        raise InvalidArgumentError(f"`run` takes a dict of arrays by name, not {kind}: {_listed(expected)}")
    if defaults:
        given = {**{name: default.array for name, default in defaults.items()}, **given}
    if given.keys() != expected.keys():
        problems = [f"the input {name!r} is missing" for name in expected if name not in given]
        problems += [f"there is no input {name!r}" for name in given if name not in expected]
        raise InvalidArgumentError(f"{' and '.join(problems)}; the model takes {_listed(expected)}")
    return {name: _as_array(name, info, given[name], "input") for name, info in expected.items()}


def _as_array(name: str, info: TensorInfo, value: Any, role: str) -> Array:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InvalidArgumentError(f"the {role} {name!r} must be {info}, but is not an array: {error}") from None
    wanted = info.data_type
    if array.dtype == wanted.numpy or array.dtype.name == wanted:
        return array
    is_python = not isinstance(value, np.ndarray | np.generic)
    if wanted.is_float and (array.dtype.name == DataType.FLOAT64 or (is_python and array.dtype.kind in "iu")):
        return array
    is_integer = array.dtype.kind in "iu" or (is_python and not array.size)
    # Quantized data of another type has another zero point or scale. Only Python's numbers have no type of their own.
    if wanted.is_integer and is_integer and (not info.quantization or _is_plain_numbers(value)):
        low, high = wanted.integer_range
        if array.size and not low <= int(array.min()) <= int(array.max()) <= high:
            raise InvalidArgumentError(
                f"the {role} {name!r} has values that {wanted} cannot hold, from {array.min()} to {array.max()}; "
                f"keep them within {low} to {high}"
            )
        return array
    remedy = f"use `.astype('{wanted}')`"
    if info.quantization and array.dtype.kind == "f":
        remedy = "quantize it first"
    elif info.quantization:
        remedy = f"quantize the real values with its scale and zero point, or if they are so already, {remedy}"
    raise InvalidArgumentError(f"the {role} {name!r} must be {info}, but has the type {array.dtype}; {remedy}")


def _is_plain_numbers(value: Any) -> bool:
    return all(map(_is_plain_numbers, value)) if isinstance(value, list | tuple) else isinstance(value, int | range)


def bound_sizes(
    expected: Mapping[str, TensorInfo], shapes: Mapping[str, tuple[int, ...]], of_state: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Find the size that each named dimension has in `shapes`. Raise if they do not fit the inputs' types.

    `of_state` has the sizes that variables give.
    """
    sizes: dict[str, int] = {}
    seen_in: dict[str, str] = {}
    distinct = {(info.shape, shapes[name]): name for name, info in reversed(list(expected.items()))}
    for (wanted, shape), name in reversed(distinct.items()):
        for dim, size in zip(wanted, shape, strict=False):
            if not isinstance(dim, int) and dim.name and dim.name not in sizes:
                sizes[dim.name], seen_in[dim.name] = size, repr(name)
    sizes = {**(of_state or {}), **sizes}
    for (wanted, shape), name in reversed(distinct.items()):
        if dims.shapes_differ(tuple(dims.substitute(dim, sizes) for dim in wanted), shape):
            message = f"the input {name!r} must be {expected[name]}, but has the shape {dims.format_shape(shape)}"
            if not dims.shapes_differ(wanted, shape):
                named = sorted(set().union(*map(dims.names_in, wanted)) & sizes.keys())
                told = (f"{each} is {sizes[each]} in {seen_in.get(each, 'the state')}" for each in named)
                message += ", while " + " and ".join(told)
            raise InvalidArgumentError(message)
    return sizes


def cannot_take(shapes: Mapping[str, tuple[int, ...]], cause: Exception) -> InvalidArgumentError:
    """Make the error for input shapes that fit the inputs, but not some layer."""
    listed = ", ".join(f"{name!r} {dims.format_shape(shape)}" for name, shape in shapes.items())
    return InvalidArgumentError(f"the network cannot take the shapes {listed}: {cause}")


def checked_state(expected: Mapping[str, TensorInfo | None], given: Mapping[str, Any]) -> dict[str, Array]:
    """Return copies of some variables' new values, in their own types. None stands for a type that nothing declares."""
    require(isinstance(given, Mapping), f"`set_state` takes a dict of arrays by variable, not {type(given).__name__}")
    values = {}
    for name, value in given.items():
        if name not in expected:
            raise not_found("variable", name, expected)
        if (info := expected[name]) is None:
            values[name] = np.array(value)
            continue
        array = _as_array(name, info, value, "variable")
        shown = dims.format_shape(array.shape)
        require(not dims.shapes_differ(info.shape, array.shape), f"the variable {name!r} must be {info}, not {shown}")
        values[name] = np.array(array, info.data_type.numpy)
    return values


def check_out(out: Mapping[str, Array], outputs: Mapping[str, TensorInfo]) -> None:
    """Raise unless each array of `out` can take its output. Shapes that depend on data are checked as far as known."""
    require(isinstance(out, Mapping), "`out` is a dict of arrays by output name")
    for name, target in out.items():
        require(name in outputs, f"`out` has {name!r}, but the outputs are {list(outputs)}")
        wanted = outputs[name]
        fits = isinstance(target, np.ndarray) and target.dtype == wanted.data_type.numpy and target.flags.writeable
        if not fits or dims.shapes_differ(wanted.shape, target.shape):
            shown = TensorInfo(wanted.shape, wanted.data_type)
            raise InvalidArgumentError(f"`out[{name!r}]` must be a writeable array of {shown}")


def delivered(results: Mapping[str, Array], out: Mapping[str, Array]) -> dict[str, Array]:
    """Return the arrays of `out` filled with `results`, and fresh copies of the rest. A bad `out` is left untouched."""
    check_out(out, {name: TensorInfo(result.shape, result.dtype) for name, result in results.items()})
    for name, target in out.items():
        np.copyto(target, results[name])
    return {name: out[name] if name in out else result.copy() for name, result in results.items()}
