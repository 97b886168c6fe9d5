"""Writes api.md from the names that api.toml lists and their docstrings: `python docs/generate_api.py`.

With `--pin` it also rewrites tests/promises/public_api.txt, the signatures that a release promises to keep.
"""

import ast
import functools
import inspect
import itertools
import pkgutil
import re
import sys
import textwrap
import tomllib
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import numpy as np
import typer.main

import netwright as nw
from netwright.cli.app import app

HERE = Path(__file__).parent
PAGE, PIN = HERE / "api.md", HERE.parent / "tests" / "promises" / "public_api.txt"
INTRODUCTION = """# API reference

These names are public, and no others. `python docs/generate_api.py` writes this page from `api.toml` and the
docstrings. `nw` is `netwright`, `L` is `netwright.layers` and `np` is NumPy. [Layers](layers.md) has the descriptors
and their fields."""


class Entry(NamedTuple):
    """A public name or member."""

    path: str
    value: Any
    signature: str
    doc: str
    members: list["Entry"]


def resolved(path: str) -> Any:
    return pkgutil.resolve_name(f"netwright.{path}")


def exports(module: Any) -> list[str]:
    """The names that `from module import *` gives, without modules."""
    names = getattr(module, "__all__", vars(module))
    return sorted(name for name in names if name[0] != "_" and not inspect.ismodule(getattr(module, name)))


@functools.cache
def sections() -> dict[str, list[Entry]]:
    """The public names under each heading. One that is exported twice stands where it is listed first."""
    seen: set[tuple[str, int]] = set()
    found: dict[str, list[Entry]] = {}
    for heading, listed in tomllib.loads((HERE / "api.toml").read_text(encoding="utf-8")).items():
        found[heading] = []
        for key, members in listed.items():
            module = key.removesuffix(".*")
            for path in [f"{module}.{name}" for name in exports(resolved(module))] if module != key else [key]:
                if (identity := (path.rpartition(".")[2], id(resolved(path)))) not in seen:
                    seen.add(identity)
                    found[heading].append(_entry(path, resolved(path), members.split()))
    return found


def _entry(path: str, value: Any, chosen: list[str]) -> Entry:
    if not (inspect.isclass(value) and value.__module__.startswith("netwright")):
        is_described = inspect.isroutine(value) or isinstance(value, nw.IRule) or hasattr(value, "__wrapped__")
        is_call = is_described and callable(value) and not inspect.ismethod(value)
        doc = inspect.getdoc(value) if is_call or isinstance(value, nw.IRule) else _constant_doc(path, value)
        return Entry(path, value, _signature(value) if is_described and callable(value) else "", doc or "", [])
    is_made = "()" in chosen or (issubclass(value, nw.BaseDescriptor) and attrs.has(value))
    names = [name for name in chosen if name != "()"]
    if issubclass(value, Enum):
        names = [*value.__members__, *names]
    elif attrs.has(value):
        names = [*(field.name for field in attrs.fields(value) if field.name[0] != "_"), *names]
    members = [_member(path, value, name) for name in dict.fromkeys(names)]
    doc = inspect.cleandoc(vars(value).get("__doc__") or "")
    return Entry(path, value, _signature(value.__init__) if is_made else "", doc, members)


def _member(path: str, cls: type, name: str) -> Entry:
    value = inspect.getattr_static(cls, name, None)
    if inspect.isfunction(value) or isinstance(value, classmethod | staticmethod):
        value = getattr(cls, name)
        return Entry(f"{path}.{name}", value, _signature(value), inspect.getdoc(value) or "", [])
    if isinstance(value, property | functools.cached_property):
        return Entry(f"{path}.{name}", value, "", inspect.getdoc(value) or "", [])
    ours = [_attribute_docs(base) for base in cls.__mro__ if base.__module__.startswith("netwright")]
    assert value is not None or any(name in each for each in ours), f"api.toml lists {path}.{name}, which is not there"
    doc = next((each[name] for each in ours if each.get(name)), "")
    return Entry(f"{path}.{name}", value, f" = {cls[name].value!r}" if issubclass(cls, Enum) else "", doc, [])


@functools.cache
def _attribute_docs(owner: Any) -> dict[str, str]:
    """The attributes that a class or a module assigns, each with the string that follows it, if one does."""
    docs: dict[str, str] = {}
    tree = ast.parse(textwrap.dedent(inspect.getsource(owner)))
    for body in (node.body for node in ast.walk(tree) if isinstance(getattr(node, "body", None), list)):
        for statement, after in itertools.zip_longest(body, body[1:]):
            text = getattr(after.value, "value", "") if isinstance(after, ast.Expr) else ""
            for target in getattr(statement, "targets", None) or [getattr(statement, "target", ast.Pass())]:
                for name in re.findall(r"(\w+)(?:,|\)|$)", ast.unparse(target)):
                    docs[name] = docs.get(name) or (inspect.cleandoc(text) if isinstance(text, str) else "")
    return docs


