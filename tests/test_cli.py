import os
import signal
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.cli import main
from support.commands import fail, save_identity, succeed

COMMAND = [sys.executable, "-m", "netwright"]
A = np.arange(6, dtype=np.float32).reshape(2, 3)
B = np.full((2, 3), 10, np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_difference("sub.nw")
    np.save("a.npy", A)
    np.save("b.npy", B)
    return tmp_path


def save_difference(path, inputs=("a", "b"), outputs=("y",), name=None):
    network = nw.INetwork()
    a, b = (network.add_input(each, nw.TensorInfo(("batch", 3))) for each in inputs)
    difference = L.subtract(a, b, name=name)
    for index, output in enumerate(outputs):
        network.add_output(output, difference + index if index else difference)
    nw.save(network, path)


def save_dense(path):
    network = nw.INetwork("dense")
    network.metadata.update(author="Ada", blob=b"\0" * 7)
    x = network.add_input("x", nw.TensorInfo(("batch", 3)))
    network.add_output("y", L.fully_connected(x, np.full((40, 3), 1.25), name="fc") + np.arange(40.0))
    nw.save(network, path)


def process(*arguments, **environment):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, env=os.environ | environment)


def test_the_installed_script_is_main():
    (script,) = set(entry_points(group="console_scripts", name="netwright"))
    assert script.load() is main
    assert succeed("--version") == [f"netwright {nw.__version__}"]


@pytest.mark.slow
def test_help_imports_nothing_heavy():
    result = process("--help", PYTHONPROFILEIMPORTTIME="1")
    assert {"inspect", "validate", "optimize", "convert", "run"} <= set(result.stdout.split())
    imported = set(result.stderr.split())
    assert "numpy" in imported
    assert not imported & {"onnx", "llvmlite"}


def test_inspect():
    save_dense("dense.nw")
    lines = succeed("inspect", "dense.nw")
    expected = ["x float32[batch, 3]", "y float32[batch, 40]", "author Ada", "blob 7 bytes", "FullyConnected 1"]
    assert {*expected, "Layers: 2", "Parameters: 160 (640 bytes)"} <= set(lines)
    assert any(line.startswith("fc = FullyConnected(") for line in succeed("inspect", "dense.nw", "--layers"))


def test_validate_reads_the_weights():
    save_dense("dense.nw")
    assert succeed("validate", "dense.nw") == ["dense.nw is valid"]
    path = Path("dense.nw")
    path.write_bytes(path.read_bytes().replace(np.float32(1.25).tobytes(), np.float32(2).tobytes(), 1))
    assert "dense.nw" in fail("validate", "dense.nw")


@pytest.mark.parametrize("option", [[], ["-o"], ["--output"]])
def test_optimize_and_convert(option):
    save_dense("dense.nw")
    assert {"fuse_bias 1", "Layers: 2 -> 1"} <= set(succeed("optimize", "dense.nw", *option, "small.nw"))
    np.testing.assert_array_equal(nw.load("small.nw").layer("fc").inputs["bias"].constant, np.arange(40))
    succeed("convert", "dense.nw", *option, "copy.nw")
    assert Path("copy.nw").read_bytes() == Path("dense.nw").read_bytes()


def test_a_model_can_be_optimized_in_place():
    save_dense("dense.nw")
    succeed("optimize", "dense.nw", "dense.nw")
    assert "No rule applied" in succeed("optimize", "dense.nw", "dense.nw")


