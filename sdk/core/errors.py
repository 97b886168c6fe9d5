"""The errors and warnings that Netwright raises, and helpers that word them."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

import attrs

if TYPE_CHECKING:
    from netwright.core.graph.network import INetwork


class NetwrightError(Exception):
    """The root of every error that Netwright raises."""


class InvalidArgumentError(NetwrightError, ValueError):
    """A parameter, an input array or an edit cannot be used."""


class NoValueError(InvalidArgumentError, TypeError):
    """Python needs the value of a tensor or a size, which has none until the network runs."""


class MemoryImportError(InvalidArgumentError):
    """A device was told to use an array in place, and cannot."""


class NotFoundError(NetwrightError, LookupError):
    """Nothing has the name that was asked for."""


class FileError(NetwrightError):
    """A file cannot be read or written."""


class UnsupportedError(NetwrightError):
    """The network is valid, but a backend or a format cannot express part of it."""


class BackendUnavailableError(NetwrightError):
    """A backend cannot start on this machine."""


class ExecutionError(NetwrightError):
    """A layer failed while running."""


class RoundingWarning(UserWarning):
    """A file keeps a network's meaning, but its runtime may round some integers to a neighbour."""


@attrs.frozen
class Fault:
    """One thing that is wrong with one layer."""

    layer: str
    """The layer's path."""
    layer_type: str
    origin: str
    """The line of user code, or the node of a file, that made the layer."""
    cause: str

    def __str__(self) -> str:
        return f"{self.layer_type} {self.layer!r} ({self.origin}): {self.cause}"


class ValidationError(NetwrightError):
    """A network or a new layer is invalid; `faults` lists every reason."""

    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = tuple(faults)
        """Each thing that is wrong."""
        super().__init__(self.faults)

    def __str__(self) -> str:
        if len(self.faults) == 1:
            return str(self.faults[0])
        return bulleted(f"the network has {len(self.faults)} faults:", self.faults)


class VerificationError(NetwrightError):
    """A rule changed a result.

    `rule` is its name, and `layers` the paths of those that it replaced. On `inputs`, the small network `reproducer`
    gives other values once the rule is applied to it.
    """

    def __init__(
        self, message: str, rule: str, layers: Iterable[str], reproducer: "INetwork", inputs: Mapping[str, Any]
    ) -> None:
        self.rule, self.layers, self.reproducer, self.inputs = rule, tuple(layers), reproducer, dict(inputs)
        super().__init__(message, rule, self.layers, reproducer, self.inputs)

    def __str__(self) -> str:
        return str(self.args[0])


def require(condition: object, cause: str) -> None:
    """Raise an `InvalidArgumentError` unless a condition holds. In `infer`, the layer's name and origin are added.

    Args:
        condition: What must be true.
        cause: What is wrong otherwise, and how to mend it.
    """
    if not condition:
        raise InvalidArgumentError(cause)


def bulleted(heading: str, items: Iterable[object]) -> str:
    """Format a heading with one item on each line below it."""
    return "\n  - ".join([heading, *map(str, items)])


def not_found(kind: str, name: object, known: Iterable[str]) -> NotFoundError:
    """Make the error for an unknown name. It offers the names there are, or the nearest of many."""
    names = list(known)
    if len(names) <= 8:
        hint = f"choose from {', '.join(map(repr, names))}" if names else "there are none"
    else:
        nearest = get_close_matches(str(name), names, cutoff=0) or names[:3]
        hint = f"the nearest names are {', '.join(map(repr, nearest))}"
    return NotFoundError(f"there is no {kind} {name!r}; {hint}")


class _NoSuchAttribute(NotFoundError, AttributeError):
    """`hasattr` and `import` expect an AttributeError."""


def no_attribute(owner: str, name: str, known: Iterable[str], remedy: str | None = None) -> NotFoundError:
    """Make the error for an unknown attribute. Without a `remedy`, it offers the names that are like it."""
    if not remedy and (nearest := get_close_matches(name, [each for each in known if not each.startswith("_")])):
        remedy = f"did you mean {' or '.join(f'`{each}`' for each in nearest)}?"
    return _NoSuchAttribute(f"{owner} has no attribute {name!r}" + (f"; {remedy}" if remedy else ""))
