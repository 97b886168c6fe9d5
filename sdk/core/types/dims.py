"""Arithmetic on dimensions. A dimension is an int, an expression over names, or `UNKNOWN` until the network runs.

An expression is an integer polynomial over names and calls (`//`, min, max, broadcast), kept in a
normal form so that equal sizes usually compare equal: `(h - 1) // 2 + 1 == (h + 1) // 2`.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, SupportsIndex, TypeAlias, cast

import numpy as np

from netwright.core.errors import InvalidArgumentError, NoValueError, require

__all__ = [
    "broadcast",
    "ceil_divide",
    "differ",
    "maximum",
    "minimum",
    "names_in",
    "product",
    "same_shape",
    "shapes_differ",
    "substitute",
]

# Longer expressions become UNKNOWN, which bounds their growth. Plans infer those from real sizes.
_LONGEST_EXPRESSION = 400
_MOST_REMEMBERED = 1024  # layer after layer does the same arithmetic
_assumed: ContextVar[list[Dim] | None] = ContextVar("assumed", default=None)


class _Atom(NamedTuple):
    """A factor that the polynomial cannot look into: a name, or a call on other dimensions."""

    text: str
    operation: str
    """"name", or a key of `_CALLS`."""
    operands: tuple[Any, ...]


_Terms: TypeAlias = dict[tuple[_Atom, ...], int]


class SymbolicDim:
    """A dimension that is not a plain int. It supports `+ - * // %`, and one that is a name equals its string.

    Example:
        >>> height = nw.TensorInfo(("height",)).shape[0]
        >>> (height - 1) // 2 + 1
        (height + 1)//2
    """

    __slots__ = ("_terms", "_text", "name")

    def __init__(self, terms: _Terms, text: str) -> None:
        self._terms, self._text = terms, text
        atom = _sole_atom(terms)
        self.name: str | None = atom.operands[0] if atom and atom.operation == "name" else None
        """The name, if that is all it is, or else None."""

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other) if _is_dim(other) else self._refuse_with(other)

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other) if _is_dim(other) else self._refuse_with(other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other if _is_dim(other) else self._refuse_with(other)

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other) if _is_dim(other) else NotImplemented

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other if _is_dim(other) else NotImplemented

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __eq__(self, other: object) -> bool:
        if isinstance(other, SymbolicDim):
            return self._text == other._text
        return self is UNKNOWN if other is None else isinstance(other, str) and other == self.name

    def __hash__(self) -> int:
        return hash(None if self is UNKNOWN else self.name or self._text)

    def __repr__(self) -> str:
        return self._text

    def __reduce__(self) -> tuple[Any, ...]:
        return from_tree, (to_tree(self),)

    def _refuse(self) -> NoReturn:
        raise NoValueError(
            f"the size {self} has no value until the network runs, and has only `+ - * // %` with integers; give NumPy "
            "a slot `x` to build on, as in `np.arange(size, like=x)`, `np.full(shape, 0.0, like=x)`, "
            "`np.array(size, like=x) ** 0.5` or `x.network.add_constant(table)[:size]`"
        )

    def _refuse_with(self, other: object) -> Dim:
        """Refuse arithmetic with a number, and leave any other operand, such as a slot, to answer for itself."""
        return self._refuse() if isinstance(other, float) or _is_dim(other) else cast("Dim", NotImplemented)

    if not TYPE_CHECKING:  # so that a type checker refuses these uses too
        __index__ = __float__ = sqrt = _refuse  # `np.sqrt` of an object calls its method
        __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_with


Dim: TypeAlias = int | SymbolicDim
"""The size of one axis: an int or a `SymbolicDim`."""
DimLike: TypeAlias = SupportsIndex | SymbolicDim | str | None
"""What can be given for a `Dim`: also a string for a name, or None for `UNKNOWN`."""
Shape: TypeAlias = tuple[Dim, ...]
"""A tuple with a `Dim` for each axis."""


def as_dim(value: DimLike) -> Dim:
    """Convert what a user gives to a dimension. A string is a name, and None is `UNKNOWN`."""
    if isinstance(value, SymbolicDim):
        return value
    if value is None:
        return UNKNOWN
    if isinstance(value, str):
        require(value, "a dimension's name is empty; use None for a size without a name")
        return _from_atom(_Atom(value if value.isidentifier() else repr(value), "name", (value,)))
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidArgumentError(f"a dimension is an integer, a name or None, not {value!r}") from None


def product(dims: Iterable[Dim]) -> Dim:
    """Multiply `dims`, which gives the number of elements of a shape."""
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def total(dims: Iterable[Dim]) -> Dim:
    """Add up `dims`. Unlike a size, the sum may be an expression of any length."""
    terms: Counter[tuple[_Atom, ...]] = Counter()
    for dim in dims:
        if dim is UNKNOWN:
            return UNKNOWN
        terms.update(_terms_of(dim))
    return _from_terms(terms, any_length=True)


def largest(dims: Iterable[Dim]) -> Dim:
    """The largest of `dims`, or the `max` of those that may be, in an expression of any length. For none it is 0."""
    leaders: list[Dim] = []
    for dim in dict.fromkeys(dims):
        if dim is UNKNOWN:
            return UNKNOWN
        if not any(_is_at_least(each, dim) for each in leaders):
            leaders = [*(each for each in leaders if not _is_at_least(dim, each)), dim]
    if len(leaders) < 2:
        return leaders[0] if leaders else 0
    ordered = tuple(sorted(leaders, key=str))
    return _from_terms({(_Atom(f"max({', '.join(map(str, ordered))})", "max", ordered),): 1}, any_length=True)


def ceil_divide(dim: Dim, divisor: Dim) -> Dim:
    """Divide `dim` by a positive `divisor`, rounding up."""
    return (dim + (divisor - 1)) // divisor


def minimum(a: Dim, b: Dim) -> Dim:
    """The smaller of `a` and `b`, as an expression if that is not certain."""
    if is_nonnegative(b - a):
        return a
    return b if is_nonnegative(a - b) else _associative_call("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    """The larger of `a` and `b`, as an expression if that is not certain."""
    if is_nonnegative(a - b):
        return a
    return b if is_nonnegative(b - a) else _associative_call("max", a, b)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that NumPy's broadcasting gives for `a` and `b`, provided that they are compatible."""
    if a == 1 or b == 1 or a == b:
        return b if a == 1 else a
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    for capped, size in ((a, b), (b, a)):
        # A table that is cut to a size, as position embeddings are, can only broadcast to that size.
        atom = _sole_atom(_terms_of(capped))
        caps = [each for each in atom.operands if each != size] if atom and atom.operation == "min" else []
        if len(caps) == 1 and isinstance(caps[0], int) and caps[0] > 0:
            return size
    return _associative_call("broadcast", a, b)


