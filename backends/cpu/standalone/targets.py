"""Describes a processor that is given by name, and need not be this machine's."""

import re
from collections.abc import Sequence
from typing import NamedTuple, get_args

import llvmlite.binding as llvm

from netwright.backends.cpu.codegen.target import Feature, Target, host_target
from netwright.backends.cpu.runtime.jit import locked, target_machine
from netwright.core import InvalidArgumentError, require


class _Architecture(NamedTuple):
    spellings: str
    """A pattern for the first part of a triple."""
    baseline: str
    """LLVM's name for the processor whose code runs on all the others."""
    needs: str
    """A feature that every processor of use has, and that LLVM gives none that it does not know."""
    always: tuple[str, ...]
    optional: tuple[str, ...]
    examples: str


_X86_FEATURES = tuple(each for each in get_args(Feature) if each != "dotprod")
_ARCHITECTURES = (
    # Without "64bit", LLVM ends the process on a name that it does not know.
    _Architecture("x86_64|amd64", "x86-64", "x87", ("64bit",), _X86_FEATURES, "'x86-64-v3', 'haswell' or 'znver4'"),
    _Architecture("aarch64|arm64", "generic", "neon", (), ("dotprod",), "'cortex-a53' or 'cortex-a76'"),
    _Architecture("armv7[al]?|armv8[al]|arm", "cortex-a8", "neon", (), (), "'cortex-a7' or 'cortex-a9'"),
)


def named_target(triple: str | None, cpu: str | None) -> Target:
    """Describe a processor. With neither name it is this machine's, and with no `cpu` the architecture's baseline."""
    if triple is None and cpu is None:
        return host_target()
    for argument, value in (("triple", triple), ("cpu", cpu)):
        is_name = value is None or (isinstance(value, str) and re.fullmatch(r"[\w.-]+", value, re.ASCII))
        require(is_name, f"`{argument}` is {value!r:.80}; give a name as Clang takes it")
    first, *rest = (triple or llvm.get_process_triple()).split("-")
    architecture = next((each for each in _ARCHITECTURES if re.fullmatch(each.spellings, first)), None)
    if architecture is None or not rest:
        raise InvalidArgumentError(
            f"there are no kernels for {triple!r}; give a triple such as 'x86_64-linux-gnu', 'aarch64-linux-gnu' or "
            "'armv7-linux-gnueabihf'. For a microcontroller, save with target='tflite-micro'"
        )
    is_arm32 = architecture is _ARCHITECTURES[-1]
    vendor = ["unknown"] * (rest[0] in ("linux", "none"))  # LLVM takes the second part for the vendor
    triple, cpu = "-".join(["armv7" if is_arm32 else first, *vendor, *rest]), cpu or architecture.baseline
    found = _features_of(triple, cpu, architecture.always, [architecture.needs, *architecture.optional])
    require(
        architecture.needs in found,
        f"LLVM knows no processor {cpu!r} with vectors for {triple}; give one such as {architecture.examples}",
    )
    return Target.with_widest_vectors(triple, cpu, _listed([*architecture.always, *found]))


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
