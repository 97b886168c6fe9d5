"""Exporting a network, linking it to a C program, and running that: natively, or for an Arm board under QEMU."""

import io
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

import netwright as nw
from support.skipping import skip_unless_in_ci


class Board(NamedTuple):
    triple: str | None
    cpu: str | None
    compiler: str
    emulator: str | None = None

    def __str__(self):
        return self.cpu or "host"


HOST = Board(None, None, "gcc")
SSE2 = Board("x86_64-linux-gnu", "core2", "x86_64-linux-gnu-gcc", "qemu-x86_64")
BASELINE = Board("aarch64-linux-gnu", "cortex-a53", "aarch64-linux-gnu-gcc", "qemu-aarch64")
DOT_PRODUCTS = BASELINE._replace(cpu="cortex-a76")
ARMV7 = Board("armv7-linux-gnueabihf", "cortex-a7", "arm-linux-gnueabihf-gcc", "qemu-arm")
STRICT = "-Wall", "-Wextra", "-Werror", "-pedantic"


def call(*command, cwd, given=b""):
    """Run a tool, and return what it prints."""
    if not shutil.which(command[0]) and "/" not in command[0]:
        skip_unless_in_ci(f"{command[0]} is not installed; .ci/run lists the packages")
    result = subprocess.run(command, cwd=cwd, input=given, capture_output=True, timeout=120)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def runs(network, board, folder, *feeds, exporter=nw.Exporter, **options):
    """Give the status and the outputs of a run on each dict of inputs, in turn."""
    written = network.execute_strategy(exporter(folder / "model.o", triple=board.triple, cpu=board.cpu, **options))
    flags = ["-DHAS_STATE"] * ("model_reset" in written.header.read_text())
    source = Path(__file__).with_suffix(".c")
    call(board.compiler, "-std=c99", *STRICT, *flags, "-static", "-I.", source, "model.o", "-lm", cwd=folder)
    infos = network.required_inputs.items()
    arrays = [[np.asarray(each[name], info.data_type.numpy).tobytes() for name, info in infos] for each in feeds]
    emulator = [board.emulator, "-cpu", board.cpu.replace("core2", "core2duo")] if board.emulator else []
    printed = io.BytesIO(call(*emulator, "./a.out", cwd=folder, given=b"".join(b"R" + b"".join(x) for x in arrays)))
    reference = nw.optimize(network).output_infos.values()

    def output(info):
        return np.frombuffer(printed.read(info.nbytes), info.data_type.numpy).reshape(info.shape)

    return [(printed.read(1)[0], list(map(output, reference))) for _ in feeds]


def results(network, board, folder, feeds, **options):
    ((status, outputs),) = runs(network, board, folder, feeds, **options)
    assert status == 0
    return outputs
