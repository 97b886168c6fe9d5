"""Runs a format's reader within the limits, so that every way of failing names the file and the cause."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from netwright.core import FileError, INetwork, InvalidArgumentError, NetwrightError, NotFoundError, UnsupportedError
from netwright.core.errors import not_found, require
from netwright.core.files import ModelFile, reading
from netwright.core.limits import Limits, OverLimit, enforcing
from netwright.formats.common.input_shapes import Shapes, impose_shapes
from netwright.formats.identification import diagnose, format_of
from netwright.formats.registry import has_reader, reader_for, suffix_of


def read_file(
    path: ModelFile, format: str | None, shapes: Shapes, signature: str | None, limits: Limits | None
) -> INetwork:
    """Read the network in a file. What its reader leaves undone of `shapes` and `signature` is done afterwards."""
    suffix = _own_suffix(path, limits) if format is None else suffix_of(format)
    network = _read_within(path, suffix, reader_for(path, suffix, shapes=shapes, signature=signature), limits)
    try:
        if signature is not None:
            network = _picked(network, signature)
        impose_shapes(network, shapes)
    except NetwrightError as error:
        kind = NotFoundError if isinstance(error, NotFoundError) else InvalidArgumentError
        raise kind(f"{path}: {error}") from error
    return network


def _own_suffix(path: ModelFile, limits: Limits | None) -> str:
    """Tell the format by the file's name, or else by its content. The name of a file object may well be arbitrary."""
    suffix = path.suffix.lower()
    if (suffix or path.is_dir()) if isinstance(path, Path) else has_reader(suffix):
        return suffix
    _check_readable(path)
    try:
        with reading(path), enforcing(limits):
            return format_of(path)
    except (OverLimit, RecursionError, MemoryError) as error:
        raise _refusal(path, error) from error


def _picked(network: INetwork, signature: str) -> INetwork:
    """Take the network of one signature, without the others."""
    others, network.other_signatures = network.other_signatures, {}
    networks = network, *others.values()
    by_key = {key: each for each in networks for key in each.metadata.get("tflite.signatures", ())} | others
    if signature not in by_key:
        raise not_found("signature", signature, by_key)
    by_key[signature].metadata = network.metadata | by_key[signature].metadata
    return by_key[signature]


def _check_readable(path: ModelFile) -> None:
    if not isinstance(path, Path):
        return
    with reading(path):
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            raise FileError(f"{path}: cannot be read: it is not a regular file; copy its content to one")
        path.open("rb").close()


def _read_within(path: ModelFile, suffix: str, reader: Callable[[], INetwork], limits: Limits | None) -> INetwork:
    _check_readable(path)
    try:
        with enforcing(limits), np.errstate(all="ignore"):
            network = reader()
    except Exception as error:
        refusal = _refusal(path, error)
        with suppress(OSError, ValueError, OverLimit), enforcing(limits):
            if diagnosis := diagnose(path, suffix):
                refusal = FileError(f"{path}: {diagnosis}")
        if refusal is error:
            raise
        raise refusal from error
    require(isinstance(network, INetwork), f"{path}: its format's reader must return an INetwork, not {network!r:.80}")
    return network


def _refusal(path: ModelFile, error: Exception) -> NetwrightError:
    """Turn any exception from a reader into an error that names the file."""
    match error:
        case FileError() | UnsupportedError():
            return error if str(path) in str(error) else type(error)(f"{path}: {error}")
        case OverLimit():
            return FileError(": ".join(filter(None, [str(path), error.part, str(error)])))
        case RecursionError():
            return FileError(f"{path}: it is nested more deeply than Python's recursion limit allows; flatten it")
        case MemoryError():
            return FileError(f"{path}: memory ran out while reading it; free some, or check that it is not damaged")
    return FileError(f"{path}: cannot be read ({error!r:.200}), so it may be damaged; download or save it again")
