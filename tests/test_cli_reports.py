"""The command's reports: as JSON, at given and assumed sizes, and with long names."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import netwright as nw
from netwright import layers as L
from netwright.cli import frame
from netwright.cli.app import app
from netwright.strategies.tables import shortened
from support.commands import fail, report, save_identity, succeed, warnings_of

MANUAL = (Path(__file__).parent.parent / "docs/cli.md").read_text(encoding="utf-8")
REFERENCE = "--backends", "CpuRef"
LONG = [f"model/block_{n}/Relu;" + ";".join(f"model/block_{n}/part_{i}/BiasAdd" for i in range(6)) for n in range(2)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("m.nw", ("batch", 3, "height", "width"))


def save(path, shape, names=("a/conv", "b/act")):
    def body(image):
        features = L.convolution2d(image, np.ones((2, 3, 1, 1)), layout="NCHW", name=names[0])
        return {names[1]: L.relu(features, name=names[1])}

    nw.save(nw.trace(body, image=nw.TensorInfo(shape)), path)


@pytest.mark.parametrize(
    "line",
    [
        "inspect m.nw --layers --costs",
        "validate m.nw",
        "optimize m.nw out.nw --verify",
        "convert m.nw out.nw --verify",
        "extract m.nw out.nw --to a/conv",
        "diff m.nw m.nw",
        "run m.nw --placement --backends CpuRef",
        "compare m.nw --against CpuRef",
        "profile m.nw --runs 1 --backends CpuRef",
        "bench m.nw --runs 1 --backends CpuRef",
        pytest.param("backends", marks=pytest.mark.slow),
    ],
)
def test_the_keys_are_those_of_the_manual(line):
    name, section = line.split()[0], MANUAL[MANUAL.index("## JSON") : MANUAL.index("| Key | Holds |")]
    (keys,) = re.findall(rf"^\| (?:`\w+`, )?`{name}`(?:, `\w+`)? \| (`.*)", section, re.MULTILINE)
    assert list(report(*line.split())) == re.findall(r"`(\w+)`", keys)


def test_values_that_are_not_finite_are_text():
    save_identity("same.nw", nw.TensorInfo((4,)))
    np.save("x.npy", [np.nan, np.inf, -np.inf, 2])
    (output,) = report("run", "same.nw", "-i", "x.npy", *REFERENCE)["outputs"]
    assert (output["values"], output["mean"], output["not_finite"]) == (["NaN", "Infinity", "-Infinity", 2], 2, 3)


def test_what_a_plug_in_prints_stays_out_of_the_document(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("chatty.py").write_text("print('hello')")
    assert report("validate", "m.nw", "--plugin", "chatty.py")["is_valid"]


def test_failures_are_json_too(monkeypatch):
    assert "missing.nw" in report("inspect", "missing.nw", status=1)["error"]
    for path, function in ("a.nw", L.exp), ("b.nw", L.sin):
        nw.save(nw.trace(lambda x, f=function: {"y": f(x, name="f")}, x=nw.TensorInfo((4,))), path)
    assert report("compare", "a.nw", "b.nw", status=3)["comparison"]["first_divergence"]["tensor"] == "f"
    broken = nw.load("m.nw")
    L.exp(broken.tensor("image"), name="loose").layer.inputs[0].disconnect()
    monkeypatch.setattr(nw, "load", lambda *_, **__: broken)
    found = report("validate", "m.nw", status=1)
    assert (found["is_valid"], [fault["layer"] for fault in found["faults"]]) == (False, ["loose"])
    assert report("inspect", "m.nw")["cost"] is None


def test_costs():
    assert report("inspect", "m.nw")["cost"]["macs"] == "6*batch*height*width"
    cost = report("inspect", "m.nw", "--shape", "n,3,4,5", "--dim", "n=2")["cost"]
    assert (cost["macs"], cost["parameters"], cost["peak_bytes"]) == (6 * 40, 6, (3 + 2) * 40 * 4)
    lines = succeed("inspect", "m.nw", "--costs")
    assert {"image [1, 3, 224, 224]", f"{6 * 224 * 224:,} 6 {5 * 4 * 224 * 224:,} 1 a"} <= set(lines)


@pytest.mark.parametrize(
    ("declared", "options", "shape"),
    [
        (("batch", 3, "height", "width"), "--shape image=batch,3,4,5", [1, 3, 4, 5]),
        (("batch", 3, "height", "width"), "--shape n,3,s,s --dim n=2 --dim s=4", [2, 3, 4, 4]),
        (("batch", 3, "height", "width"), "--shape 1,3,width,height --dim width=2 --dim height=5", [1, 3, 2, 5]),
        ((None, 3, None, None), "--shape max_n,3,4x5 --dim max_n=2", [2, 3, 4, 5]),
        ((1, 3, 4, 5), "--shape image=batch,3,4,5 --dim batch=3", [3, 3, 4, 5]),
    ],
)
def test_names_in_a_shape(declared, options, shape):
    save("m.nw", declared)
    assert report("run", "m.nw", *options.split(), *REFERENCE)["inputs"][0]["type"]["shape"] == shape


def test_a_named_size_is_written_and_set_by_a_file():
    save("m.nw", (1, 3, 1, 2))
    succeed("convert", "m.nw", "free.nw", "--shape", "batch,3,1,2")
    assert str(nw.load("free.nw").input_infos["image"]) == "float32[batch, 3, 1, 2]"
    Path("x.txt").write_text("1 " * 12)
    found = report("run", "m.nw", "--shape", "batch,3,1,2", "-i", "x.txt", *REFERENCE)
    assert found["outputs"][0]["values"] == [3] * 8
    assert "give it 4 sizes" in fail("run", "m.nw", "--shape", "batch,3")
    assert "a number or a name" in fail("run", "m.nw", "--shape=-1,3,1,2")


@pytest.mark.parametrize("line", ["bench m.nw --runs 1", "profile m.nw --runs 1", "draw m.nw m.dot --color-by time"])
def test_timing_says_which_sizes_it_assumed(line):
    assert "this times --dim width=128;" in warnings_of(*line.split(), "--dim", "height=2", *REFERENCE)
    assert not warnings_of(*line.split(), "--shape", "batch,3,1,1", *REFERENCE)


def test_timing_gives_the_flag_to_add_if_no_usual_size_fits():
    save("m.nw", (None, None, 2, 2))
    assert "add --shape image=1,N,2,2" in fail("bench", "m.nw")


@pytest.mark.parametrize(
    "line",
    [
        "inspect m.nw --costs",
        "run m.nw --placement --backends CpuRef",
        "compare m.nw --against CpuRef --no-optimize",
        "profile m.nw --runs 1 --backends CpuRef",
        "diff m.nw other.nw",
    ],
)
def test_long_names(line, monkeypatch):
    save("m.nw", (1, 3, 2, 2), LONG)
    save("other.nw", (1, 3, 2, 2), ("conv", LONG[1]))
    piped = CliRunner().invoke(app, line.split()).stdout
    assert LONG[0] in piped and LONG[0] in CliRunner().invoke(app, [*line.split(), "--json"]).stdout
    assert not re.search(r"BiasAdd +(\d|float32|CpuRef)", piped)
    monkeypatch.setattr(frame, "terminal_width", lambda: 80)
    lines = CliRunner().invoke(app, line.split()).stdout.splitlines()
    wide = [each for each in lines if len(each) > 80 and not each.startswith(("Whole run", "Edge "))]
    assert {each.strip() for each in wide} <= {LONG[1]}  # an output's name stays whole, on a line of its own
    assert any("block_0" in each for each in lines)


@pytest.mark.parametrize("width", [12, 25, 40])
def test_shortened_names_fit_and_differ(width):
    names = [*LONG, *(f"{'x' * 50}{n}{'x' * 50}" for n in range(12)), "short", "/" * 60, LONG[0] + "1"]
    short = shortened(names, width)
    assert len(set(short.values())) == len(names) and max(map(len, short.values())) <= width
    assert short["short"] == "short"


def test_shortening_keeps_what_tells_names_apart():
    names = [f"FeatureExtractor/MobilenetV1/Conv2d_{n}_pointwise/Relu6" for n in (1, 2)]
    assert all(f"Conv2d_{n}_pointwise" in text for n, text in enumerate(shortened(names, 26).values(), 1))
