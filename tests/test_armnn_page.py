"""Every name and flag that docs/armnn.md gives as ours exists."""

import ast
import inspect
import re
from pathlib import Path

import pytest
import typer.main

import netwright as nw
from netwright import layers as L
from netwright.backends import reference
from netwright.cli.app import app
from netwright.strategies import rules

PAGE = (Path(__file__).parent.parent / "docs" / "armnn.md").read_text(encoding="utf-8")
SECOND_COLUMN = re.findall(r"^\|[^|]*\|(.*)\|$", PAGE, re.MULTILINE)
OURS = sorted({code for cell in SECOND_COLUMN for code in re.findall("`(.*?)`", cell)})
COMMANDS = [code for code in OURS if code.startswith("netwright ")] + re.findall("^netwright .*", PAGE, re.MULTILINE)


@pytest.fixture(scope="module")
def roots():
    network = nw.INetwork()
    slot = L.relu(network.add_input("x", nw.TensorInfo((1,))))
    network.add_output("y", slot)
    objects = {"network": network, "layer": slot.layer, "slot": slot, "model": nw.compile(network, ["CpuRef"])}
    return {"nw": nw, "L": L, "rules": rules, "reference": reference, **objects}


@pytest.mark.parametrize("code", [code for code in OURS if code not in COMMANDS])
def test_a_name_exists_and_takes_its_keywords(code, roots):
    if code.startswith("opencl."):
        pytest.importorskip("pyopencl")
        from netwright.backends import opencl

        roots = {"opencl": opencl}
    node = ast.parse(code, mode="eval").body
    value = eval(code.partition("(")[0], dict(roots))
    if isinstance(node, ast.Call):
        inspect.signature(value).bind_partial(**{keyword.arg: None for keyword in node.keywords})


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_exists_and_takes_its_flags(line):
    _, name, *words = line.split()
    parameters = typer.main.get_command(app).commands[name].params
    flags = {flag for parameter in parameters for flag in (*parameter.opts, *parameter.secondary_opts)}
    assert {word for word in words if word.startswith("-")} <= flags


def test_the_tables_were_found():
    assert "nw.load" in OURS and "netwright bench --runs N" in COMMANDS
