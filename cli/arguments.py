"""Parses the options whose values have a syntax of their own."""

import math
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

import attrs

from netwright.core import InvalidArgumentError, Limits, Shape, dims, require
from netwright.core.errors import not_found

_SIZE_NAME = re.compile(r"[^\W\d][\w.]*")


def output_path(positional: Path | None, option: Path | None) -> Path:
    """Return the file to write, which is given either as an argument or with -o."""
    require(not (positional and option), f"the output is given twice, as {positional} and {option}; give it once")
    if (path := positional or option) is None:
        raise InvalidArgumentError("name the file to write, after the model or with -o")
    return path


def backend_list(values: list[str] | None) -> list[str] | None:
    """Join repeated and comma-separated names of backends into one list. None means that none was given."""
    return [name.strip() for value in values for name in value.split(",") if name.strip()] if values else None


def input_source(text: str, inputs: Collection[str]) -> tuple[str | None, Path]:
    """Split FILE or NAME=FILE into a name, or None, and a path.

    Both may hold "=", so the likeliest reading whose file exists wins.
    """
    splits = [(text[:at], text[at + 1 :]) for at, char in enumerate(text) if char == "="]
    readings: list[tuple[str | None, str]] = [
        *(split for split in reversed(splits) if split[0] in inputs),
        (None, text),
        *splits,
    ]
    name, file = next((reading for reading in readings if os.path.lexists(reading[1])), readings[0])
    return name, Path(file)


def output_target(text: str, outputs: Collection[str]) -> tuple[list[str], Path]:
    """Split FILE, for all the outputs, or NAME=FILE, for one, into names and a path.

    The longest name that fits wins.
    """
    name = max((name for name in outputs if text.startswith(f"{name}=")), key=len, default=None)
    return (list(outputs), Path(text)) if name is None else ([name], Path(text[len(name) + 1 :]))


def per_channel(flag: str, text: str | None) -> tuple[float, ...]:
    """Parse one number, or one for each channel, as in 124,116,104."""
    try:
        values = () if text is None else tuple(map(float, text.strip("[]() ").split(",")))
    except ValueError:
        values = (math.nan,)
    require(
        all(map(math.isfinite, values)), f"{flag} takes a number or one per channel, as in 124,116,104, not {text!r}"
    )
    return values


def dimension_sizes(values: Iterable[str]) -> dict[str, int]:
    """Parse each NAME=SIZE of --dim."""
    sizes = {}
    for text in values:
        name, _, size = text.rpartition("=")
        require(name and size.strip().isdecimal(), f"--dim takes NAME=SIZE, as in batch=4, not {text!r}")
        sizes[name] = int(size)
    return sizes


def limits(values: Iterable[str]) -> Limits:
    """Parse each NAME=N of --limit."""
    stated = {}
    for text in values:
        name, _, number = text.partition("=")
        if name not in attrs.fields_dict(Limits):
            raise not_found("limit named", name, attrs.fields_dict(Limits))
        require(number.isdecimal(), f"it takes NAME=N, as in layers=1000000, not {text!r}")
        stated[name] = int(number)
    return Limits(**stated)


def input_shapes(values: Iterable[str], inputs: Collection[str]) -> dict[str, Shape]:
    """Parse each NAME=batch,3,224,224 of --shape. A model's only input needs no name."""
    shapes = {}
    for text in values:
        name, named, listed = text.rpartition("=")
        parts = [part.strip() for part in listed.strip("[]() ,").split(",")] if listed else []
        sizes = [size.strip() for part in parts for size in (part.split("x") if part[:1].isdecimal() else [part])]
        require(
            (named or len(inputs) == 1) and all(size.isdecimal() or _SIZE_NAME.fullmatch(size) for size in sizes),
            f"--shape takes NAME=SIZES, each a number or a name, as in image=batch,3,224,224, not {text!r}",
        )
        shape = tuple(int(size) if size.isdecimal() else dims.as_dim(size) for size in sizes)
        shapes[name if named else next(iter(inputs))] = shape
    return shapes


def named_shapes(values: Iterable[str]) -> dict[str, Shape]:
    """Parse the shapes that name their input, and so can be understood before the model is read."""
    return input_shapes([text for text in values if "=" in text], ())
