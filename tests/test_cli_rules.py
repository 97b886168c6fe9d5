from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import netwright as nw
from netwright import layers as L
from netwright.cli.app import app

HEADER = "import netwright as nw\nfrom netwright import layers as L\n"
RIGHT = "right = nw.Rule('twice', lambda x: L.exp(L.absolute(x)), lambda x: L.maximum(L.exp(x), L.exp(-x)))\n"
WRONG = "wrong = nw.Rule('no_abs', lambda x: L.exp(L.absolute(x)), lambda x: L.exp(x))\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((1, 2, 4, 4)))
    x = L.convolution2d(x, np.full((3, 2, 1, 1), 0.5, np.float32), layout="NCHW", name="conv")
    network.add_output("y", L.exp(L.absolute(x, name="size"), name="grow"))
    nw.save(network, "in.nw")


def netwright(line, status=0, rules=None):
    if rules:
        Path("mine.py").write_text(HEADER + rules)
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())


def test_own_rules_are_applied_verified_and_reported():
    idle = "idle = nw.Rule('idle', lambda x: L.sqrt(x), lambda x: x)\n"
    said = netwright("optimize in.nw out.nw --rules mine.py --verify --no-default-rules", rules=RIGHT + idle)
    assert "twice at " in said and "idle never fired" in said and "Verified 1 of 1" in said
    assert "No divergence" in netwright("compare in.nw out.nw")


def test_a_rules_list_chooses():
    assert "no_abs" not in netwright("optimize in.nw out.nw --rules mine.py", rules=WRONG + RIGHT + "RULES = [right]")


@pytest.mark.parametrize(("text", "cause"), [("x = 1", "defines no rule"), ("RULES = [len]", "list of rules")])
def test_a_file_without_rules_is_refused(text, cause):
    assert cause in netwright("optimize in.nw out.nw --rules mine.py", 1, text)


def test_a_wrong_rule_leaves_a_reproducer_and_nothing_else():
    Path("out.reproducer.npz").write_text("mine")
    said = netwright("optimize in.nw out.nw --rules mine.py --verify", 1, WRONG)
    assert "'no_abs'" in said and "out.reproducer-2.nw" in said
    assert not Path("out.nw").exists() and Path("out.reproducer.npz").read_text() == "mine"
    netwright("optimize out.reproducer-2.nw wrong.nw --rules mine.py --no-default-rules")
    assert "rule 'no_abs'" in netwright("compare out.reproducer-2.nw wrong.nw -i out.reproducer-2.npz", 3)


def test_verifying_on_given_inputs():
    np.save("plus.npy", np.ones((1, 2, 4, 4), np.float32))
    np.save("minus.npy", -np.load("plus.npy"))
    netwright("optimize in.nw out.nw --rules mine.py --verify -i plus.npy", rules=WRONG)
    netwright("optimize in.nw out.nw --rules mine.py --verify -i minus.npy --reproducer here.nw", 1)
    assert Path("here.nw").exists() and Path("here.npz").exists()


@pytest.mark.parametrize(("body", "cause"), [("1 / 0", "ZeroDivisionError"), ("layer.inputs['z']", "no input slot")])
def test_an_exception_in_a_rule_gives_its_line(body, cause):
    said = netwright("optimize in.nw out.nw --rules mine.py", 1, f"@nw.rule()\ndef broken(layer):\n    return {body}")
    assert "line 5 of mine.py" in said and cause in said and "'broken'" in said


def test_explain():
    assert "'twice' fires at" in netwright("optimize in.nw --rules mine.py --explain twice grow", rules=RIGHT)
    assert "does not fire at" in netwright("optimize in.nw --explain fold_constants conv")
    assert "no rule 'nothing'" in netwright("optimize in.nw --explain nothing conv", 1)


def test_layout_and_float16():
    np.save("small.npy", np.linspace(-1, 1, 32).reshape(1, 2, 4, 4))  # exp of larger values overflows float16
    netwright("optimize in.nw out.nw --layout nhwc --float16 --verify -i small.npy")
    (conv,) = (layer for layer in nw.load("out.nw").layers if layer.type_name == "Convolution2d")
    assert (conv.descriptor.layout, conv.output.info.data_type) == (nw.DataLayout.NHWC, nw.DataType.FLOAT16)
    assert "No divergence" in netwright("compare in.nw out.nw")
    assert "NCHW" in netwright("optimize in.nw out.nw --layout sideways", 1)


def test_comparing_backends():
    said = netwright("compare in.nw --backends CpuRef --against CpuAcc,CpuRef --all")
    assert "CpuAcc" in said and "No divergence" in said
