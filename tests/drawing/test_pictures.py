import itertools
import json
import runpy
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET
from pathlib import Path
from types import SimpleNamespace

import attrs
import numpy as np
import pytest
from typer.testing import CliRunner

import netwright as nw
from netwright import layers as L
from netwright.cli.app import app
from netwright.strategies.drawing import layout, notebook
from netwright.testing import layer_cases
from support.pictures import AWKWARD, SVG, awkward, block, boxes, branching, colors
from support.skipping import skip_unless_in_ci

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def of_class(path, kind):
    return [each for each in ET.parse(path).iter() if each.get("class") == kind]


def through_graphviz(network, **options):
    if not shutil.which("dot"):
        skip_unless_in_ci("Graphviz is not installed")
    nw.draw(network, "a.dot", **options)
    result = subprocess.run(["dot", "-Tsvg", "a.dot"], capture_output=True, check=True)
    assert b"Error" not in result.stderr
    return ET.fromstring(result.stdout)


def test_constants_are_folded_and_tensors_are_labelled():
    nw.draw(block(), "a.SVG")
    found = boxes("a.SVG")
    assert list(found) == ["image", "conv", "norm", "skip", "soft", "y"]
    assert found["conv"][:2] == (["Convolution2d", "conv", "weights float32[4, 3, 3, 4]"], "convolution")
    assert found["skip"][:2] == (["Add", "skip"], "arithmetic")
    assert all(upper[2][3] < lower[2][1] for upper, lower in itertools.pairwise(found.values()))
    assert len(of_class("a.SVG", "arrow")) == 6
    assert [label.text for label in of_class("a.SVG", "type")] == ["float32[1, 8, 8, 4]"] * 5


def test_a_constant_that_no_layer_reads_has_a_box():
    network = nw.INetwork()
    network.add_output("y", network.add_constant([1.0], "returned"))
    network.add_constant([2.0], "unused")
    nw.draw(network, "a.svg")
    assert set(boxes("a.svg")) == {"returned", "unused", "y"}


@pytest.mark.parametrize("suffix", ["svg", "html", "dot"])
def test_the_same_network_gives_the_same_bytes(suffix):
    for build in (block, branching, nw.INetwork):
        nw.draw(build(), path := Path(f"a.{suffix}"))
        first = path.read_bytes()
        assert build().execute_strategy(nw.Visualizer(path), nested=True) == path
        assert path.read_bytes() == first


@pytest.mark.slow
def test_every_layer_type_is_drawn():
    seen = set()
    for network in (case.network() for case in layer_cases()):
        if not seen.issuperset(types := {layer.type_name for layer in network.layers}):
            seen |= types
            nw.draw(network, "a.html", before=network.copy())
            page = Path("a.html").read_text(encoding="utf-8")
            assert all(f'"type":"{name}"' in page for name in types - {"Constant"}) and '"legend":[["the same"' in page


@pytest.mark.parametrize("data_type", nw.DataType)
def test_weights_of_every_type_are_shown(data_type):
    network = nw.INetwork()
    network.add_output("y", network.add_constant(np.ones(40, data_type.numpy)))
    network.add_output("empty", network.add_constant(np.ones(0, data_type.numpy)))
    nw.draw(network, "a.html")
    assert ("from True to True" if data_type is nw.DataType.BOOL else "from 1 to 1") in Path("a.html").read_text(
        "utf-8"
    )


def test_bodies_lie_inside_their_layer():
    nw.draw(branching(), "a.svg")
    found = boxes("a.svg")
    left, top, right, bottom = found["choose"][2]
    for name in ("choose/then_branch/up", "choose/else_branch/down"):
        inner = found[name][2]
        assert left < inner[0] < inner[2] < right and top < inner[1] < inner[3] < bottom
    assert {"then_branch", "else_branch", "up", "down"} <= set(through_graphviz(branching()).itertext())


def test_an_invalid_network_is_drawn_with_its_fault():
    network = block()
    network.layer("norm").inputs[0].disconnect()
    nw.draw(network, "a.svg")
    assert [name for name, color in colors("a.svg").items() if color == "invalid"] == ["norm"]


def test_a_cycle_is_drawn():
    network = block()
    with pytest.raises(nw.ValidationError), network.edit():
        network.layer("conv").inputs[0].connect(network.layer("skip").output)
        nw.draw(network, "a.svg")
    assert len(of_class("a.svg", "arrow")) == 6


def test_names_stay_text_in_svg():
    nw.draw(awkward(), "a.svg")
    assert [lines[1] for lines, _, _ in boxes("a.svg").values()] == ["x", *AWKWARD.values(), "y"]
    assert '<b>"' in of_class("a.svg", "type")[0].text