@pytest.mark.parametrize(
    "sources",
    [
        ["a.npy", "b.npy"],
        ["b=b.npy", "a=a.npy"],
        ["b.npy", "a=a.npy"],
        ["named.npz"],
        ["ordered.npz"],
        ["b=named.npz", "a.npy"],
    ],
)
def test_ways_to_give_inputs(sources):
    np.savez_compressed("named.npz", b=B, a=A)
    np.savez("ordered.npz", A, B)
    succeed("run", "sub.nw", *(f"--input={source}" for source in sources), "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), A - B)


def test_names_and_paths_may_hold_any_character():
    outputs = ("file", "allow_pickle", "a/b:0", "../up", "/root", "é=1")
    save_difference("odd.nw", inputs=("p", "p=q"), outputs=outputs)
    np.save("lr=1, é.npy", A)
    np.save("x=y.npy", B)
    succeed("run", "odd.nw", "-i", "p=q=x=y.npy", "-i", "lr=1, é.npy", "-o", "out.npz")
    with np.load("out.npz") as archive:
        assert tuple(archive) == outputs
        for index, name in enumerate(outputs):
            np.testing.assert_array_equal(archive[name], A - B + index)


def test_outputs_are_summarized():
    assert "y float32[2, 3] [-10, -9, -8, -7, -6, -5]" in succeed("run", "sub.nw", "-i", "a.npy", "-i", "b.npy")
    save_identity("same.nw", nw.TensorInfo(("n",)))
    np.save("x.npy", [*range(9), np.nan])
    assert "y float32[10] min 0, max 8, mean 4, 1 not finite" in succeed("run", "same.nw", "-i", "x.npy")


@pytest.mark.parametrize(("options", "batch"), [([], 1), (["--dim", "batch=4"], 4), (["--shape", "b=5,3"], 5)])
def test_random_inputs(options, batch):
    succeed("run", "sub.nw", *options, "--seed", "7", "-o", "y.npy")
    rng = np.random.default_rng(7)
    a, b = (rng.standard_normal((batch, 3), np.float32) for _ in "ab")
    np.testing.assert_array_equal(np.load("y.npy"), a - b)


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("data_type", nw.DataType)
def test_every_type_is_drawn_written_and_read_back(data_type):
    save_identity("same.nw", nw.TensorInfo((None, 5), data_type))
    succeed("run", "same.nw", "--shape", "4,5", "-o", "first.npy")
    succeed("run", "same.nw", "-i", "first.npy", "-o", "second.npy")
    first = np.load("first.npy")
    assert (first.shape, first.dtype) == ((4, 5), "float32" if data_type == "bfloat16" else data_type.numpy)
    assert first.min() < first.max()
    np.testing.assert_array_equal(np.load("second.npy"), first)


@pytest.mark.slow
def test_placement_gives_the_reason_for_a_fallback():
    Path("idle.py").write_text(
        "import netwright as nw\n"
        "class Idle(nw.IWorkloadFactory):\n"
        "    backend_id, workloads = nw.BackendId('Idle'), nw.WorkloadRegistry()\n"
        "nw.register_backend('Idle', Idle)\n"
    )
    save_dense("dense.nw")
    options = ["--backends", "Idle,CpuRef", "--threads", "1", "--no-optimize", "--placement"]
    lines = [
        " ".join(line.split()) for line in process("run", "dense.nw", "--plugin=idle.py", *options).stdout.split("\n")
    ]
    assert {"fc CpuRef not Idle: it has no workload for FullyConnected", "CpuRef 2"} <= set(lines)


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("inspect missing.nw", "missing.nw: cannot be read"),
        ("inspect a.npy", "suffix"),
        ("validate folder.nw", "folder.nw"),
        ("convert sub.nw", "name the file to write"),
        ("convert sub.nw one.nw -o two.nw", "given twice"),
        ("optimize sub.nw out.txt", "suffix"),
        ("convert sub.nw nowhere/out.nw", "cannot be written"),
        ("run sub.nw -i missing.npy", "missing.npy: cannot be read"),
        ("run sub.nw -i a=missing.npy", "error: missing.npy: cannot be read"),
        ("run sub.nw -i text.npy", "text.npy: is not a .npy file"),
        ("run sub.nw -i text.npz", "text.npz: is not a .npz file"),
        ("run sub.nw -i cut.npy", "cut.npy: is not a .npy file"),
        ("run sub.nw -i pickled.npy", "pickled.npy: is not a .npy file"),
        ("run sub.nw -i sub.nw", "sub.nw: "),
        ("run sub.nw -i a.npy", "'b' is missing"),
        ("run sub.nw -i c=a.npy", "there is no input 'c'"),
        ("run sub.nw -i a=a.npy -i a=b.npy", "given twice"),
        ("run sub.nw -i a.npy -i a.npy -i b.npy", "b.npy: no input is left"),
        ("run sub.nw -i a.npy -i wide.npy -o old.npz", "has the shape [2, 4]"),
        ("run sub.nw -i a.npy --dim batch=3", "has the shape [2, 3]"),
        ("run sub.nw --dim bach=2", "choose from 'batch'"),
        ("run sub.nw --dim batch=-1", "NAME=SIZE"),
        ("run sub.nw --dim batch=99999999999999999999", "use other sizes"),
        ("run sub.nw --dim batch=2 --shape a=3,3", "makes it 3"),
        ("run sub.nw --shape a=3,4", "has the shape [3, 4]"),
        ("run sub.nw --shape 3,3", "NAME=SIZES"),
        ("run sub.nw --backends Cpu", "there is no backend 'Cpu'"),
        ("run sub.nw -o out.png", "use one of .npy, .npz, .txt"),
        ("run two.nw -o out.npy", "holds one array"),
        ("run sub.nw --plugin missing.py", "missing.py: cannot be read"),
        ("run sub.nw --plugin a.npy", "ends in .py"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_no_file(command, expected, folder):
    Path("folder.nw").mkdir()
    for name in ("text.npy", "text.npz", "old.npz"):
        Path(name).write_text("1, 2, 3")
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:-4])
    np.save("pickled.npy", np.array([{}], object))
    np.save("wide.npy", np.ones((2, 4), np.float32))
    save_difference("two.nw", outputs=("y", "z"))

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in folder.iterdir()}

    before = contents()
    assert expected in fail(*command.split())
    assert contents() == before


