"""Computes the value of an `Index` from its instructions, for code that cannot run on this machine."""

import operator
from collections.abc import Callable

from llvmlite import ir

from netwright.core import UnsupportedError

_WORD = 2**64
_OPERATIONS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "udiv": lambda a, b: a % _WORD // (b % _WORD),
    "urem": lambda a, b: a % _WORD % (b % _WORD),
    "ne": operator.ne,
    "slt": operator.lt,
    "sgt": operator.gt,
    "ult": lambda a, b: a % _WORD < b % _WORD,
    "select": lambda condition, a, b: a if condition & 1 else b,
    "freeze": operator.pos,
}


def folded(value: ir.Value, known: dict[ir.Value, int]) -> int:
    """Evaluate an integer. `known` has the values that it starts from, and gains those on the way."""
    if isinstance(value, ir.Constant):
        return int(value.constant)
    if value not in known:
        name = value.op if isinstance(value, ir.ICMPInstr) else getattr(value, "opname", "")
        if name not in _OPERATIONS:
            raise UnsupportedError("a kernel's tasks and scratch memory must be arithmetic on its sizes, not on data")
        known[value] = int(_OPERATIONS[name](*(folded(each, known) for each in value.operands)))
    return known[value]
