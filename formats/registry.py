"""Keeps the reader and the writer of each file format, by its suffix."""

import functools
import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from netwright.core import FileError, INetwork, InvalidArgumentError, IStrategy, NetwrightError, OutputSlot, require
from netwright.core.errors import not_found
from netwright.core.importing import load_installed_plugins
from netwright.formats.common.conversion import Refusal
from netwright.formats.common.errors import SYMPTOMS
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


def reader_for(path: Path, **options: Any) -> Callable[[], INetwork]:
    """Return a function that reads `path`, with those of the `options` that its format's reader takes."""
    reader = _imported(_by_suffix(path, _readers, "reads"), path)
    known = inspect.signature(reader).parameters
    return _bound(reader, "reader(path)", path, {name: value for name, value in options.items() if name in known})


def writer_for(path: Path, **options: Any) -> IStrategy:
    """Make the strategy that writes a network to `path`. An option that the format lacks is an error."""
    make = _imported(_by_suffix(path, _writers, "writes"), path)
    parameters = inspect.signature(make).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    known = list(parameters)[1:]
    if not takes_any and (unknown := [name for name in options if name not in known]):
        raise not_found(f"option of {path.suffix.lower()} files named", unknown[0], known)
    writer: IStrategy = _bound(make, "writer(path, **options)", path, options)()
    require(isinstance(writer, IStrategy), f"{path}: its format's writer must make an IStrategy, not {writer!r:.80}")
    return writer


def _by_suffix(path: Path, table: Mapping[str, _Function], verb: str) -> _Function:
    if path.is_dir():
        raise FileError(f"{path}: cannot be {'read' if table is _readers else 'written'}: it is a folder; name a file")
    if (suffix := path.suffix.lower()) not in table:
        load_installed_plugins()
    if suffix not in table:
        remedy = "use one of these, or a plug-in that registers the format"
        raise FileError(f"{path}: the suffix picks the format, and Netwright {verb} {', '.join(table)}; {remedy}")
    return table[suffix]


def _imported(function: _Function, subject: object) -> Any:
    try:
        found = pkgutil.resolve_name(function) if isinstance(function, str) else function
    except (ImportError, AttributeError, ValueError) as error:
        cause = f"its format needs {function}, which cannot be imported ({error})"
        raise FileError(f"{subject}: {cause}; install what is missing, or correct the name") from error
    require(callable(found), f"{subject}: its format needs a function or a class, but {function} is {found!r:.80}")
    return found


def _bound(function: Callable[..., Any], usage: str, path: Path, options: Mapping[str, Any]) -> Callable[[], Any]:
    """Bind the arguments first, so that a wrong signature is not taken for a fault of the file."""
    try:
        inspect.signature(function).bind(path, **options)
    except TypeError as error:
        raise InvalidArgumentError(f"{path}: {function!r:.80} cannot be called as {usage}: {error}") from None
    return functools.partial(function, path, **options)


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
