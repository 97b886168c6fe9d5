"""Writes layers.md from the descriptors, the layer cases and the backends: `python docs/generate_layers.py [PAGE]`."""

import ast
import functools
import inspect
import itertools
import re
import sys
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from pathlib import Path
from typing import Any, get_args
from unittest import mock

import attrs

from netwright import layers
from netwright.backends.cpu import CpuWorkloadFactory
from netwright.backends.reference import RefWorkloadFactory
from netwright.core import BaseDescriptor, INetwork, IWorkloadFactory, Layer, OutputSlot
from netwright.core.graph.descriptor import layer_types
from netwright.strategies.execution.assignment import faster_candidates
from netwright.strategies.legalizer import Decomposer
from netwright.testing import layer_cases

HERE = Path(__file__).parent
NOT_BUILDERS = {"apply", "apply_many", "builder", "custom_operator"}
# The cases do not show these.
KNOWN_BUILDERS = {kind: {f"INetwork.add_{kind.lower()}"} for kind in ("Input", "Output", "Constant")}
KNOWN_BUILDERS["StandIn"] = {"stand_in"}

INTRODUCTION = """# Layers

`python docs/generate_layers.py` writes this page. Builders are functions of `netwright.layers`, and
[the API reference](api.md#builders) explains their arguments.

Support comes from asking each backend about every layer in `netwright.testing.layer_cases()`: **full** if it runs all
the cases of a type, whole or in parts, **partial** if it runs some, and **none** otherwise. A layer
that a backend lacks goes to the next backend in the list, and `model.placement` shows where each one went. With no
fallback, a backend runs [more layers in parts](strategies.md#executor)."""


def is_ours(thing: object) -> bool:
    """Plug-ins that happen to be installed stay off the page."""
    return thing.__module__.startswith("netwright.")


def stock_factories() -> list[IWorkloadFactory]:
    """What the OpenCL backends support depends on no device, so they are asked without a driver or pyopencl."""
    sys.modules.setdefault("pyopencl", mock.MagicMock())
    from netwright.backends.opencl import ClWorkloadFactory, GpuFsaWorkloadFactory

    unstarted = [object.__new__(each) for each in (ClWorkloadFactory, GpuFsaWorkloadFactory)]
    return [CpuWorkloadFactory(), RefWorkloadFactory(), *unstarted]


def walk(network: INetwork) -> Iterator[Layer]:
    for layer in network.layers:
        yield layer
        for body in layer.bodies.values():
            yield from walk(body)


def runs(factory: IWorkloadFactory, layer: Layer) -> bool:
    """Whether the backend takes the layer, whole or in parts, rather than leave it to a fallback."""

    def refusal(part: Layer) -> str | None:
        is_static = all(slot.info.is_static for slot in (*part.connected_sources, *part.outputs))
        suits = is_static or factory.runs_dynamic_shapes
        return (factory.refusal(part) or (None if suits else "its shapes depend on data")) if part.computes else None

    return not refusal(layer) or Decomposer(refusal, faster_candidates, folds=False).can_replace(layer)


class Survey:
    """What the layer cases show: which builders add each type, and which backends run it."""

    def __init__(self) -> None:
        functions = inspect.getmembers(layers, inspect.isfunction)
        self.functions = {name: function for name, function in functions if name not in NOT_BUILDERS}
        self.builders: defaultdict[str, set[str]] = defaultdict(set, KNOWN_BUILDERS)
        self.examples: defaultdict[str, list[Layer]] = defaultdict(list)
        self.factories = stock_factories()
        with mock.patch.multiple(layers, **{name: self._watched(name) for name in self.functions}):
            for case in layer_cases():
                for layer in walk(case.network()):
                    self.examples[layer.type_name].append(layer)

    def support(self, examples: Sequence[Layer]) -> list[str]:
        answers = [{runs(factory, layer) for layer in examples} for factory in self.factories]
        return ["none" if True not in each else "partial" if False in each else "full" for each in answers]

    def _watched(self, name: str) -> Callable[..., Any]:
        """A builder belongs to a type if a call adds one such layer and nothing else but constants."""

        @functools.wraps(self.functions[name])
        def build(*args: Any, **kwargs: Any) -> Any:
            given = [each for value in [*args, *kwargs.values()] for each in as_slots(value)]
            before = set(given[0].network.graph) if given else set()
            result = self.functions[name](*args, **kwargs)
            added = [layer for layer in given[0].network.graph if layer not in before] if given else []
            if len(computing := [layer for layer in added if layer.computes]) == 1:
                self.builders[computing[0].type_name].add(name)
                self.examples[name] += computing
            return result

        return build


def as_slots(value: object) -> list[OutputSlot]:
    return [each for each in (value if isinstance(value, list | tuple) else [value]) if isinstance(each, OutputSlot)]


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def prose(thing: object) -> str:
    """A docstring, with the stars of its formulas kept from Markdown."""
    pieces = inspect.cleandoc(thing.__doc__ or "").split("`")
    return "`".join(piece if index % 2 else piece.replace("*", r"\*") for index, piece in enumerate(pieces))


