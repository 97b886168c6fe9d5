"""Compiles a `StaticProgram` to position-independent code: its kernels, and the functions that call them in order."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import IO

import llvmlite.binding as llvm
from llvmlite import ir

from netwright.backends.cpu.codegen.language import BYTE, ENTRY_POINT, SIGNATURE, KernelSpec
from netwright.backends.cpu.codegen.values import BIT, INT32, INT64, POINTER, intrinsic
from netwright.backends.cpu.runtime.jit import locked, optimized, target_machine
from netwright.backends.cpu.runtime.program import Status
from netwright.backends.cpu.standalone.program import ALIGNMENT, Address, Call, Check, Copy, Region, StaticProgram, Step

_MARK = hashlib.sha256(b"the constants start here").digest()
"""LLVM takes data only as text, which is slow for weights. So it leaves room after this, to be filled in the file."""
_RUN_PARAMETERS = Region.INPUT, Region.OUTPUT, Region.WORKSPACE


class ObjectFile:
    """Holds `prefix_run`, and with `has_state` `prefix_reset`. No other symbol is visible."""

    def __init__(self, program: StaticProgram, prefix: str, has_state: bool) -> None:
        specs = dict.fromkeys(step.spec for step in program.run if isinstance(step, Call))
        names = {spec: f"{prefix}.{type(spec).__name__}.{number}" for number, spec in enumerate(specs)}
        module = _Module(prefix, program.constant_bytes, names)
        module.define(f"{prefix}_run", [*_RUN_PARAMETERS, *[Region.STATE] * has_state], program.run, INT32)
        if has_state:
            module.define(f"{prefix}_reset", [Region.STATE], program.reset, ir.VoidType())
        target, self._constants = program.target, program.constants
        with locked:
            machine = target_machine(target.triple, target.cpu, target.features, reloc="pic", codemodel="small")
            whole = llvm.parse_assembly(str(module.ir))
            for spec, name in names.items():
                kernel = llvm.parse_assembly(program.sources[spec])
                kernel.get_function(ENTRY_POINT).name = name
                whole.link_in(kernel)
                whole.get_function(name).linkage = "internal"
            self._bytes = bytes(machine.emit_object(optimized(whole, machine)))
            sections = llvm.ObjectFileRef.from_data(self._bytes).sections()
            self.code_bytes: int = sum(each.size() for each in sections if each.is_text())

    def write(self, file: IO[bytes]) -> None:
        """Write it, with the constants in their places."""
        start = self._bytes.index(_MARK)
        file.write(self._bytes)
        file.seek(start)
        file.write(bytes(len(_MARK)))
        for offset, content in self._constants:
            file.seek(start + offset)
            file.write(content.data)


class _Module:
    """The LLVM module of the callers, in which the kernels are only declared."""

    def __init__(self, prefix: str, constant_bytes: int, kernels: Mapping[KernelSpec, str]) -> None:
        self.ir = ir.Module(prefix)
        self.kernels = {spec: ir.Function(self.ir, SIGNATURE, name) for spec, name in kernels.items()}
        mark = ir.ArrayType(BYTE, len(_MARK))(bytearray(_MARK))
        room = ir.Constant.literal_struct([mark, ir.ArrayType(BYTE, max(constant_bytes - len(_MARK), 0))(None)])
        self.constants = ir.GlobalVariable(self.ir, room.type, f"{prefix}.constants")
        self.constants.initializer, self.constants.global_constant, self.constants.align = room, True, ALIGNMENT
        self.constants.linkage = "internal externally_initialized"  # or LLVM would copy the zeros that it sees

    def define(self, name: str, parameters: Sequence[Region], steps: Sequence[Step], result: ir.Type) -> None:
        function = ir.Function(self.ir, ir.FunctionType(result, [POINTER] * len(parameters)), name)
        function.attributes.add("nounwind")
        builder = ir.IRBuilder(function.append_basic_block())
        caller = _Caller(self, builder, dict(zip(parameters, function.args, strict=True)), steps)
        for step in steps:
            caller.emit(step)
        builder.ret(INT32(int(Status.OK))) if result is INT32 else builder.ret_void()


class _Caller:
    """Emits the body of one function. A kernel's arguments are on the stack, so the object has no table to relocate."""

    def __init__(
        self, module: _Module, builder: ir.IRBuilder, regions: dict[Region, ir.Value], steps: Sequence[Step]
    ) -> None:
        self._module, self._builder = module, builder
        self._regions = {Region.CONSTANTS: module.constants, **regions}
        words = max((len(each.sizes) + len(each.buffers) for each in steps if isinstance(each, Call)), default=0)
        self._arguments = builder.alloca(INT64, words)
        if workspace := regions.get(Region.WORKSPACE):  # the caller's may have any alignment
            padding = builder.and_(builder.neg(builder.ptrtoint(workspace, INT64)), INT64(ALIGNMENT - 1))
            self._regions[Region.WORKSPACE] = builder.gep(workspace, [padding], source_etype=BYTE)

    def emit(self, step: Step) -> None:
        builder, void = self._builder, ir.VoidType()
        match step:
            case Copy(destination, None, size):
                operands = self._pointer(destination), BYTE(0), INT64(size), BIT(0)
                intrinsic(builder, "llvm.memset.p0.i64", void, *operands)
            case Copy(destination, Address() as source, size) if size:
                operands = self._pointer(destination), self._pointer(source), INT64(size), BIT(0)
                intrinsic(builder, "llvm.memcpy.p0.p0.i64", void, *operands)
            case Call(spec, sizes, buffers, tasks, scratch):
                # The sizes have 64 bits, and lie before the addresses, which have the target's width.
                first = self._element(self._arguments, len(sizes), INT64)
                for number, size in enumerate(sizes):
                    builder.store(INT64(size), self._element(first, -1 - number, INT64))
                for number, buffer in enumerate(buffers):
                    builder.store(self._pointer(buffer), self._element(first, number, POINTER))
                builder.call(self._module.kernels[spec], [first, INT64(0), INT64(tasks), self._pointer(scratch)])
            case Check(notes, words, status):
                for number in range(words):
                    word = builder.load(self._element(self._pointer(notes), number, INT64), typ=INT64)
                    with builder.if_then(builder.icmp_signed("!=", word, INT64(0)), likely=False):
                        builder.ret(INT32(int(status)))

    def _pointer(self, address: Address) -> ir.Value:
        base = self._regions[address.region]
        if address.region in (Region.INPUT, Region.OUTPUT):
            return self._builder.load(self._element(base, address.at, POINTER), typ=POINTER)
        return self._element(base, address.at, BYTE)

    def _element(self, base: ir.Value, index: int, kind: ir.Type) -> ir.Value:
        address = self._builder.gep(base, [INT64(index)], source_etype=kind)
        address.type = POINTER  # llvmlite still gives types to the addresses of globals and of the stack
        return address
