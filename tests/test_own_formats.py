"""Formats that users register."""

import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from typer.testing import CliRunner

import netwright as nw
from netwright import layers as L
from netwright.cli.app import app
from netwright.formats import registry
from netwright.layers.control.stand_in import rereaders

X = np.array([-1, 0, 2], np.float32)
PLUGIN = """
import netwright as nw

def read(path):
    network = nw.INetwork()
    network.add_output("y", network.add_input("x", nw.TensorInfo((3,))) * float(path.read_text()))
    return network

nw.register_format(".gain", reader=read)
"""


@pytest.fixture(autouse=True)
def forget_formats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables = [(table, dict(table)) for table in (registry._readers, registry._writers, rereaders)]
    yield
    for table, before in tables:
        table.clear()
        table.update(before)


def read_chain(path):
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo(("size",)))
    for function in path.read_text().split():
        x = L.activation(x, function)
    network.add_output("y", x)
    return network


class ChainWriter(nw.IStrategy):
    def __init__(self, path, *, separator="\n"):
        self.path, self.separator, self.words = path, separator, []

    def execute_strategy(self, layer, descriptor, constants, name, binding_id):
        self.words += [descriptor.function.value] if layer.computes else []

    def finish_strategy(self):
        self.path.write_text(self.separator.join(self.words))


@pytest.fixture
def chain(tmp_path):
    nw.register_format(".Chain", reader=read_chain, writer=ChainWriter)
    (path := tmp_path / "model.chain").write_text("relu\nsigmoid")
    return path


def test_load_and_save_use_it_with_shapes_and_options(chain, tmp_path):
    network = nw.load(chain, shapes={"x": (3,)})
    assert network.input_infos["x"].shape == (3,)
    np.testing.assert_allclose(nw.compile(network, ["CpuRef"]).run({"x": X})["y"], 1 / (1 + np.exp(-X.clip(0))), 1e-6)
    nw.save(network, "again.CHAIN", separator=" ")
    assert (tmp_path / "again.CHAIN").read_text() == "relu sigmoid"
    with pytest.raises(nw.NotFoundError, match=r"no option of \.chain files named 'opset'.*'separator'"):
        nw.save(network, "again.chain", opset=17)
    nw.register_format(".chain", writer=lambda path, **options: ChainWriter(path, **options))
    nw.save(nw.load(chain), "again.chain", separator="+")
    assert (tmp_path / "again.chain").read_text() == "relu+sigmoid"


def test_a_reader_gets_the_arguments_that_it_names(chain):
    seen = []
    nw.register_format(".chain", reader=lambda path, shapes: seen.append(shapes) or read_chain(path))
    nw.load(chain, shapes={"x": [5]})
    assert seen == [{"x": (5,)}]


def test_a_reader_is_held_to_the_limits(chain):
    with pytest.raises(nw.FileError, match=r"model\.chain.*over the limit of 2"):
        nw.load(chain, limits=nw.Limits(layers=2))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("no such function", "cannot be read.*'no'"),  # and not "is text", which this format is
        ("version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (None, "check the path"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(chain, content, message):
    chain.unlink() if content is None else chain.write_text(content)
    with pytest.raises(nw.FileError, match=rf"model\.chain: .*{message}"):
        nw.load(chain)


@pytest.mark.parametrize(
    ("suffix", "functions", "message"),
    [
        ("acme", {"reader": read_chain}, "a dot and one word"),
        (".tar.gz", {"reader": read_chain}, "a dot and one word"),
        (read_chain, {}, "a dot and one word"),
        (".acme", {}, "a reader, a writer or both"),
        (".acme", {"reader": "read_chain"}, "`reader` takes a function"),
        (".acme", {"reader": read_chain, "writer": ChainWriter(None)}, "`writer` takes a function, a class"),
    ],
)
def test_bad_arguments_register_nothing(suffix, functions, message):
    with pytest.raises(nw.InvalidArgumentError, match=message):
        nw.register_format(suffix, **functions)
    with pytest.raises(nw.FileError, match="the suffix picks the format"):
        nw.load("model.acme")


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"reader": lambda path: None}, "must return an INetwork, not None"),
        ({"reader": lambda path, mode: None}, r"cannot be called as reader\(path\)"),
        ({"reader": "no_such_module:read"}, "no_such_module:read, which cannot be imported"),
        ({"reader": "math:pi"}, "needs a function or a class"),
        ({"writer": lambda network, path: None}, r"cannot be called as writer\(path"),
        ({"writer": lambda path: None}, "must make an IStrategy, not None"),
    ],
)
def test_a_function_that_does_not_fit_is_not_taken_for_a_bad_file(chain, functions, message):
    nw.register_format(".chain", **functions)
    with pytest.raises(nw.NetwrightError, match=message):
        nw.save(nw.load(chain), "again.chain")


def test_a_rereader_replaces_a_stand_in_after_an_edit(chain):
    def reread(descriptor, inputs):
        return [L.reverse(inputs[0], 0)] if inputs[0].info.is_static else None

    nw.register_format(".chain", reader=read_chain, rereader=reread)
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo(("size",)))
    flip = L.StandInDescriptor(operator="Flip", outputs=(x.info,), source_format=".chain")
    network.add_output("y", network.add_layer(flip, [x]).output)
    nw.fix_dimension(network, "size", 3)
    np.testing.assert_array_equal(nw.compile(network, ["CpuRef"]).run({"x": X})["y"], X[::-1])


def test_the_command_sees_a_plug_ins_format(tmp_path):
    (tmp_path / "gains.py").write_text(PLUGIN)
    (tmp_path / "model.gain").write_text("2.5")
    result = CliRunner().invoke(app, ["convert", "model.gain", "model.onnx", "--plugin", "gains.py"])
    assert result.exit_code == 0, result.output
    np.testing.assert_array_equal(onnxruntime.InferenceSession("model.onnx").run(None, {"x": X})[0], 2.5 * X)


@pytest.mark.slow
def test_an_unknown_suffix_loads_the_installed_plug_ins_and_no_other_formats_library(tmp_path):
    (tmp_path / "gains.py").write_text(PLUGIN)
    (tmp_path / "model.gain").write_text("2.5")
    (record := tmp_path / "gains-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: gains\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[netwright.plugins]\ngains = gains\n")
    script = "import sys, netwright as nw; nw.load('model.gain'); assert not {'onnx', 'flatbuffers'} & set(sys.modules)"
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONPATH": path})