def _constant_doc(path: str, value: object) -> str:
    name = path.rpartition(".")[2]
    modules = [each for key, each in sorted(sys.modules.items()) if key.startswith("netwright.")]
    docs = (_attribute_docs(each).get(name) for each in modules if vars(each).get(name) is value)
    return next(filter(None, docs), "")


class _Shown(str):
    __repr__ = str.__str__


def _signature(function: Any) -> str:
    """The parameters with their defaults, the same in every version of Python."""

    def bare(parameter: inspect.Parameter) -> inspect.Parameter:
        default = parameter.default
        if isinstance(default, Enum) and default is not attrs.NOTHING:
            default = default.value
        elif not (default is parameter.empty or default is None or isinstance(default, int | float | str | tuple)):
            default = _Shown(f"np.{default.__name__}" if default is np.float32 else "...")
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = [bare(each) for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return str(inspect.Signature(parameters))


def pinned() -> Iterator[str]:
    """One line for each public name, member and flag."""
    for entry in itertools.chain(*sections().values()):
        bases = [each.__name__ for each in getattr(entry.value, "__mro__", ())[1:] if each in _public_classes()]
        yield f"{entry.path}{entry.signature}" + (f" < {bases[0]}" if bases else "")
        if _is_descriptor(entry):
            yield f"{entry.path} is the layer type {entry.value.type_name}({', '.join(entry.value.input_slots.names)})"
        else:
            yield from (f"{member.path}{member.signature}" for member in entry.members)
    program = typer.main.get_command(app)
    for name, command in {"": program, **program.commands}.items():
        for parameter in command.params:
            default = "" if parameter.default is None else f" = {parameter.default}"
            yield " ".join(filter(None, ["$ netwright", name, *parameter.opts, *parameter.secondary_opts])) + default


@functools.cache
def _public_classes() -> set[type]:
    return {each.value for each in itertools.chain(*sections().values()) if isinstance(each.value, type)}


def _is_descriptor(entry: Entry) -> bool:
    return isinstance(entry.value, type) and "input_slots" in vars(entry.value)


def _markdown(doc: str) -> str:
    """A docstring as Markdown: `Args:` becomes a list and `Example:` a block of code."""
    parts = []
    for heading, text in re.findall(r"(?:^(Args|Example):\n)?((?(1)(?:^(?: .*)?\n)+|(?:^.+\n)+))", doc + "\n", re.M):
        text = textwrap.dedent(text).strip("\n")
        if heading == "Example":
            parts.append(f"```pycon\n{text}\n```")
        else:
            text = re.sub(r"^([\w, ]+?): ", r"- `\1`: ", re.sub(r"\n +", " ", text), flags=re.M) if heading else text
            pieces = text.split("`")  # a formula's stars are no emphasis
            parts.append("`".join(each if i % 2 else each.replace("*", r"\*") for i, each in enumerate(pieces)))
    return "\n\n".join(parts)


def _described(entry: Entry) -> Iterator[str]:
    name = f"L.{entry.path[7:]}" if entry.path.startswith("layers.") else f"nw.{entry.path}"
    yield f"### {name}"
    yield entry.signature and f"`{name.rpartition('.')[2]}{entry.signature}`"
    yield _markdown(entry.doc)
    rows = []
    for member in entry.members:
        label = f"`{member.path.rpartition('.')[2]}{member.signature}`"
        if member.doc or not re.search(rf"^    {member.path.rpartition('.')[2]}: ", entry.doc, re.M):
            text = textwrap.indent(_markdown(member.doc), "  ").lstrip()
            rows.append(f"- {label}: {text}" if text else f"- {label}")
    yield "\n".join(rows)


def page() -> str:
    """The text of api.md."""
    anchors = {heading: heading.lower().replace(",", "").replace(" ", "-") for heading in sections()}
    parts = [INTRODUCTION, "\n".join(f"- [{heading}](#{anchor})" for heading, anchor in anchors.items())]
    for heading, entries in sections().items():
        parts += [f"## {heading}", _markdown(nw.layers.__doc__ or "") if heading == "Builders" else ""]
        parts += (part for entry in entries if not _is_descriptor(entry) for part in _described(entry))
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
    if "--pin" in sys.argv:
        PIN.write_text("\n".join(pinned()) + "\n", encoding="utf-8", newline="\n")
