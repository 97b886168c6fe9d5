"""The public names and signatures, one to a line. Run it to rewrite tests/promises/public_api.txt."""

import ast
import enum
import importlib
import inspect
import pkgutil
import re
import textwrap
from pathlib import Path

import attrs
import typer.main

from netwright.cli.app import app

SNAPSHOT = Path(__file__).parents[1] / "promises" / "public_api.txt"
MODULES = [
    "netwright",
    "netwright.core.types.dims",
    "netwright.core.rewriting.patterns",
    "netwright.layers",
    "netwright.strategies.rules",
    "netwright.formats",
    "netwright.testing",
    "netwright.backends.reference",
    "netwright.backends.cpu",
    "netwright.backends.opencl",
]
# Not exported, but reached through the attributes of what is.
ROWS = [
    "netwright.strategies.comparison.result.ComparisonRow",
    "netwright.strategies.profiling.result.Fallback",
    "netwright.strategies.profiling.result.ProfileRow",
    "netwright.strategies.report.Rewrite",
]
# Users are handed these and never make one, so their constructors are no promise.
HANDED_OUT = re.compile(
    "Applied|Comparison|CompiledModel|Edge|Kernel|Layer|.*putSlot|Profile|SymbolicDim|(I?Cl|GpuFsa).*"
)


def public_api():
    rows = map(pkgutil.resolve_name, ROWS)
    members = [f"a {cls.__name__}'s {key}" for cls in rows for key in sorted(vars(cls)) if key[0] != "_"]
    return [*(line for name in MODULES for line in _module_lines(name)), *members, *_command_lines()]


def _module_lines(name):
    module = importlib.import_module(name)
    gathered = [key for key, value in vars(module).items() if key[0] != "_" and not inspect.ismodule(value)]
    for key in sorted(getattr(module, "__all__", gathered)):
        value, path = getattr(module, key), f"{name}.{key}"
        if inspect.isclass(value) and value.__module__.startswith("netwright"):
            yield from _class_lines(path, value)
        else:
            yield f"{path}{_signature(value) if inspect.isfunction(value) else ''}"


def _class_lines(path, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("netwright")]
    bases = [base for base in ours[1:] if base.__name__[0] != "_"]
    has_init = any("__init__" in vars(base) for base in ours) and not issubclass(cls, enum.Enum)
    has_init &= not HANDED_OUT.fullmatch(cls.__name__)
    yield f"{path}{_signature(cls.__init__) if has_init else ''}{f' < {bases[0].__name__}' if bases else ''}"
    members = {key: value for key, value in vars(cls).items() if key[0] != "_"}
    for key in sorted({*members, *_attributes(cls)} - {"type_name", "input_slots"}):
        value = getattr(cls, key) if key in members else None
        is_inherited = any(hasattr(base, key) for base in bases)
        if isinstance(value, enum.Enum):
            yield f"{path}.{key} = {value.value!r}"
        elif not is_inherited:
            yield f"{path}.{key}{_signature(value) if inspect.isfunction(value) or inspect.ismethod(value) else ''}"
    if slots := vars(cls).get("input_slots"):
        yield f"{path} is the layer type {cls.type_name}({', '.join(slots.names)})"


def _attributes(cls):
    """Those that `__init__` sets. The fields of an attrs class show in its signature."""
    if attrs.has(cls) or "__init__" not in vars(cls):
        return set()
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls.__init__))))
    stores = [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    return {node.attr for node in stores if getattr(node.value, "id", "") == "self" and node.attr[0] != "_"}


class _Shown(str):
    __repr__ = str.__str__


def _signature(function):
    def bare(parameter):
        default = parameter.default
        if isinstance(default, enum.Enum) and default is not attrs.NOTHING:
            default = default.value
        elif not (default is parameter.empty or default is None or isinstance(default, int | float | str | tuple)):
            default = _Shown("...")
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = [bare(each) for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return str(inspect.Signature(parameters))


def _command_lines():
    program = typer.main.get_command(app)
    for name, command in {"": program, **program.commands}.items():
        for parameter in command.params:
            default = "" if parameter.default is None else f" = {parameter.default}"
            yield " ".join(filter(None, ["$ netwright", name, *parameter.opts, *parameter.secondary_opts])) + default


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(public_api()) + "\n", encoding="utf-8")
