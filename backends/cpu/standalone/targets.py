"""Describes a processor that is given by name, and need not be this machine's."""

import re
from collections.abc import Sequence
from typing import NamedTuple, get_args

import llvmlite.binding as llvm

from netwright.backends.cpu.codegen.target import Feature, Target, host_target
from netwright.backends.cpu.runtime.jit import locked, target_machine
from netwright.core import InvalidArgumentError, require

_FOR_CORTEX_M = "For a microcontroller, save with target='tflite-micro'"
_ELF_SYSTEMS = r"linux(-(gnu|musl|uclibc|android)(eabi(hf)?)?\d*)?|none-(elf|eabi(hf)?)|(free|net|open)bsd[\d.]*"


class _Architecture(NamedTuple):
    name: str
    spellings: str
    """A pattern for the first part of a triple."""
    baseline: str
    """LLVM's name for the processor whose code runs on all the others."""
    examples: str
    needs: str = "neon"
    """A feature that every processor of use has, and that LLVM gives none that it does not know."""
    always: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    systems: str = rf"{_ELF_SYSTEMS}|(darwin|macosx?|ios)[\d.]*|windows-(msvc|gnu)"


_ARCHITECTURES = (
    _Architecture(
        "x86_64",
        "x86_64|amd64",
        "x86-64",
        "'x86-64-v3', 'haswell' or 'znver4'",
        needs="x87",
        always=("64bit",),  # without it, LLVM ends the process on a name that it does not know
        optional=tuple(each for each in get_args(Feature) if each != "dotprod"),
    ),
    _Architecture("aarch64", "aarch64|arm64", "generic", "'cortex-a53' or 'cortex-a76'", optional=("dotprod",)),
    _Architecture("armv7", "arm|armv[78][al]?", "cortex-a8", "'cortex-a7' or 'cortex-a9'", systems=_ELF_SYSTEMS),
)


def named_target(triple: str | None, cpu: str | None) -> Target:
    """Describe a processor. With neither name it is this machine's, and with no `cpu` the architecture's baseline."""
    if triple is None and cpu is None:
        return host_target()
    for argument, value in (("triple", triple), ("cpu", cpu)):
        is_name = value is None or (isinstance(value, str) and re.fullmatch(r"[\w.-]+", value, re.ASCII))
        require(is_name, f"`{argument}` is {value!r:.80}; give a name as Clang takes it")
    architecture, triple = _parsed(triple or llvm.get_process_triple())
    is_unclear = cpu is None and triple.startswith("armv7") and "-none-e" in triple  # microcontrollers have it too
    require(not is_unclear, f"{triple} needs a `cpu` with NEON, such as {architecture.examples}. {_FOR_CORTEX_M}")
    cpu = cpu or architecture.baseline
    require(
        _features_of(triple, cpu, architecture.always, [architecture.needs]),
        f"LLVM knows no processor {cpu!r} with vectors for {triple}; give one such as {architecture.examples}, or "
        "another `triple`",
    )
    found = [architecture.needs, *_features_of(triple, cpu, architecture.always, architecture.optional)]
    return Target.with_widest_vectors(triple, cpu, _listed([*architecture.always, *found]))


def _parsed(triple: str) -> tuple[_Architecture, str]:
    """Find a triple's architecture, and spell it in full. LLVM ends the process on some that it cannot serve."""
    for each in _ARCHITECTURES:
        if match := re.fullmatch(rf"(?:{each.spellings})-(?:(\w+)-)?({each.systems})", triple):
            return each, f"{each.name}-{match[1] or 'unknown'}-{match[2]}"
    raise InvalidArgumentError(
        f"there are no kernels for {triple!r}; give a triple such as 'x86_64-linux-gnu', 'aarch64-linux-gnu' or "
        f"'armv7-linux-gnueabihf'. {_FOR_CORTEX_M}"
    )


def _listed(features: Sequence[str]) -> str:
    return ",".join(f"+{each}" for each in features)


def _features_of(triple: str, cpu: str, always: Sequence[str], asked: Sequence[str]) -> list[str]:
    """Find which features a processor has. llvmlite has no call for it, so the inliner is asked.

    That inlines a function only into one that has all its features.
    """

    def function(name: str, features: Sequence[str], callee: str) -> str:
        attributes = f'"target-cpu"="{cpu}" "target-features"="{_listed(features)}"'
        return f'void @"{name}"() {attributes} {{ call void @"{callee}"() ret void }}'

    lines = ["declare void @outside()"]
    for each in asked:
        lines += [f"define internal {function(each, [*always, each], 'outside')}"]
        lines += [f"define {function(f'calls {each}', always, each)}"]
    with locked:
        machine, module = target_machine(triple), llvm.parse_assembly("\n".join(lines))
        module.triple, module.data_layout = triple, str(machine.target_data)
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
        builder.getModulePassManager().run(module, builder)
        left = {each.name for each in module.functions}
    return [each for each in asked if each not in left]
