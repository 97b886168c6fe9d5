"""Running .armnn files in Debian's Arm NN 20.08."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.skipping import skip_unless_in_ci

PACKAGES = "g++ libarmnn-dev libarmnn-cpuref-backend22"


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
        bindings = zip((*network.inputs, *network.outputs), infos, strict=True)
        assert found == [(layer.binding_id, *(info.shape or (1,))) for layer, info in bindings]
        return [
            np.fromfile(self.folder / f"output_{index}", info.data_type.numpy).reshape(info.shape)
            for index, info in enumerate(network.output_infos.values())
        ]


@pytest.fixture(scope="session")
def run_in_armnn(tmp_path_factory):
    """A function that runs jobs."""
    if not (shutil.which("g++") and Path("/usr/include/armnnDeserializer").is_dir()):
        skip_unless_in_ci(f"Arm NN is missing; install the Debian packages {PACKAGES}")
    program = tmp_path_factory.getbasetemp() / "armnn_runner"
    if not program.exists():
        source = Path(__file__).with_name("armnn_runner.cpp")
        subprocess.run(["g++", "-std=c++17", source, "-o", program, "-larmnn", "-larmnnSerializer"], check=True)
    return lambda *jobs: subprocess.run([program, *(job.folder for job in jobs)], check=True, timeout=600)