def is_nonnegative(dim: Dim) -> bool:
    """Whether `dim >= 0` is certain."""
    if isinstance(dim, int):
        return dim >= 0
    return dim is not UNKNOWN and all(
        factor > 0 and all(map(_atom_is_nonnegative, atoms)) for atoms, factor in dim._terms.items()
    )


def differ(a: Dim, b: Dim) -> bool:
    """Whether the sizes `a` and `b` are certainly unequal. Shape rules refuse only these."""
    difference = a - b
    if isinstance(difference, int):
        return difference != 0
    assume_zero(difference)
    return False


def is_negative(dim: Dim) -> bool:
    """Whether a size is certainly below 0."""
    if isinstance(dim, int):
        return dim < 0
    if _assumed.get() is not None:
        assume_zero(minimum(dim, 0))
    return False


def assume_zero(dim: Dim) -> None:
    """Note that a shape rule's verdict holds only if `dim` turns out to be 0."""
    if (assumed := _assumed.get()) is not None and dim != 0:
        assumed.append(dim)


@contextmanager
def assumptions() -> Iterator[list[Dim]]:
    """Collect what shape rules take on trust meanwhile, as expressions that must turn out to be 0.

    At sizes where they all are, a stock rule need not be asked again. At others it may or may not refuse.
    """
    assumed: list[Dim] = []
    token = _assumed.set(assumed)
    try:
        yield assumed
    finally:
        _assumed.reset(token)


def shapes_differ(a: Shape, b: Shape) -> bool:
    """Whether the shapes `a` and `b` are certainly unequal, in rank or in some size."""
    return len(a) != len(b) or any(map(differ, a, b))


def same_shape(a: Shape, b: Shape) -> bool:
    """Whether the shapes `a` and `b` are certainly equal. Rewrite rules need this: two `UNKNOWN`s may differ."""
    return a == b and not any(dim is UNKNOWN for dim in a)


