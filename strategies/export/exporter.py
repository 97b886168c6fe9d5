"""Plans a network as the Executor does, and writes that plan's kernels and weights in place of running them.

CpuAcc is imported only inside functions, since LLVM takes long to load.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from netwright.core import (
    BackendId,
    BackendOptions,
    INetwork,
    IWorkloadFactory,
    RoundingWarning,
    UnsupportedError,
    require,
)
from netwright.core.errors import bulleted
from netwright.core.files import PathLike, reading, replacing
from netwright.core.origin import warn
from netwright.strategies.editing.connections import freeze_defaults
from netwright.strategies.editing.states import CarriedState, state_to_io
from netwright.strategies.execution.executor import Executor
from netwright.strategies.execution.lowering import at_sizes
from netwright.strategies.execution.plan import Plan
from netwright.strategies.export.header import OPENING, header, symbol_prefix
from netwright.strategies.optimizer import Optimizer
from netwright.strategies.validator import Validator

if TYPE_CHECKING:
    from netwright.backends.cpu.standalone.program import StaticProgram

_MOST_BYTES = 2**31 - 2**26
"""Code reaches its constants by offsets of 32 bits."""


@attrs.frozen
class Export:
    """What `export` has written."""

    object_file: Path
    header: Path
    prefix: str
    """What the names in the header start with."""
    triple: str
    cpu: str
    code_bytes: int
    weight_bytes: int
    """The constants, as the kernels have them packed."""
    workspace_bytes: int
    state_bytes: int


class Exporter(Executor):
    """The strategy behind `export`, which describes its arguments. It returns an `Export`.

    A subclass may replace workloads in `create_workload`, with others that are made of kernels.
    """

    progress_label = "Exporting"
    may_use_floats = True  # as in written files, since there is no CpuRef to fall back to

    def __init__(
        self,
        path: PathLike,
        *,
        triple: str | None = None,
        cpu: str | None = None,
        optimize: bool = True,
        fast_math: bool = True,
    ) -> None:
        from netwright.backends.cpu.standalone.targets import named_target

        super().__init__([BackendId.CpuAcc], 1, fast_math=fast_math)
        require(isinstance(path, str | os.PathLike), f"`path` must name the .o file to write, not {path!r:.80}")
        self.path, self.target, self._optimize = Path(path), named_target(triple, cpu), optimize
        require(self.path.suffix.lower() in (".o", ".obj"), f"{path}: is to be an object file; end its name in .o")
        self._header = self.path.with_suffix(".h")

    def create_factory(self, backend: BackendId, options: BackendOptions) -> IWorkloadFactory:
        from netwright.backends.cpu import CpuWorkloadFactory

        return CpuWorkloadFactory(options, self.target)

    def traverse_network(self, network: INetwork, nested: bool, reverse: bool) -> Any:
        network.execute_strategy(Validator())
        require(
            not network.other_signatures,
            f"{self.path}: the model has several signatures; export each from `load(..., signature=)` or --signature",
        )
        with reading(self._header):  # the caller has not named it, and may have forgotten that it is there
            is_theirs = self._header.is_file() and not self._header.read_bytes().startswith(OPENING.encode())
        require(not is_theirs, f"{self._header}: would be replaced, but is no exported header; choose another name")
        private = network.copy()
        freeze_defaults(private)
        if self._optimize:
            private = private.execute_strategy(Optimizer())
        self._inputs, self._outputs = list(private.input_infos), list(private.output_infos)
        self._carried: Sequence[CarriedState] = state_to_io(private)
        self._require_fixed_shapes(private)
        return super().traverse_network(private, nested, reverse)

    def finish_strategy(self) -> Any:
        from netwright.strategies.export.flattening import flattened

        heading = f"cannot be exported, since only CpuAcc's kernels go into {self.path}; replace them, or cut them off"
        assignment = self.finished_assignment(heading)
        if paths := assignment.requantized:
            heading = f"{self.path}: these quantized layers compute in floats, so their integers may differ:"
            warn(bulleted(heading, map(repr, paths)), RoundingWarning)
        planned = at_sizes(assignment, {}, {}, folds=True)
        plan = Plan(planned, self.create_workload)
        return self._write(flattened(plan, self.target, self._inputs, self._outputs, self._carried), planned.network)

    def _require_fixed_shapes(self, network: INetwork) -> None:
        for each in self._carried:
            if each.growing_axis is not None:
                raise UnsupportedError(
                    f"{self.path}: the variable {each.variable!r} grows, but shapes must be fixed; give it a fixed size"
                )
        if varying := [f"{name!r} is {info}" for name, info in network.input_infos.items() if not info.is_static]:
            raise UnsupportedError(
                f"{self.path}: shapes must be fixed, but the input {' and '.join(varying)}; use `fix_dimension` or "
                "`fix_input_shape`, or the command's --dim or --shape"
            )

    def _write(self, program: "StaticProgram", network: INetwork) -> Export:
        from netwright.backends.cpu.runtime.program import Status
        from netwright.backends.cpu.standalone.object_file import ObjectFile
        from netwright.backends.cpu.standalone.program import ALIGNMENT

        target, prefix, has_state = self.target, symbol_prefix(self.path.stem), bool(self._carried)
        workspace, state = program.workspace_bytes + ALIGNMENT, sum(each.info.nbytes for each in self._carried)
        for what, size in (("weights", program.constant_bytes), ("workspace", workspace * target.is_32_bit)):
            if size > _MOST_BYTES:
                raise UnsupportedError(
                    f"{self.path}: the {what} would take {size:,} bytes, of {_MOST_BYTES:,} at most; quantize the "
                    "model, or `partition` it"
                )
        numbers = {"WORKSPACE_BYTES": workspace, "STATE_BYTES": state, **{each.name: int(each) for each in Status}}
        inputs = {name: network.input_infos[name] for name in self._inputs}
        outputs = {name: network.output_infos[name] for name in self._outputs}
        code = ObjectFile(program, prefix, has_state)
        text = header(prefix, target.triple, target.cpu, inputs, outputs, numbers, has_state)
        with replacing(self.path) as new_object, replacing(self._header) as new_header:
            with new_object.open("wb") as file:
                code.write(file)
            new_header.write_text(text, "ascii", newline="\n")
        sizes = code.code_bytes, program.constant_bytes, workspace, state
        return Export(self.path, self._header, prefix, target.triple, target.cpu, *sizes)
