"""Keeps the reader and the writer of each file format, by its suffix."""

import functools
import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from netwright.core import (
    FileError,
    INetwork,
    InvalidArgumentError,
    IStrategy,
    NetwrightError,
    OutputSlot,
    UnsupportedError,
    require,
)
from netwright.core.errors import not_found
from netwright.core.files import ModelFile, writing
from netwright.core.importing import load_installed_plugins
from netwright.formats.common.conversion import Refusal
from netwright.formats.common.errors import SYMPTOMS
from netwright.formats.common.memory import temporary_path
from netwright.layers.control.stand_in import Rereader, StandInDescriptor, rereaders

_Function = Callable[..., Any] | str
"""A function or class, or its location as "module:name"."""

_readers: dict[str, _Function] = {}
_writers: dict[str, _Function] = {}


def register_format(
    suffix: str,
    *,
    reader: Callable[..., INetwork] | str | None = None,
    writer: Callable[..., IStrategy] | str | None = None,
    rereader: Rereader | str | None = None,
) -> None:
    """Make `load`, `save` and the command line use a reader, a writer or both for a kind of file.

    Each may be given as "module:name", which is imported when it is first needed. Each takes the place of an earlier
    one for that suffix.

    Args:
        suffix: How the files' names end, such as ".acme".
        reader: `reader(path)` returns the file's network. It also gets `shapes` and `signature` if it has
            parameters of those names.
        writer: `writer(path, **options)` makes the strategy that saves a network, so it is usually a subclass of
            `IStrategy`.
        rereader: `rereader(descriptor, inputs)` is asked for the layers of a StandIn whose `source_format` is
            `suffix`, when an edit may have supplied what it lacked. It adds them and returns their outputs, or None.
    """
    usage = 'register_format(".acme", reader=read_acme, writer=AcmeWriter)'
    is_suffix = isinstance(suffix, str) and re.fullmatch(r"\.[\w-]+", suffix)
    require(is_suffix, f"a format's suffix is a dot and one word, as in {usage}, not {suffix!r:.80}")
    require(reader is not None or writer is not None, f"a format needs a reader, a writer or both, as in {usage}")
    for role, given in (("reader", reader), ("writer", writer), ("rereader", rereader)):
        is_usable = re.fullmatch(r"[\w.]+:[\w.]+", given) if isinstance(given, str) else callable(given)
        require(given is None or is_usable, f'`{role}` takes a function, a class or "module:name", not {given!r:.80}')
    if reader is not None:
        _readers[suffix.lower()] = reader
    if writer is not None:
        _writers[suffix.lower()] = writer
    if rereader is not None:
        rereaders[suffix.lower()] = functools.partial(_reread, rereader)


def suffix_of(format: str) -> str:
    """Return the suffix that a `format` argument stands for."""
    require(isinstance(format, str), f'`format` takes a suffix, such as "onnx", not {format!r:.80}')
    return f".{format.lower().removeprefix('.')}"


def has_reader(suffix: str) -> bool:
    """Tell whether a format with that suffix can be read."""
    return _is_in(_readers, suffix)


def reader_for(path: ModelFile, suffix: str, **options: Any) -> Callable[[], INetwork]:
    """Return a function that reads `path` in that format, with those of the `options` that its reader takes."""
    reader = _imported(_by_suffix(path, suffix, _readers, "reads"), path)
    known = inspect.signature(reader).parameters
    read = _bound(reader, "reader(path)", path, {name: value for name, value in options.items() if name in known})
    if isinstance(path, Path) or _takes_memory(reader):
        return functools.partial(read, path)

    def read_copy() -> Any:
        with temporary_path(path, suffix) as copy:
            with writing(path):
                copy.write_bytes(path.read_bytes())
            return read(copy)

    return read_copy


def writer_for(path: Path, **options: Any) -> IStrategy:
    """Make the strategy that writes a network to `path`, by its suffix."""
    return _made(_writer_of(path, path.suffix.lower()), path, path.suffix.lower(), options)