def test_names_stay_text_in_graphviz():
    network = awkward()
    network.add_output("w" * 20_000, network.tensor("x"))
    root = through_graphviz(network)
    assert set(AWKWARD.values()) <= {text.text for text in root.iter(f"{SVG}text")}
    assert sum(group.get("class") == "edge" for group in root.iter(f"{SVG}g")) == len(AWKWARD) + 2


def test_color_by_backend_covers_fused_layers_and_bodies():
    for network in (block(), branching()):
        model = nw.compile(network, ["CpuRef"])
        nw.draw(network, "a.svg", color_by=model)
        assert set(colors("a.svg").values()) == {"CpuRef", "input, output, constant"}
    assert colors("a.svg")["choose/then_branch/up"] == "CpuRef"


def test_color_by_backend_shows_a_fallback():
    network = nw.INetwork()
    x = L.relu(network.add_input("x", nw.TensorInfo((4,))), name="fast")
    network.add_output("y", L.nonzero(x, name="slow"))
    nw.draw(network, "a.svg", color_by=nw.compile(network))
    assert [colors("a.svg")[name] for name in ("fast", "slow")] == ["CpuAcc", "CpuRef"]


def test_color_by_time():
    network = block()
    profile = nw.profile(network, runs=1, backends=["CpuRef"])
    rows = tuple(attrs.evolve(row, seconds=0.008 if "conv" in row.layers else 0.001) for row in profile.rows)
    nw.draw(network, "a.svg", color_by=attrs.evolve(profile, rows=rows))
    found = boxes("a.svg")
    assert [(found[name][0][-1], found[name][1]) for name in ("conv", "norm", "soft")] == [
        ("8.000 ms, 80.0%, shared", "6.4 to 8 ms"),
        ("8.000 ms, 80.0%, shared", "6.4 to 8 ms"),
        ("1.000 ms, 10.0%", "0 to 1.6 ms"),
    ]
    with pytest.warns(UserWarning, match="names none of the layers"):
        nw.draw(branching(), "a.svg", color_by=profile)


def test_color_by_error_blames_the_layer_that_diverges():
    network, wrong = block(), block()
    wrong.layer("conv").inputs["weights"].connect(np.ones((4, 3, 3, 4)))
    nw.draw(network, "a.svg", color_by=nw.compare(network, wrong))
    assert [colors("a.svg")[name] for name in ("conv", "norm", "skip")] == ["diverges", "below 1e-7", "below 1e-7"]


@pytest.mark.parametrize("word", ["value", "error"])
def test_color_by_numbers_or_by_anything_with_errors(word):
    numbers = {"conv": np.float32(0.5), "norm": 0, "skip": np.nan}
    nw.draw(block(), "a.svg", color_by=numbers if word == "value" else SimpleNamespace(errors=numbers))
    found = colors("a.svg")
    expected = ["0.4 to 0.5", "0 to 0.1", "not finite", f"no {word} given"]
    assert [found[name] for name in ("conv", "norm", "skip", "soft")] == expected
    assert f"{word} 0.5" in boxes("a.svg")["conv"][0]


def test_color_by_rule():
    network = block()
    optimized = nw.optimize(network, report=(report := nw.Report()))
    (rule,) = report.counts
    nw.draw(network, "a.svg", color_by=report)
    assert [colors("a.svg")[name] for name in ("conv", "norm", "skip")] == [rule, rule, "not rewritten"]
    nw.draw(optimized, "a.svg", color_by=report)
    assert list(colors("a.svg").values()).count(rule) == 1


def test_before_and_after():
    before, after = block(), block()
    after.layer("conv").inputs["weights"].connect(np.ones((4, 3, 3, 4)))
    after.layer("skip").inputs[0].connect(L.relu(after.layer("conv").output, name="new"))
    after.remove_layer("norm")
    nw.draw(after, "a.svg", before=before)
    expected = {"conv": "changed", "norm": "removed", "new": "added", "skip": "rewired", "soft": "the same"}
    assert expected.items() <= colors("a.svg").items()
    assert {"Before", "After", "removed"} <= set(through_graphviz(after, before=before).itertext())
    nw.draw(branching(), "a.svg", before=branching())
    assert set(colors("a.svg").values()) == {"the same"}


def test_a_subclass_leaves_layers_out():
    class Without(nw.Visualizer):
        def execute_strategy(self, layer, descriptor, constants, name, binding_id):
            if name != "norm":
                super().execute_strategy(layer, descriptor, constants, name, binding_id)

    assert list(boxes(block().execute_strategy(Without("a.svg")))) == ["image", "conv", "skip", "soft", "y"]