def most_specific(a: Dim, b: Dim) -> Dim:
    """The more informative of two descriptions of one size."""
    return b if a is UNKNOWN or isinstance(b, int) else a


def names_in(dim: Dim) -> set[str]:
    """The names that `dim` depends on."""
    atoms = [atom for atoms in _terms_of(dim) for atom in atoms]
    return set().union(*({a.operands[0]} if a.operation == "name" else _names_in_call(a) for a in atoms))


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """Replace the names in `dim` that `sizes` has, and simplify."""
    if isinstance(dim, int):
        return dim
    return sizes.get(dim.name, dim) if dim.name else from_tree(to_tree(dim), sizes)


def format_shape(shape: Iterable[object]) -> str:
    """Format a shape as messages show it: `[batch, 3, ?]`."""
    return f"[{', '.join(map(str, shape))}]"


def to_tree(dim: Dim) -> Any:
    """Encode a dimension as JSON data: an int, a name, `["?"]`, or `[operation, operand, ...]`."""
    if isinstance(dim, int):
        return dim
    if dim is UNKNOWN or dim.name:
        return dim.name or ["?"]

    def atom_tree(atom: _Atom) -> Any:
        return atom.operands[0] if atom.operation == "name" else [atom.operation, *map(to_tree, atom.operands)]

    return ["+", *(["*", factor, *map(atom_tree, atoms)] for atoms, factor in dim._terms.items())]


def from_tree(tree: Any, sizes: Mapping[str, Dim] | None = None) -> Dim:
    """Decode what `to_tree` gives, replacing the names that `sizes` has."""
    if not isinstance(tree, list):
        return sizes[tree] if sizes and tree in sizes else as_dim(tree)
    if tree == ["?"]:
        return UNKNOWN
    operation, first, *others = tree
    result = from_tree(first, sizes)
    for other in others:
        result = _CALLS[operation](result, from_tree(other, sizes))
    return result


def _is_dim(value: object) -> bool:
    return isinstance(value, _DIM_TYPES)


def _is_at_least(a: Dim, b: Dim) -> bool:
    """`is_nonnegative(a - b)`, without making the expression."""
    ours, theirs = _terms_of(a), _terms_of(b)
    excess = ((atoms, ours.get(atoms, 0) - theirs.get(atoms, 0)) for atoms in ours | theirs)
    return all(factor > 0 and all(map(_atom_is_nonnegative, atoms)) for atoms, factor in excess if factor)


def _is_long(dim: Dim) -> bool:
    """Whether it comes from `total` or `largest`, so that arithmetic on it may be long too."""
    return isinstance(dim, SymbolicDim) and not dim.name and len(dim._text) > _LONGEST_EXPRESSION


def _names_in_call(atom: _Atom) -> set[str]:
    return set().union(*map(names_in, atom.operands))


def _atom_is_nonnegative(atom: _Atom) -> bool:
    if atom.operation in ("name", "broadcast"):
        return True
    return (any if atom.operation == "max" else all)(map(is_nonnegative, atom.operands))


def _terms_of(dim: Dim) -> _Terms:
    return dim._terms if isinstance(dim, SymbolicDim) else {(): operator.index(dim)}


def _sole_atom(terms: _Terms) -> _Atom | None:
    match list(terms.items()):
        case [((atom,), 1)]:
            return atom
    return None


def _from_atom(atom: _Atom) -> Dim:
    return _from_terms({(atom,): 1})


def _from_terms(terms: Mapping[tuple[_Atom, ...], int], any_length: bool = False) -> Dim:
    ordered = dict(sorted(((a, f) for a, f in terms.items() if f), key=lambda term: (not term[0], term[0])))
    if not any(ordered):
        return ordered.get((), 0)
    text = ""
    for atoms, factor in ordered.items():
        bare = len(atoms) == 1 and (factor == 1 or (factor == -1 and bool(text)))
        parts = [atom.text if bare or atom.operation != "//" else f"({atom.text})" for atom in atoms]
        term = "*".join(parts if atoms and abs(factor) == 1 else [str(abs(factor)), *parts])
        text += (" - " if factor < 0 else " + ") + term if text else "-" * (factor < 0) + term
    dim = SymbolicDim(ordered, text)
    return dim if any_length or dim.name or len(text) <= _LONGEST_EXPRESSION else UNKNOWN


