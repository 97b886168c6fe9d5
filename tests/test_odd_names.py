"""Names and paths are the user's text, whatever they hold."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import netwright as nw
from netwright import layers as L
from netwright.backends.cpu.runtime import jit
from netwright.core.runtime.backend import registered_backends
from netwright.formats.onnx.writing import files
from support.commands import succeed
from support.opencl import Recording

MARK = "zqzq"
ODD = f"{MARK} é名🙂\u202e/../\\ \"'`\n\r\t*/ /* // ; # %s {{0}} $x <&> =,:@NHWC"
INPUT, SECOND, OUTPUT, LAYER, TENSOR, SIZE = (f"{role}{ODD}{role}" for role in ("i", "j", "o", "l", "t", "d"))
SUFFIXES = [".NW", ".ONNX", ".TfLite", ".ARMNN"]
FOLDER = Path("mes modèles 模型 (1)")
X = np.linspace(-1, 1, 2 * 4 * 4 * 3, dtype=np.float32).reshape(2, 4, 4, 3)
WEIGHTS = np.linspace(-1, 2, 100 * 3, dtype=np.float32).reshape(100, 3)
FEEDS = {INPUT: X, SECOND: X[::-1].copy()}
EXPECTED = np.maximum((X + X[::-1]) @ WEIGHTS.T, 0).mean((1, 2)) ** 2


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FOLDER.mkdir()


def odd_network(batch=SIZE):
    network = nw.INetwork(ODD)
    x, y = (network.add_input(name, nw.TensorInfo((batch, 4, 4, 3))) for name in FEEDS)
    features = L.convolution2d(L.add(x, y, name=ODD), WEIGHTS.reshape(100, 1, 1, 3), name=LAYER)
    pooled = L.global_average_pooling2d(L.relu(features, name=f"{ODD}\\"), name=f"\n{ODD}")
    pooled.name = TENSOR
    network.add_output(OUTPUT, pooled * pooled)
    return network


def saved(suffix):
    path = FOLDER / f"réseau v1.2{suffix}"
    nw.save(odd_network(2 if suffix == ".ARMNN" else SIZE), path)
    return str(path)


def check(results):
    np.testing.assert_allclose(results[OUTPUT], EXPECTED, atol=1e-4)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_keeps_names(suffix):
    network = nw.load(saved(suffix))
    assert (list(network.input_infos), list(network.output_infos)) == ([INPUT, SECOND], [OUTPUT])
    if suffix != ".TfLite":  # which names tensors only
        assert network.layer(LAYER).type_name.startswith("Convolution")
    if suffix != ".ARMNN":  # which names layers only
        assert TENSOR in {slot.name for layer in network.layers for slot in layer.outputs}
    if suffix in (".NW", ".ONNX"):
        assert network.input_infos[INPUT].shape[0] == SIZE
    check(nw.compile(network, ["CpuRef"]).run(FEEDS))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_command(suffix):
    model, inputs = saved(suffix), []
    for number, (name, array) in enumerate(FEEDS.items()):
        np.savetxt(path := FOLDER / f"entrée {number}.TXT", array.ravel())
        inputs += ["-i", f"{name}={path}"]
    inputs += ["--shape", f"{INPUT}=2,4,4,3"]
    succeed("inspect", model, "--layers")
    succeed("validate", model)
    for picture in ("é.SVG", "é.HTML", "é.DOT"):
        succeed("draw", model, str(FOLDER / picture))
    succeed("run", model, *inputs, "--placement", "-o", str(FOLDER / "é.NPZ"), "-o", f"{OUTPUT}={FOLDER}/é.NPY")
    check(np.load(FOLDER / "é.NPZ"))
    check({OUTPUT: np.load(FOLDER / "é.NPY")})
    succeed("compare", model, *inputs, "--all")
    succeed("bench", model, *inputs, "--runs", "1")
    succeed("profile", model, *inputs, "--runs", "1", "--trace", str(FOLDER / "é.JSON"))
    assert json.loads((FOLDER / "é.JSON").read_bytes())
    succeed("optimize", model, f"{FOLDER}/où{suffix}", "--verify", *inputs, "--reproducer", "é.NW")
    check(nw.compile(nw.load(f"{FOLDER}/où{suffix}"), ["CpuRef"]).run(FEEDS))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_converting_with_a_named_size(suffix):
    succeed("convert", saved(".NW"), f"{FOLDER}/où{suffix}", "--dim", f"{SIZE}=2", "--verify")
    assert nw.load(f"{FOLDER}/où{suffix}").input_infos[INPUT].shape == X.shape


def test_external_data(monkeypatch):
    theirs = FOLDER / "leur modèle.ONNX"
    model = onnx.load(saved(".ONNX"), "protobuf")
    onnx.save(model, theirs, "protobuf", save_as_external_data=True, location="poids à 100%.BIN")
    monkeypatch.setattr(files, "LARGEST_INSIDE", 0)
    ours = saved(".ONNX")
    assert len(list(FOLDER.iterdir())) == 4
    for path in (theirs, ours):
        check(nw.compile(nw.load(path), ["CpuRef"]).run(FEEDS))


@pytest.mark.slow
@pytest.mark.parametrize("backend", list(registered_backends()))
def test_no_name_reaches_a_kernel(backend, monkeypatch):
    specs, compile_kernel = [], jit._cached
    monkeypatch.setattr(jit, "_cached", lambda *key: specs.append(key) or compile_kernel(*key))
    executor = Recording([backend])
    check(odd_network().execute_strategy(executor).run(FEEDS))
    sources = [jit.source_of(*key) for key in specs]
    if backend.startswith("Gpu"):
        sources += [launch.source.text for each in executor.workloads for launch in getattr(each, "launches", ())]
    assert sources or backend == "CpuRef"
    assert not any(MARK in source for source in sources)
