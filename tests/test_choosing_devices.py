"""Listing and choosing devices, the reports on edges, and machines without OpenCL."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import netwright as nw
from netwright import layers as L
from netwright.cli.app import app
from support.opencl import Recording

X = np.float32([[-1, 2, -3], [4, -5, 6]])
COMMANDS = [["run"], ["bench", "--runs", "1"], ["profile", "--runs", "1"], ["compare"]]
MAIN = "from netwright.cli import main; main()"


@pytest.fixture(autouse=True)
def network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo(X.shape))
    network.add_output("y", L.absolute(L.cumulative_sum(L.relu(x, name="act"), 1, name="scan"), name="size"))
    nw.save(network, "model.nw")
    np.save("x.npy", X)
    return network


class WithoutScans(Recording):
    def refusal(self, factory, layer):
        return "not here" if layer.name == "scan" and factory.backend_id != "CpuRef" else factory.refusal(layer)


@pytest.fixture
def devices():
    return Recording(["GpuAcc"]).create_factory("GpuAcc", nw.BackendOptions()).devices


def lines_of(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def succeed(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return lines_of(result.stdout)


def test_each_backend_is_listed_with_its_devices(devices):
    lines = succeed("backends")
    assert f"CpuRef the host, through NumPy {np.__version__}" in lines
    assert any(line.startswith("CpuAcc ") and line.endswith("-bit vectors") for line in lines)
    assert {f"GpuAcc 0: {devices[0]} [default]", f"GpuFsa 0: {devices[0]} [default]"} <= set(lines)


@pytest.mark.slow
def test_plug_ins_are_listed_even_if_one_is_broken():
    Path("several.py").write_text(
        "import netwright as nw\n"
        "class Two(nw.IWorkloadFactory):\n"
        "    device, devices = 'right', ['left', 'right']\n"
        "nw.register_backend('Broken', lambda options: 1 / 0)\n"
        "nw.register_backend('Two', Two)\n"
        "nw.register_backend('Plain', nw.IWorkloadFactory)\n"
    )
    command = [sys.executable, "-m", "netwright", "backends", "--plugin", "several.py"]
    assert lines_of(subprocess.check_output(command, text=True))[-4:] == [
        "Broken unavailable: it failed to start with ZeroDivisionError: division by zero",
        "Two 0: left",
        "Two 1: right [default]",
        "Plain available",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_a_command_takes_a_device(command, devices):
    arguments = [*command, "model.nw", "--backends", "GpuAcc,CpuRef", "--device"]
    succeed(*arguments, "0")
    succeed(*arguments, devices[0][:6].upper())
    result = CliRunner().invoke(app, [*arguments, "abacus"], catch_exceptions=False)
    assert result.exit_code == 1
    assert "no device 'abacus'" in result.stderr and f"0: {devices[0]}" in result.stderr


@pytest.mark.slow
def test_profile_and_compare_take_a_device(network, devices):
    backends = ["GpuFsa", "CpuRef"]
    assert not nw.compare(network, against=backends, device=0).first_divergence
    with pytest.raises(nw.NotFoundError, match="no device 99"):
        nw.compare(network, against=backends, device=99)
    with pytest.raises(nw.NotFoundError, match="no device 99"):
        nw.profile(network, backends=backends, device=99)
    with pytest.raises(nw.InvalidArgumentError, match="`device` to `compile`"):
        nw.profile(nw.compile(network, backends), device=0)


def test_the_placement_report_has_each_edge(devices):
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo(X.shape))
    network.add_output("y", L.atan(L.relu(x, name="act")))
    nw.save(network, "edges.nw")
    lines = succeed("run", "edges.nw", "--placement")
    assert {"x caller -> CpuAcc copied", "act CpuAcc -> CpuRef direct", "y CpuRef -> caller copied"} <= set(lines)
    assert f"GpuAcc {devices[0]}" in succeed("run", "edges.nw", "--placement", "--backends", "GpuAcc,CpuRef")


@pytest.mark.parametrize(
    ("import_memory", "workload", "edge"), [(True, "MemImport", "imported"), (False, "MemCopy", "copied")]
)
def test_each_transfer_is_a_row_of_the_profile(network, import_memory, workload, edge):
    model = network.execute_strategy(WithoutScans(["GpuAcc", "CpuRef"], import_memory=import_memory))
    x = nw.aligned_empty(X.shape, X.dtype)
    x[...] = X
    profile = nw.profile(model, {"x": x}, runs=2)
    assert [(row.label, row.workloads[0] if row.is_transfer else row.backend) for row in profile.rows] == [
        ("transfer for act", workload),
        ("act", "GpuAcc"),
        ("transfer for scan", "MemCopy"),
        ("scan", "CpuRef"),
        ("transfer for size", "MemCopy"),
        ("size", "GpuAcc"),
        ("transfer for size", workload),
    ]
    assert [row.output_bytes for row in profile.rows[:3:2]] == [0 if import_memory else X.nbytes, X.nbytes]
    assert profile.summary.splitlines()[-4:] == [
        f"Edge caller -> GpuAcc: x: {edge}",
        "Edge GpuAcc -> CpuRef: act: copied",
        "Edge CpuRef -> GpuAcc: scan: copied",
        f"Edge GpuAcc -> caller: y: {edge}",
    ]


@pytest.fixture(params=["no pyopencl", "no driver"])
def without_opencl(request, tmp_path):
    """A function that runs a script on such a machine, and the remedy that users should be given there."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OCL_ICD")}
    if request.param == "no pyopencl":
        prelude, remedy = "import sys; sys.modules['pyopencl'] = None\n", "`opencl` extra"
    else:
        pytest.importorskip("pyopencl")
        (tmp_path / "vendors").mkdir()
        environment["OCL_ICD_VENDORS"] = str(tmp_path / "vendors")
        # The loader in pyopencl's wheels also looks in the package's own folder.
        prelude = "import os, pyopencl; os.environ['PYOPENCL_HOME'] = os.environ['OCL_ICD_VENDORS']\n"
        remedy = "pyopencl[pocl]"

    def python(script, *arguments, status=0):
        command = [sys.executable, "-W", "always::UserWarning", "-c", prelude + script, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert result.returncode == status, result.stderr
        return result

    return python, remedy


@pytest.mark.slow
def test_without_opencl_a_list_falls_through_with_one_warning(without_opencl):
    python, remedy = without_opencl
    script = """
import numpy as np, netwright as nw
for backends in None, ["GpuFsa", "GpuAcc", "CpuRef"]:
    model = nw.compile(nw.load("model.nw"), backends)
    print(model.placement["act"], *model.run({"x": np.load("x.npy")})["y"].ravel())
"""
    result = python(script)
    assert result.stdout.splitlines() == [f"{name} 0.0 2.0 2.0 4.0 4.0 10.0" for name in ("CpuAcc", "CpuRef")]
    assert result.stderr.count("Warning") == 1
    assert result.stderr.startswith("<string>:") and remedy in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("command", [["profile", "--runs", "1"], ["compare", "model.nw"]], ids=lambda each: each[0])
def test_without_opencl_a_command_warns_once(without_opencl, command):
    python, remedy = without_opencl
    result = python(MAIN, *command, "model.nw", "--backends", "GpuFsa,GpuAcc,CpuRef")
    assert result.stderr.count("warning:") == 1
    assert remedy in result.stderr


@pytest.mark.slow
def test_without_opencl_the_list_and_the_error_say_why(without_opencl):
    python, remedy = without_opencl
    result = python(MAIN, "backends")
    unavailable = [line.split()[0] for line in result.stdout.splitlines() if "unavailable: " in line and remedy in line]
    assert (unavailable, result.stderr) == (["GpuAcc", "GpuFsa"], "")
    assert remedy in python(MAIN, "run", "model.nw", "--backends", "GpuAcc", status=1).stderr
