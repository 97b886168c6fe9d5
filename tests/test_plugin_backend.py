"""The example package, found by its entry point as if pip had installed it."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "examples" / "plugin_backend"
METADATA = tomllib.loads((PACKAGE / "pyproject.toml").read_text(encoding="utf-8"))
(MODULE,) = (PACKAGE / f"{name}.py" for name in METADATA["tool"]["setuptools"]["py-modules"])


@pytest.fixture
def python(tmp_path):
    project = METADATA["project"]
    info = tmp_path / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    groups = project["entry-points"].items()
    lines = [line for group, entries in groups for line in (f"[{group}]", *map(" = ".join, entries.items()))]
    (info / "entry_points.txt").write_text("\n".join(lines))
    shutil.copy(MODULE, tmp_path)

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment)
        assert result.returncode == 0, result.stderr
        return [" ".join(line.split()) for line in result.stdout.splitlines()]

    return run


def test_it_is_under_100_lines():
    assert len(MODULE.read_text(encoding="utf-8").splitlines()) < 100


@pytest.mark.slow
def test_the_command_lists_it(python):
    assert "Float64 the host, in double precision" in python("-m", "netwright", "backends")


@pytest.mark.slow
def test_compile_loads_it_only_when_it_is_named(python):
    script = """
import sys, numpy as np, netwright as nw
network = nw.INetwork()
x = network.add_input("x", nw.TensorInfo((3,)))
network.add_output("y", nw.layers.fully_connected(x, np.ones((1, 3)), name="sum"))
nw.compile(network, ["CpuRef"])
print("netwright_float64" in sys.modules)
model = nw.compile(network, backends=["Float64"])
print(model.placement["sum"], *model.run({"x": np.float32([1e8, 1, -1e8])})["y"])
"""
    assert python("-c", script) == ["False", "Float64 1.0"]  # a float32 sum in that order gives 0


@pytest.mark.slow
def test_it_passes_every_conformance_case(python):
    script = """
from netwright.testing import check_backend, layer_cases
for case in layer_cases():
    if check_backend("Float64", case) is None:
        print(*(layer.descriptor.default_name() for layer in case.network().layers if layer.computes))
"""
    taken = python("-c", script)
    kinds = """absolute add batch_mat_mul batch_normalization cos divide exp fully_connected log multiply negative power
    rsqrt sin softmax sqrt square subtract tan"""
    assert set(" ".join(taken).split()) >= set(kinds.split())  # it runs other kinds in parts
    assert len(taken) == 81