def test_arrows_beyond_the_budget_are_written_in_the_box(monkeypatch):
    monkeypatch.setattr(layout, "_MOST_WAYPOINTS", 0)
    network = nw.INetwork()
    x = mask = network.add_input("mask", nw.TensorInfo((2,)))
    for index in range(40):
        x = L.add(x, mask, name=f"add{index}")
    nw.draw(network, "a.svg")
    written = [name for name, (lines, _, _) in boxes("a.svg").items() if "right ← mask" in lines]
    assert "add39" in written and "add2" not in written
    assert len(written) + len(of_class("a.svg", "arrow")) == 80


def test_a_box_has_at_most_64_arrows_on_a_side():
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((2,)))
    L.concat([L.relu(x, name=f"relu{index}") for index in range(70)], axis=0, name="all")
    nw.draw(network, "a.svg")
    found = boxes("a.svg")
    assert len(of_class("a.svg", "arrow")) == 128
    assert (found["relu69"][0][-1], found["all"][0][-1]) == ("input ← x", "and 3 more inputs")


@pytest.mark.slow
def test_a_thousand_layers_do_not_overlap():
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((2,)))
    for _ in range(340):
        x = L.relu(x) + L.sigmoid(x)
    nw.draw(network, "a.svg")
    places = np.array([place for _, _, place in boxes("a.svg").values()])
    overlaps = (places[:, None, :2] < places[None, :, 2:]).all(-1)
    assert len(places) == 1021 and (overlaps & overlaps.T).sum() == len(places)


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("a.png", {}, r"a\.png: .*\.html, \.svg or \.dot"),
        ("missing/a.svg", {}, "cannot be written"),
        ("a.svg", {"color_by": {"conv": "high"}}, "a number for each layer's name, not 'high' for 'conv'"),
        ("a.svg", {"color_by": "time"}, "`color_by` is the result of"),
        ("a.svg", {"before": "old.nw"}, "`before` is an INetwork"),
    ],
)
def test_mistakes_write_nothing(path, options, message):
    with pytest.raises(nw.NetwrightError, match=message):
        nw.draw(block(), path, **options)
    assert not list(Path().iterdir())


def test_jupyter_gets_a_page_or_the_listing(monkeypatch):
    network = block()
    assert network._repr_mimebundle_()["text/html"].startswith("<div><iframe")
    assert network._repr_mimebundle_(include={"text/plain"}) == {"text/plain": str(network)}
    monkeypatch.setattr(notebook, "_MOST_BOXES", 5)
    assert network._repr_mimebundle_() == {"text/plain": str(network)}


@pytest.mark.slow
def test_jupyter_needs_no_earlier_import_and_others_do_not_load_the_layout():
    code = (
        "import sys, json, netwright as nw; nw.Visualizer; loaded = 'graphlay' in sys.modules;"
        "print(json.dumps([loaded, sorted(nw.INetwork()._repr_mimebundle_())]))"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert json.loads(printed) == [False, ["text/html", "text/plain"]]


def test_without_graphlay_only_pages_and_svg_are_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "graphlay", None)
    network = block()
    assert network._repr_mimebundle_() == {"text/plain": str(network)}
    nw.draw(network, "a.dot")
    assert "conv" in Path("a.dot").read_text(encoding="utf-8")
    for name in ("a.svg", "a.html"):
        with pytest.raises(nw.UnsupportedError, match=r'needs graphlay.* `pip install "\.\[drawing\]"`'):
            nw.draw(network, name)
        assert not Path(name).exists()


def test_the_picture_of_the_readme_is_current(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["generate_picture.py", "a.svg"])
    runpy.run_path(str(DOCS / "generate_picture.py"))
    fresh, kept = (list(ET.parse(path).getroot().itertext()) for path in ("a.svg", DOCS / "images" / "optimized.svg"))
    assert fresh == kept, "run python docs/generate_picture.py"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "convolution"),
        ("--color-by backend --backends CpuRef", "CpuRef"),
        ("--color-by time --backends CpuRef --shape 1,8,8,4", " ms"),
        ("--color-by error --backends CpuRef", "1e-"),
        ("--color-by rule", "fuse"),
        ("--before other.nw", "changed"),
        ("--before other.nw --color-by error", "diverges"),
    ],
)
def test_the_command(flags, expected):
    nw.save(network := block(), "a.nw")
    network.layer("conv").inputs["weights"].connect(np.ones((4, 3, 3, 4)))
    nw.save(network, "other.nw")
    result = CliRunner().invoke(app, ["draw", "a.nw", "a.svg", *flags.split()], catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (0, "Wrote a.svg\n"), result.output
    assert expected in colors("a.svg")["conv"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "name the file"),
        ("a.nw", ".svg"),
        ("-o a.svg --backends CpuRef", "--color-by"),
        ("a.svg --dim n=1", "--dim"),
    ],
)
def test_the_command_refuses(flags, message):
    nw.save(block(), "a.nw")
    result = CliRunner().invoke(app, ["draw", "a.nw", *flags.split()], catch_exceptions=False)
    assert result.exit_code == 1 and message in result.stderr
