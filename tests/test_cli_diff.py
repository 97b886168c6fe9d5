"""`netwright diff` and `netwright extract`."""

from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import netwright as nw
from netwright import layers as L
from netwright.cli.app import app
from support.commands import fail, report, succeed

WEIGHTS = np.linspace(-1, 1, 216, dtype=np.float32).reshape(8, 3, 3, 3)
X = np.linspace(-1, 1, 3 * 6 * 6, dtype=np.float32).reshape(1, 3, 6, 6)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("a.nw")


def save(path, weights=WEIGHTS, batch=1, norm=True, act="act", **options):
    def body(x):
        x = L.convolution2d(x, weights, layout="NCHW", name="conv", **options)
        x = L.batch_normalization(x, *np.ones((4, 8)), layout="NCHW", name="norm") if norm else x
        return {"y": L.relu(x, name=act)}

    nw.save(nw.trace(body, x=nw.TensorInfo((batch, 3, 6, 6))), path)


def changes(first="a.nw", second="b.nw"):
    return {each["before"] or each["after"]: each for each in report("diff", first, second, status=3)["layers"]}


def test_a_model_does_not_differ_from_itself():
    assert succeed("diff", "a.nw", "a.nw") == ["No difference in 3 layer(s)"]
    assert "missing.nw" in fail("diff", "a.nw", "missing.nw")


def test_the_manual_shows_what_is_printed():
    weights = WEIGHTS.copy()
    weights[1, 2, 0, 0] += 0.5
    save("b.nw", weights, norm=False, strides=2, bias=np.ones(8))
    result = CliRunner().invoke(app, ["diff", "a.nw", "b.nw"])
    layers = result.stdout[result.stdout.index("Layers\n") :].replace("1 output(s), ", "")
    assert result.exit_code == 3
    assert layers in (Path(__file__).parent.parent / "docs/cli.md").read_text(encoding="utf-8")
    assert "y  float32[1, 8, 4, 4]  -> float32[1, 8, 2, 2]" in result.stdout


@pytest.mark.parametrize(("value", "largest"), [(3, 4), (np.nan, "Infinity")])
def test_one_weight(value, largest):
    weights = WEIGHTS.copy()
    weights.flat[0] = value
    save("b.nw", weights)
    (layer,) = changes().values()
    (weight,) = layer["weights"]
    assert (layer["before"], weight["name"], weight["differing"]) == ("conv", "weights", 1)
    assert weight["largest_difference"] == largest


def test_quantized_weights_are_compared_as_real_numbers():
    for path, scale in ("a.nw", 0.5), ("b.nw", 0.75):
        stored = nw.ConstTensor(np.array([0, 2, -4], np.int8), nw.Quantization(scale))
        nw.save(nw.trace(lambda x, w=stored: x + L.dequantize(x.network.add_constant(w)), x=nw.TensorInfo((3,))), path)
    (layer,) = changes().values()
    assert [(each["differing"], each["largest_difference"]) for each in layer["weights"]] == [(2, 1)]


def test_types_and_names():
    save("b.nw", batch="n", act="rectify")
    found = report("diff", "a.nw", "b.nw", status=3)
    assert [(each["before"]["shape"][0], each["after"]["shape"][0]) for each in found["inputs"]] == [(1, "n")]
    assert [(each["change"], each["before"], each["after"]) for each in found["layers"]] == [("same", "act", "rectify")]


def test_a_difference_below_the_digits_that_are_printed_shows():
    for path, alpha in ("a.nw", 0.1), ("b.nw", 0.1 + 1e-12):
        nw.save(nw.trace(lambda x, a=alpha: L.leaky_relu(x, a, name="leak"), x=nw.TensorInfo((3,))), path)
    assert changes()["leak"]["parameters"] == [{"name": "alpha", "before": "0.1", "after": repr(0.1 + 1e-12)}]


def test_numbered_names_that_shift_do_not_mislead():
    def chain(x, scales):
        for scale in scales:
            x = L.fully_connected(x, np.eye(8) * scale)
        return {"y": x}

    for path, scales in ("a.nw", (2, 3, 5)), ("b.nw", (3, 5)):
        nw.save(nw.trace(lambda x, each=scales: chain(x, each), x=nw.TensorInfo((1, 8))), path)
    assert [each["change"] for each in changes().values()] == ["removed", "rewired", "same"]


def test_bodies():
    for path, factor in ("a.nw", 2), ("b.nw", 7):

        def choose(c, x, factor=factor):
            return L.if_else(c, lambda v: L.multiply(v, factor, name="scale"), lambda v: -v, [x], name="pick")

        nw.save(nw.trace(choose, c=nw.TensorInfo((), "bool"), x=nw.TensorInfo((3,))), path)
    found = changes()
    assert list(found) == ["pick/then_branch/scale"]
    assert found["pick/then_branch/scale"]["weights"][0]["largest_difference"] == 5


@pytest.mark.slow
def test_a_conversion_that_renames_layers_and_changes_their_layout():
    save("a.nw", norm=False)
    succeed("convert", "a.nw", "b.tflite")
    found = changes(second="b.tflite")
    assert {each["type"] for each in found.values() if each["change"] in ("added", "removed")} == {"Transpose"}
    assert {"name": "layout", "before": "NCHW", "after": "NHWC"} in found["conv"]["parameters"]
    assert found["conv"]["weights"][0]["is_rearranged"]


@pytest.mark.parametrize("suffix", [".nw", pytest.param(".onnx", marks=pytest.mark.slow)])
def test_two_pieces_compute_the_whole(suffix):
    save("a.nw", batch="n")
    lines = succeed("extract", "a.nw", f"front{suffix}", "--to", "conv", "--dim", "n=1", "--verify")
    assert {"x float32[1, 3, 6, 6]", "conv float32[1, 8, 4, 4]", "Layers: 1", "Read back by Netwright"} <= set(lines)
    assert report("extract", "a.nw", "-o", f"back{suffix}", "--from", "conv")["inputs"][0]["type"]["shape"][0] == "n"
    front, back, whole = (nw.compile(nw.load(path), ["CpuRef"]) for path in (f"front{suffix}", f"back{suffix}", "a.nw"))
    np.testing.assert_allclose(back(front(X)), whole(X), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "--from, --to"),
        ("--to cnov", "no tensor 'cnov'"),
        ("--from act --to conv", "also needs 'x'"),
        ("-i x", "--from"),
    ],
)
def test_a_piece_that_cannot_be_cut_is_not_written(options, cause):
    assert cause in fail("extract", "a.nw", "b.nw", *options.split())
    assert not Path("b.nw").exists()
