"""Options whose values have a syntax of their own."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from netwright.core import InvalidArgumentError, require


def output_path(positional: Path | None, option: Path | None) -> Path:
    require(not (positional and option), f"the output is given twice, as {positional} and {option}; give it once")
    if (path := positional or option) is None:
        raise InvalidArgumentError("name the file to write, after the model or with -o")
    return path


def backend_list(values: Iterable[str]) -> list[str]:
    return [name.strip() for value in values for name in value.split(",") if name.strip()]


def input_source(text: str, inputs: Collection[str]) -> tuple[str | None, Path]:
    """FILE or NAME=FILE. Both may hold "=", so the likeliest reading whose file exists wins."""
    splits = [(text[:at], text[at + 1 :]) for at, char in enumerate(text) if char == "="]
    readings: list[tuple[str | None, str]] = [
        *(split for split in reversed(splits) if split[0] in inputs),
        (None, text),
        *splits,
    ]
    name, file = next((reading for reading in readings if os.path.lexists(reading[1])), readings[0])
    return name, Path(file)


def dimension_sizes(values: Iterable[str]) -> dict[str, int]:
    sizes = {}
    for text in values:
        name, _, size = text.rpartition("=")
        require(name and size.strip().isdecimal(), f"--dim takes NAME=SIZE, as in batch=4, not {text!r}")
        sizes[name] = int(size)
    return sizes


def input_shapes(values: Iterable[str], inputs: Collection[str]) -> dict[str, tuple[int, ...]]:
    """NAME=1,3,224,224; a model's only input needs no name."""
    shapes = {}
    for text in values:
        name, named, listed = text.rpartition("=")
        sizes = listed.strip("[]() ,").replace("x", ",").split(",") if listed else []
        require(
            (named or len(inputs) == 1) and all(size.strip().isdecimal() for size in sizes),
            f"--shape takes NAME=SIZES, as in image=1,3,224,224, not {text!r}",
        )
        shapes[name if named else next(iter(inputs))] = tuple(map(int, sizes))
    return shapes
