"""Limits what a file may ask of a reader. The checks here do nothing unless a file is being loaded."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import attrs

from netwright.core.errors import require


@attrs.frozen(kw_only=True)
class Limits:
    """The most that `load` accepts from a file. Nothing limits the size of the weights that the file stores."""

    rank: int = 32
    """The axes of one tensor."""
    nesting: int = 32
    """The depth of bodies and function calls inside one another."""
    layers: int = 500_000
    """The layers of the network and its bodies, with constants, and with a function's counted at each call."""
    tensor_bytes: int = 2**40
    """The size of one tensor, whether stored or computed. A size that varies or is 0 counts as 1."""
    expanded_bytes: int = 2**30
    """All the data that loading makes and the file does not store, such as the dense form of a sparse tensor."""

    def __attrs_post_init__(self) -> None:
        for name, value in attrs.asdict(self).items():
            require(type(value) is int and value >= 0, f"the limit {name!r} is an integer, 0 or more, not {value!r}")


class OverLimit(Exception):
    """A file asks for too much. It is no `NetwrightError`, so that no reader works round it; `load` reports it."""

    part = ""
    """The innermost part of the file that was being read."""


@attrs.define
class _Usage:
    limits: Limits
    layers: int = 0
    calls: int = 0
    depth: int = 0
    expanded_bytes: int = 0

    def check(self, limit: str, amount: int, claim: str) -> None:
        if amount > (most := getattr(self.limits, limit)):
            raise OverLimit(
                f"{claim.format(f'{amount:,}' if amount < 2**128 else 'countless')}, over the limit of {most:,}; if "
                f"you trust the file, raise it with nw.load(path, limits=nw.Limits({limit}=N)), or with "
                f"`netwright --limit {limit}=N COMMAND`"
            )


_usage: ContextVar[_Usage | None] = ContextVar("usage", default=None)
_default: ContextVar[Limits | None] = ContextVar("limits", default=None)


@contextmanager
def by_default(limits: Limits) -> Iterator[None]:
    """Set the limits of each `load` inside the block that states none."""
    token = _default.set(limits)
    try:
        yield
    finally:
        _default.reset(token)


@contextmanager
def enforcing(limits: Limits | None) -> Iterator[None]:
    """Count what is read inside the block against `limits`, from zero."""
    token = _usage.set(_Usage(limits or _default.get() or Limits()))
    try:
        yield
    finally:
        _usage.reset(token)


@contextmanager
def counted_apart() -> Iterator[None]:
    """Forget what is counted inside the block: one of several readings of a part of a file, of which one is kept."""
    usage = _usage.get()
    token = _usage.set(usage and attrs.evolve(usage))
    try:
        yield
    finally:
        _usage.reset(token)


@contextmanager
def nested() -> Iterator[None]:
    """Count the block as a body or a call, one level deeper. Even those without layers can multiply."""
    usage = _usage.get() or _Usage(Limits())
    usage.calls += 1
    check_count(usage.calls, "bodies and calls")
    check_nesting(usage.depth + 1)
    usage.depth += 1
    try:
        yield
    finally:
        usage.depth -= 1


def check_nesting(depth: int) -> None:
    """Refuse bodies and calls that are nested too deeply."""
    if usage := _usage.get():
        usage.check("nesting", depth, "bodies and calls are nested {} deep")


def check_count(count: int, things: str = "layers") -> None:
    """Refuse, before they are made, more of something than there may be layers."""
    if usage := _usage.get():
        usage.check("layers", count, f"it has {{}} {things}")


def check_rank(rank: int) -> None:
    """Refuse a tensor with too many axes."""
    if usage := _usage.get():
        usage.check("rank", rank, "a tensor has {} axes")


def check_tensor(shape: Iterable[object], itemsize: int) -> None:
    """Refuse a shape with too many axes or bytes."""
    if usage := _usage.get():
        sizes = [size if isinstance(size, int) and size > 0 else 1 for size in shape]
        check_rank(len(sizes))
        usage.check("tensor_bytes", math.prod(sizes) * itemsize, "a tensor's shape declares {} bytes")


def count_layer() -> None:
    """Count one more layer, and refuse it if there are too many."""
    if usage := _usage.get():
        usage.layers += 1
        usage.check("layers", usage.layers, "it has at least {} layers")


def reserve(size: int, purpose: str) -> None:
    """Account for bytes that the file does not store, before they are allocated."""
    if usage := _usage.get():
        usage.expanded_bytes += max(size, 0)
        usage.check("expanded_bytes", usage.expanded_bytes, f"with {purpose}, it expands to {{}} bytes")
