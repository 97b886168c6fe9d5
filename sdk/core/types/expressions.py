"""Evaluates size expressions quickly, once their names have numbers."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from netwright.core.types.dims import Dim, to_tree

T = TypeVar("T")
Evaluator = Callable[[Mapping[str, int]], tuple[int, ...]]

_SOURCE = {
    "+": "({} + {})".format,
    "*": "{} * {}".format,
    "//": "divide({}, {})".format,
    "min": "min({}, {})".format,
    "max": "max({}, {})".format,
    "broadcast": "broadcast({}, {})".format,
}
# Only the sizes of an empty tensor are divided by zero.
_FUNCTIONS = {"divide": lambda a, b: b and a // b, "broadcast": lambda a, b: b if a == 1 else a}


def interpret(dim: Dim, leaf: Callable[[int | str], T], calls: Mapping[str, Callable[[T, T], T]]) -> T:
    """Work out an expression in values of another kind.

    Args:
        dim: The expression, which is not `UNKNOWN`.
        leaf: Gives the value of a number or a name.
        calls: What to do for each of "+", "*", "//", "min", "max" and "broadcast".
    """

    def value(tree: Any) -> T:
        if not isinstance(tree, list):
            return leaf(tree)
        operation, *operands = tree
        if operation == "*" and operands[0] == 1 and len(operands) > 1:
            del operands[0]
        return functools.reduce(calls[operation], map(value, operands))

    return value(to_tree(dim))


@functools.lru_cache(4096)
def evaluator(dims: tuple[Dim, ...]) -> Evaluator:
    """Compile `dims` into one function, from the sizes of their names to their values."""
    numbers: dict[str, int] = {}

    def leaf(value: int | str) -> str:  # names are the user's text, so the source has only their numbers
        return f"s{numbers.setdefault(value, len(numbers))}" if isinstance(value, str) else f"{value:d}"

    results = "".join(interpret(dim, leaf, _SOURCE) + "," for dim in dims)
    lookups = "".join(f"    s{number} = sizes[names[{number}]]\n" for number in numbers.values())
    scope: dict[str, Any] = {**_FUNCTIONS, "names": tuple(numbers)}
    exec(f"def evaluate(sizes):\n{lookups}    return ({results})", scope)
    evaluate: Evaluator = scope.pop("evaluate")
    return evaluate