def write_file(network: INetwork, path: ModelFile, suffix: str, options: Mapping[str, Any]) -> None:
    """Write a network in that format."""
    make = _writer_of(path, suffix)
    if isinstance(path, Path) or _takes_memory(make):
        network.execute_strategy(_made(make, path, suffix, options))
        return
    with temporary_path(path, suffix) as copy, writing(path):
        network.execute_strategy(_made(make, copy, suffix, options))
        if (made := sorted(copy.parent.iterdir())) != [copy] or not copy.is_file():
            cause = (
                f"the writer of {suffix} makes {[each.name for each in made]}, and a file object takes just one file"
            )
            raise UnsupportedError(f"{path}: {cause}; save to a path")
        path.write_bytes(copy.read_bytes())


def _takes_memory(function: Callable[..., Any]) -> bool:
    """Tell whether a reader or a writer is one of ours. All others are promised a real `Path`."""
    return getattr(function, "__module__", "").startswith("netwright.")


def _writer_of(path: ModelFile, suffix: str) -> Any:
    return _imported(_by_suffix(path, suffix, _writers, "writes"), path)


def _made(make: Callable[..., Any], path: ModelFile, suffix: str, options: Mapping[str, Any]) -> IStrategy:
    """Make a writer's strategy. An option that the format lacks is an error."""
    parameters = inspect.signature(make).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    known = list(parameters)[1:]
    if not takes_any and (unknown := [name for name in options if name not in known]):
        raise not_found(f"option of {suffix} files named", unknown[0], known)
    writer: IStrategy = _bound(make, "writer(path, **options)", path, options)(path)
    require(isinstance(writer, IStrategy), f"{path}: its format's writer must make an IStrategy, not {writer!r:.80}")
    return writer


def _is_in(table: Mapping[str, _Function], suffix: str) -> bool:
    if suffix and suffix not in table:
        load_installed_plugins()
    return suffix in table


def _by_suffix(path: ModelFile, suffix: str, table: Mapping[str, _Function], verb: str) -> _Function:
    if isinstance(path, Path) and path.is_dir():
        raise FileError(f"{path}: cannot be {'read' if table is _readers else 'written'}: it is a folder; name a file")
    if not _is_in(table, suffix):
        cause = "the suffix picks the format" if suffix == path.suffix.lower() else f"the format {suffix} is not known"
        remedy = 'use one of these as the suffix or as in `format="onnx"`, or a plug-in that registers the format'
        raise FileError(f"{path}: {cause}, and Netwright {verb} {', '.join(table)}; {remedy}")
    return table[suffix]


def _imported(function: _Function, subject: object) -> Any:
    try:
        found = pkgutil.resolve_name(function) if isinstance(function, str) else function
    except (ImportError, AttributeError, ValueError) as error:
        cause = f"its format needs {function}, which cannot be imported ({error})"
        raise FileError(f"{subject}: {cause}; install what is missing, or correct the name") from error
    require(callable(found), f"{subject}: its format needs a function or a class, but {function} is {found!r:.80}")
    return found


def _bound(function: Callable[..., Any], usage: str, path: ModelFile, options: Mapping[str, Any]) -> Callable[..., Any]:
    """Bind the options. The arguments are checked first, so that a wrong signature is not blamed on the file."""
    try:
        inspect.signature(function).bind(path, **options)
    except TypeError as error:
        raise InvalidArgumentError(f"{path}: {function!r:.80} cannot be called as {usage}: {error}") from None
    return functools.partial(function, **options)


def _reread(rereader: _Function, stand_in: StandInDescriptor, inputs: Sequence[OutputSlot | None]) -> Any:
    """Call a rereader. A `Refusal` leaves the StandIn as it is, and inputs that make no sense are an error."""
    try:
        return _imported(rereader, stand_in.operator)(stand_in, inputs)
    except Refusal:
        return None
    except NetwrightError:
        raise
    except (*SYMPTOMS, AttributeError) as error:
        raise InvalidArgumentError(f"{stand_in.operator} does not take these inputs: {error}") from error