def armnn_table(survey: Survey) -> str:
    rows = []
    for name, entry in tomllib.loads((HERE / "armnn_layers.toml").read_text(encoding="utf-8")).items():
        layer, builders = entry.get("layer"), entry.get("builders", [])
        # Where one of ours covers several of theirs, only the cases of the builders named here count.
        own = [each for builder in builders for each in survey.examples[builder] if each.type_name == layer]
        examples = own if own and layer != name else survey.examples[layer]
        support = survey.support(examples) if layer else ["-"] * len(survey.factories)
        link = f"[{layer}](#{layer.lower()})" if layer else "-"
        rows.append([name, link, code(builders) or "-", *support, entry.get("note", "")])
    backends = [factory.backend_id for factory in survey.factories]
    return table(["Arm NN", "Layer", "Builders", *backends, "Note"], rows)


def enums_in(annotation: Any) -> list[type[Enum]]:
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return [annotation]
    return [each for argument in get_args(annotation) for each in enums_in(argument)]


def type_text(annotation: Any) -> str:
    """The same in every version of Python."""
    arguments = [type_text(each) for each in get_args(annotation)]
    if getattr(annotation, "__origin__", None) is tuple:
        return f"tuple[{', '.join(arguments)}]"
    plain = {type(None): "None", ...: "..."}.get(annotation) or getattr(annotation, "__name__", "")
    return re.sub(r"\bint \| SymbolicDim\b", "Dim", " | ".join(arguments) or plain)


def default_text(field: "attrs.Attribute[Any]", descriptor: type[BaseDescriptor]) -> str:
    value: Any = field.default
    if value is attrs.NOTHING:
        return "required"
    if hasattr(value, "factory"):
        try:
            value = value.factory(descriptor) if value.takes_self else value.factory()
        except (AttributeError, TypeError):
            return "follows from the other fields"
    if isinstance(value, layers.ActivationDescriptor):
        value = value.function
    return f"`{value.value if isinstance(value, Enum) else value!r}`"


@functools.cache
def field_docs(cls: type) -> dict[str, str]:
    """The string that follows each field, in the class or else in its bases."""
    docs = field_docs(cls.__base__) if cls.__base__ is not BaseDescriptor else {}
    (definition,) = ast.parse(inspect.getsource(cls)).body
    return docs | {
        field.target.id: " ".join(after.value.value.split())
        for field, after in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def section(name: str, descriptor: type[BaseDescriptor], survey: Survey) -> str:
    slots, examples = descriptor.input_slots, survey.examples[name]
    inputs = [f"`{slot}`" + " (optional)" * slots.is_optional(index) for index, slot in enumerate(slots.names)]
    inputs += [f"any number of `{slots.variadic}`"] if slots.variadic else []
    seen = (output for layer in examples for output in layer.descriptor.output_names())
    outputs = dict.fromkeys(re.sub(r"_\d+$", "_<n>", output) for output in seen)
    support = zip(survey.factories, survey.support(examples), strict=True)
    facts = {
        "Descriptor": code([descriptor.__name__]),
        "Inputs": ", ".join(inputs) or "none",
        "Outputs": code(outputs) or ("none" if examples else "as declared"),
        "Builders": code(sorted(survey.builders[name])) or "none of its own",
        "Support": ", ".join(f"{factory.backend_id} {level}" for factory, level in support),
    }
    fields = [
        [f"`{f.name}`", f"`{type_text(f.type)}`", default_text(f, descriptor), field_docs(descriptor).get(f.name, "")]
        for f in attrs.fields(descriptor)
    ]
    parts = [f"### {name}", prose(descriptor), "\n".join(f"- {key}: {text}" for key, text in facts.items())]
    return "\n\n".join(filter(None, [*parts, fields and table(["Field", "Type", "Default", "Meaning"], fields)]))


def page() -> str:
    survey = Survey()
    ours = {name: each for name, each in sorted(layer_types().items()) if is_ours(each)}
    sections = [section(name, descriptor, survey) for name, descriptor in ours.items()]
    others = sorted(survey.functions.keys() - set().union(*survey.builders.values()))
    composing = [[f"`{name}`", prose(survey.functions[name]).partition("\n")[0]] for name in others]
    enums = {each.__name__: each for cls in ours.values() for f in attrs.fields(cls) for each in enums_in(f.type)}
    choices = [[f"`{name}`", code(member.value for member in each)] for name, each in sorted(enums.items())]
    classes = [each for _, each in inspect.getmembers(layers, inspect.isclass) if issubclass(each, BaseDescriptor)]
    bases = [[f"`{each.__name__}`", " ".join(prose(each).split())] for each in classes if each not in ours.values()]
    parts = [
        INTRODUCTION,
        "## Arm NN's layer types",
        armnn_table(survey),
        "## Netwright's layer types",
        *sections,
        "## Base classes",
        "A rule, a visitor or a backend can name one of these to take all the types that derive from it.",
        table(["Descriptor", "Meaning"], bases),
        "## Other builders",
        table(["Builder", "What it does"], composing),
        "## Choices",
        "A field of one of these types takes a member or its string. See also [their meanings](api.md#builders).",
        table(["Type", "Values"], choices),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1] if sys.argv[1:] else HERE / "layers.md").write_text(page(), encoding="utf-8", newline="\n")