def _add(a: Dim, b: Dim) -> Dim:
    if a is UNKNOWN or b is UNKNOWN:
        return UNKNOWN
    return _sum(_hashable(a), _hashable(b))


def _multiply(a: Dim, b: Dim) -> Dim:
    if a is UNKNOWN or b is UNKNOWN:
        return 0 if a == 0 or b == 0 else UNKNOWN
    return _product(_hashable(a), _hashable(b))


def _hashable(dim: Dim) -> Dim:
    return dim if isinstance(dim, SymbolicDim) else operator.index(dim)


@functools.lru_cache(_MOST_REMEMBERED)
def _sum(a: Dim, b: Dim) -> Dim:
    terms = Counter(_terms_of(a))
    terms.update(_terms_of(b))
    return _from_terms(terms, _is_long(a) or _is_long(b))


@functools.lru_cache(_MOST_REMEMBERED)
def _product(a: Dim, b: Dim) -> Dim:
    terms: Counter[tuple[_Atom, ...]] = Counter()
    for left, left_factor in _terms_of(a).items():
        for right, right_factor in _terms_of(b).items():
            terms[tuple(sorted(left + right))] += left_factor * right_factor
    return _from_terms(terms, _is_long(a) or _is_long(b))


def _floor_divide(a: Dim, b: Dim) -> Dim:
    """Take out of `a // b` the terms that divide exactly, and leave the rest as a call, in lowest terms."""
    require(b != 0, "a dimension is divided by zero")
    if a is UNKNOWN or b is UNKNOWN:
        return UNKNOWN
    if isinstance(b, SymbolicDim):
        quotient = _exact_quotient(a, b)
        return _division_call(a, b) if quotient is None else quotient
    if b < 0:
        return _floor_divide(-a, -b)
    whole = _from_terms({atoms: factor // b for atoms, factor in _terms_of(a).items()})
    rest = a - whole * b
    if not isinstance(rest, SymbolicDim):
        return whole
    for atoms, factor in rest._terms.items():
        inner = _sole_atom({atoms: factor})
        if inner and inner.operation == "//" and isinstance(inner.operands[1], int):
            numerator, divisor = inner.operands  # (x // m + y) // n == (x + m * y) // (m * n)
            return whole + _floor_divide(numerator + (rest - _from_atom(inner)) * divisor, divisor * b)
    common = math.gcd(b, *(factor for atoms, factor in rest._terms.items() if atoms))
    return whole + _division_call(_from_terms({k: f // common for k, f in rest._terms.items()}), b // common)


def _exact_quotient(a: Dim, b: SymbolicDim) -> Dim | None:
    """`a / b`, if dividing by the leading term of `b` shows that it is exact."""
    leading, leading_factor = max(b._terms.items(), key=lambda term: len(term[0]))
    quotient = _from_terms(
        {
            tuple(sorted((Counter(atoms) - Counter(leading)).elements())): factor // leading_factor
            for atoms, factor in _terms_of(a).items()
            if Counter(leading) <= Counter(atoms)
        }
    )
    return quotient if quotient * b == a else None


def _division_call(a: Dim, b: Dim) -> Dim:
    left, right = (f"({dim})" if isinstance(dim, SymbolicDim) and not dim.name else dim for dim in (a, b))
    return _from_atom(_Atom(f"{left}//{right}", "//", (a, b)))


def _associative_call(operation: str, a: Dim, b: Dim) -> Dim:
    if a is UNKNOWN or b is UNKNOWN:
        return UNKNOWN
    operands: set[Dim] = set()
    for dim in (a, b):
        atom = _sole_atom(_terms_of(dim))
        operands.update(atom.operands if atom and atom.operation == operation else [dim])
    if operation != "broadcast" and (numbers := {dim for dim in operands if isinstance(dim, int)}):
        operands = operands - numbers | {(min if operation == "min" else max)(numbers)}
    ordered = tuple(sorted(operands, key=str))
    return _from_atom(_Atom(f"{operation}({', '.join(map(str, ordered))})", operation, ordered))


_DIM_TYPES = int, SymbolicDim, np.integer, np.ndarray
UNKNOWN = SymbolicDim({}, "?")
"""A size that is known only while running. Arithmetic on it gives `UNKNOWN`."""

_CALLS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": _floor_divide,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}
