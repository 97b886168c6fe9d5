"""Long commands show progress on a terminal, and nowhere else."""

import os
import re
import select
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
from typer.testing import CliRunner

import netwright as nw
from netwright import layers as L
from netwright.cli import frame
from netwright.cli.app import app
from netwright.core.progress import Count, displaying
from support.networks import normal, start

# The rule waits for a line of input, so the test decides how long the command is.
WAITING_RULE = """
import sys
import netwright as nw

@nw.rule()
def wait(layer):
    if layer.name == "last":
        print("waiting", flush=True)
        sys.stdin.readline()
"""
COMMAND = [sys.executable, "-m", "netwright", "optimize", "model.nw", "out.nw", "--rules", "waiting.py"]


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERM", "xterm")
    (tmp_path / "waiting.py").write_text(WAITING_RULE)
    network, x = start(1, 8)
    network.add_output("y", L.tanh(L.fully_connected(x, normal(16, 8)) * 2, name="last"))
    nw.save(network, "model.nw")


@pytest.mark.slow
def test_a_terminal_shows_counts_and_is_left_clean():
    pty = pytest.importorskip("pty")
    screen, terminal = pty.openpty()
    with subprocess.Popen(COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while b"6 of 7 layers" not in shown and len(shown) < 200_000 and select.select([screen], [], [], 60)[0]:
            shown += os.read(screen, 4096)
        printed, _ = process.communicate(b"\n")
    with suppress(OSError):  # how Linux ends a terminal's output
        while data := os.read(screen, 4096):
            shown += data
    os.close(screen)
    assert process.returncode == 0
    assert re.search(rb"Optimizing [^\r]*6 of 7 layers", shown)
    assert shown.endswith(b"\x1b[2K")  # the line is erased
    assert printed.startswith(b"waiting\n")
    assert printed.endswith(b"Wrote out.nw\n")
    assert b"\x1b" not in printed


@pytest.mark.slow
def test_a_pipe_gets_nothing(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(COMMAND, **pipes) as process:
        assert process.stdout.readline() == b"waiting\n"
        select.select([process.stderr], [], [], 1.5)  # long enough for a display to begin
        _, complaints = process.communicate(b"\n")
    assert (process.returncode, complaints) == (0, b"")


class Recorded(list):
    """Each count with its activity's label."""

    @contextmanager
    def __call__(self, activity):
        self.label = activity.label
        yield

    def count(self, unit, total):
        self.append((self.label, count := Count(unit, total)))
        return count


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("validate model.nw", [("Loading", "layers", 7), ("Checking weights", "tensors", 2)]),
        ("optimize model.nw out.nw --verify", [("Optimizing", "layers", 7), ("Saving", "bytes", 16 * 8 * 4)]),
        ("convert model.nw out.onnx --verify", [("Converting", "layers", 7), ("Loading", "nodes", 3)]),
        ("run model.nw --backends CpuRef", [("Compiling", "workloads", 2)]),
        ("compare model.nw", [("Comparing", "tensors", 4)]),
        ("bench model.nw --runs 9", [("Timing", "runs", 9)]),
    ],
)
def test_each_command_counts_its_work(arguments, expected, monkeypatch):
    counts = Recorded()
    monkeypatch.setattr(frame, "showing_progress", lambda: displaying(counts))
    monkeypatch.setattr("netwright.core.progress.Count", counts.count)
    result = CliRunner().invoke(app, arguments.split())
    assert result.exit_code == 0, result.output
    assert set(expected) <= {(label, count.unit, count.done) for label, count in counts}
    assert all(count.total in (None, count.done) for _, count in counts)


def test_the_library_prints_nothing(capfd):
    nw.compile(nw.optimize(nw.load("model.nw"), verify=True))
    assert capfd.readouterr() == ("", "")
