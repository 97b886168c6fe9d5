"""Running .armnn files in the real Arm NN: Debian 12's 20.08, and Debian 13's 23.08."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from netwright.core.types.dims import shapes_differ
from support.skipping import skip_unless_in_ci

OLD, NEW = RELEASES = "20.08", "24.05"
"""Those that we write for. Files for 24.05 run in 23.08, the latest that Debian has."""
UNPACKED = Path(__file__).parents[2] / "build" / "armnn-23.08" / "usr"


class Job:
    """A folder for one run. The caller writes the network to `model`."""

    def __init__(self, folder, network, feeds):
        folder.mkdir(exist_ok=True)
        self.folder, self.model, self._network = folder, folder / "model.armnn", network
        for side, names in (("inputs", network.input_infos), ("outputs", network.output_infos)):
            (folder / f"{side}.txt").write_text("".join(f"{name}\n" for name in names), encoding="utf-8")
        for index, name in enumerate(network.input_infos):
            feeds[name].tofile(folder / f"input_{index}")

    def results(self):
        """The outputs, once each name is shown to lead to the network's binding id and shape."""
        failure, network = self.folder / "failure.txt", self._network
        assert not failure.exists(), f"Arm NN: {failure.read_text()} {(self.folder / 'log.txt').read_text()}"
        found = [tuple(map(int, line.split())) for line in (self.folder / "bindings.txt").read_text().splitlines()]
        infos = [*network.input_infos.values(), *network.output_infos.values()]
        assert [row[0] for row in found] == [layer.binding_id for layer in (*network.inputs, *network.outputs)]
        # A size that follows from constant data is unknown in the network, and a number in the file.
        assert not any(shapes_differ(row[1:], info.shape or (1,)) for row, info in zip(found, infos, strict=True))
        outputs = zip(network.output_infos.values(), found[len(network.inputs) :], strict=True)
        return [
            np.fromfile(self.folder / f"output_{index}", info.data_type.numpy).reshape(row[1:] if info.rank else ())
            for index, (info, row) in enumerate(outputs)
        ]


def _installed_20_08():
    """The compiler's options for it."""
    if not Path("/usr/include/armnnDeserializer").is_dir():
        skip_unless_in_ci("Arm NN 20.08 is missing; install the Debian packages libarmnn-dev libarmnn-cpuref-backend22")
    return ['-DBACKENDS=""', "-larmnn", "-larmnnSerializer"]


def _unpacked_23_08():
    """The compiler's options for it. The program starts with the loader and the C library that lie beside it."""
    loader = next(UNPACKED.glob("lib/*/ld-linux*"), None)
    if loader is None:
        skip_unless_in_ci("Arm NN 23.08 is missing; run .ci/unpack_armnn")
    folder = loader.parent
    return [
        f'-DBACKENDS="{folder}/armnn33"',
        f"-I{UNPACKED}/include",
        *(folder / name for name in ("libarmnn.so", "libarmnnSerializer.so")),
        f"-Wl,--dynamic-linker={loader},-rpath={folder}",
        "-Wl,--disable-new-dtags",  # the path then holds for what the libraries load too
        "-Wl,--allow-shlib-undefined",  # they need symbols that the compiler's own C library lacks
    ]


def build_runner(release, program):
    if not shutil.which("g++"):
        skip_unless_in_ci("g++ is missing; install it")
    options = _installed_20_08() if release == OLD else _unpacked_23_08()
    source = Path(__file__).with_name("armnn_runner.cpp")
    subprocess.run(["g++", "-std=c++17", source, "-o", program, *options], check=True)


@pytest.fixture(scope="session")
def run_in_armnn(shared_folder):
    """A function that takes a release and runs jobs whose files were written for it."""

    def run(release, *jobs):
        program = shared_folder / f"armnn_runner_{release}"
        if not program.exists():
            build_runner(release, own := shared_folder / f"{program.name}.{os.getpid()}")
            own.replace(program)  # another worker may be building it too
        subprocess.run([program, *(job.folder for job in jobs)], check=True, timeout=600)

    return run