def test_names_are_printed_whole_and_as_text():
    name = "[bold]:smile:[/x]\x1b[2J\n" + "long" * 100
    shown = name.replace("\x1b", r"\x1b").replace("\n", r"\n")
    save_difference("odd.nw", inputs=(name, "b"), outputs=(name,), name=name)
    for command in (["inspect", "odd.nw", "--layers"], ["run", "odd.nw", "--placement"]):
        text = "\n".join(succeed(*command))
        assert text.count(shown) >= 3
        assert "\x1b" not in text
    assert r"[red]\x1b[2J.nw" in fail("inspect", "[red]\x1b[2J.nw")


@pytest.mark.slow
def test_a_name_that_the_terminal_cannot_encode_is_escaped():
    save_difference("odd.nw", outputs=("é",))
    assert r"\xe9" in process("inspect", "odd.nw", PYTHONIOENCODING="ascii").stdout


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="uses POSIX pipes")
def test_a_closed_pipe_is_quiet_and_loses_no_output():
    read, write = os.pipe()
    os.close(read)
    result = subprocess.run([*COMMAND, "run", "sub.nw", "-o", "y.npy"], stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    assert (result.returncode, result.stderr) == (1, b"")
    assert np.load("y.npy").shape == (1, 3)


@pytest.mark.slow
def test_ctrl_c():
    Path("interrupt.py").write_text(
        "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\nsignal.raise_signal(signal.SIGINT)\n"
    )
    result = process("run", "sub.nw", "--plugin", "interrupt.py")
    assert (result.returncode, result.stderr) == (128 + signal.SIGINT, "error: interrupted\n")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import not_installed", "ModuleNotFoundError"),
        ("def (", "SyntaxError"),
        ("json.loads('{')", "JSONDecodeError"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
def test_a_failing_plug_in_is_named_with_its_line(code, cause, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("bad.py").write_text(f"import json\n{code}\n")
    (message,) = fail("--plugin", "bad.py", "inspect", "sub.nw").splitlines()
    assert "the plug-in bad.py failed at line 2 of" in message
    assert cause in message


def test_plug_ins_load_once_and_replace_no_module(folder, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("other").mkdir()
    Path("beside_the_plug_in.py").write_text("WORD = 'first'")
    Path("os.py").write_text("from beside_the_plug_in import WORD\nprint(WORD)")
    Path("other/os.py").write_text("print('second')")
    nw.load_plugins("os.py", folder / "os.py", "other/os.py")
    nw.load_plugins("os.py")
    assert capsys.readouterr().out == "first\nsecond\n"
    assert sys.modules["os"] is os


@pytest.mark.slow
def test_a_broken_installed_plug_in_is_skipped(folder):
    Path("acme-1.dist-info").mkdir()
    Path("acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    Path("acme-1.dist-info/entry_points.txt").write_text("[netwright.plugins]\nbad = bad\ngood = good:register\n")
    Path("bad.py").write_text("\n1 / 0")
    Path("good.py").write_text("def register():\n    print('registered')")
    result = process("validate", "sub.nw", PYTHONPATH=str(folder))
    assert (result.returncode, result.stdout) == (0, "registered\nsub.nw is valid\n")
    (warning,) = result.stderr.splitlines()
    assert all(part in warning for part in ("warning: ", "'bad'", "line 2", "ZeroDivisionError"))


def test_a_default_size_that_is_too_small_says_how_to_set_it():
    network = nw.INetwork()
    image = network.add_input("image", nw.TensorInfo((1, "side", "side", 3)))
    network.add_output("y", L.convolution2d(image, np.ones((2, 3, 3, 3))))
    nw.save(network, "conv.nw")
    assert "--dim" in fail("run", "conv.nw")
    assert succeed("run", "conv.nw", "--dim", "side=5")[-1].startswith("y float32[1, 3, 3, 2]")
