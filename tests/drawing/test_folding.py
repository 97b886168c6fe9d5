"""How pictures fold scopes. test_page.py opens and closes them."""

import re
import shutil
import subprocess
import xml.etree.ElementTree as ET
from pathlib import Path

import attrs
import numpy as np
import pytest
from typer.testing import CliRunner

import netwright as nw
from netwright import layers as L
from netwright.cli.app import app
from support.pictures import SVG, awkward_scopes, boxes, colors, stack, tangled
from support.skipping import skip_unless_in_ci


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scopes(network, **options):
    """By path: a scope's lines of text and the legend's label for its colour."""
    nw.draw(network, "a.svg", **options)
    return {path: (lines, color) for path, (lines, color, _) in boxes("a.svg", "scope").items()}


def open_in_page(network):
    nw.draw(network, "a.html")
    return re.findall('aria-expanded="true"><title>(.*?)<', Path("a.html").read_text("utf-8"))


def through_graphviz(network, **options):
    """The texts of each cluster, node and edge."""
    if not shutil.which("dot"):
        skip_unless_in_ci("Graphviz is not installed")
    nw.draw(network, "a.dot", **options)
    found = {"cluster": [], "node": [], "edge": []}
    for group in ET.fromstring(subprocess.check_output(["dot", "-Tsvg", "a.dot"])).iter(f"{SVG}g"):
        found.get(group.get("class"), []).append([text.text for text in group.iter(f"{SVG}text")])
    return found


def chain(*names):
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((2,)))
    for name in names:
        x = L.relu(x, name=name)
    network.add_output("y", x)
    return network


def holds(outer, inner):
    return outer[0] < inner[0] < inner[2] < outer[2] and outer[1] < inner[1] < inner[3] < outer[3]


def test_an_svg_frames_each_scope_around_its_layers():
    nw.draw(stack(2), "a.svg")
    layers, frames = boxes("a.svg"), boxes("a.svg", "scope")
    assert (len(layers), len(frames)) == (13, 7)
    for path, (_, _, frame) in frames.items():
        assert all(holds(frame, place) == name.startswith(f"{path}/") for name, (_, _, place) in layers.items())
    assert frames["model/block1"][0] == ["block1", "5 layers"] and layers["model/block1/sum"][0] == ["Add", "sum"]
    assert {"from mask", "from model/block0/sum"} <= set(ET.parse("a.svg").getroot().itertext())


@pytest.mark.parametrize(("depth", "frames", "layers"), [(0, 0, 13), (1, 1, 3), (2, 3, 3), (3, 7, 5), (4, 7, 13)])
def test_depth_counts_the_levels_that_show(depth, frames, layers):
    assert (len(scopes(stack(2), depth=depth)), len(boxes("a.svg"))) == (frames, layers)


def test_which_scopes_have_a_box():
    network = chain("alone/a", "/outer//inner/a", "outer/inner/b", "outer2/a", "node")
    network.layer("node").metadata["scope"] = "outer2"
    assert {path: lines for path, (lines, _) in scopes(network).items()} == {
        "outer/inner": ["outer/inner", "2 layers"],
        "outer2": ["outer2", "2 layers"],
    }
    strewn = chain(*(name for index in range(4) for name in (f"all/{index}/a", f"all/{index}/b", None)))
    assert [lines[0] for lines, _ in scopes(strewn).values()] == ["all/0", "all/1", "all/2", "all/3"]
    assert len(scopes(chain(*("deep/" * depth + "a" for depth in range(1, 400))))) == 24


def test_the_first_view_of_a_page():
    assert len(open_in_page(stack(8))) == 1 + 8 * 3
    network = stack(9)
    assert open_in_page(network) == ["model"]
    network.layer("model/block4/left/act").inputs[0].disconnect()
    assert open_in_page(network) == ["model", "model/block4", "model/block4/left"]
    found = scopes(network, depth=2)
    assert [path for path, (_, color) in found.items() if color == "invalid"] == ["model", "model/block4"]
    assert "1 invalid" in found["model/block4"][0]


def test_a_mask_is_named_in_the_blocks_far_below_it():
    found = scopes(stack(8), depth=2)
    assert ["← mask" in found[f"model/block{index}"][0] for index in range(8)] == [False] + [True] * 7


def test_folding_may_make_a_cycle():
    assert list(scopes(tangled(), depth=1)) == ["a", "b", "c"]
    assert Path("a.svg").read_text("utf-8").count('class="arrow"') == 6
    assert sum(bool(label) for label in through_graphviz(tangled(), depth=1)["edge"]) == 6


def test_bodies_and_scopes_nest_in_each_other():
    nw.draw(tangled(), "a.svg")
    found = boxes("a.svg") | boxes("a.svg", "scope")
    nested = [found[path][2] for path in ("c", "c/choose", "d", "c/choose/then_branch/d/up")]
    assert all(map(holds, nested, nested[1:]))
    assert [lines[0] for lines in through_graphviz(tangled())["cluster"]] == [
        *("a", "b", "c", "then_branch", "d", "else_branch", "Layer family")
    ]


def test_the_names_of_scopes_stay_text():
    network, titles = awkward_scopes()
    assert [lines[0] for lines, _ in scopes(network).values()] == titles
    assert set(titles) <= {lines[0] for lines in through_graphviz(network)["cluster"]}
    assert set(titles) <= {lines[0] for lines in through_graphviz(network, depth=1)["node"]}


def test_a_scope_shows_its_summed_time():
    network = stack(2)
    profile = nw.profile(network, runs=1, backends=["CpuRef"])
    rows = tuple(attrs.evolve(row, seconds=0.003 if "block1" in row.scope else 0.001) for row in profile.rows)
    found = scopes(network, color_by=attrs.evolve(profile, rows=rows), depth=2)
    assert [(lines[2], color) for lines, color in found.values()] == [
        ("20.000 ms, 100.0%", "scope: 30% or more"),
        ("5.000 ms, 25.0%", "scope: 10% to 30%"),
        ("15.000 ms, 75.0%", "scope: 30% or more"),
    ]


def test_a_scope_shows_its_worst_error_and_its_changes():
    network, wrong = stack(2), stack(2)
    wrong.layer("model/block1/left/dense").inputs["weights"].connect(np.full((2, 2), 9.0))
    comparison = nw.compare(network, wrong, {"x": np.ones((1, 2)), "mask": np.ones((1, 2))})
    found = scopes(network, color_by=comparison)
    assert [path for path in found if found[path][1] == "diverges"] == ["model", "model/block1", "model/block1/left"]
    assert found["model"][0][-1] == "worst: " + boxes("a.svg")["model/block1/left/dense"][0][-1]
    found = scopes(wrong, before=network, depth=2)
    assert found["model/block0"][1] == "the same"
    assert found["model/block1"] == (["block1", "5 layers", "1 changed"], "changed")


def test_a_scope_that_lost_a_layer_has_changed():
    found = scopes(chain("a/1", "a/2", "b/1", "b/2"), before=chain("a/1", "a/2", "a/3"))
    assert found == {"a": (["a", "2 layers", "1 removed"], "changed"), "b": (["b", "2 layers", "2 added"], "added")}


def test_a_scope_shows_its_fallbacks_and_rewrites():
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((4,)))
    with network.scope("a"):
        network.add_output("y", L.nonzero(L.relu(x) * 1))
    model = nw.compile(network, optimize=False)
    assert scopes(network, color_by=model)["a"] == (["a", "3 layers", "2 on CpuAcc, 1 on CpuRef"], "CpuRef")
    nw.optimize(network, report=(report := nw.Report()))
    (rule,) = report.counts
    assert scopes(network, color_by=report)["a"] == (["a", "3 layers", "1 rewritten"], rule)


@pytest.mark.parametrize("depth", [-1, 1.5, "2", True])
def test_a_bad_depth_is_refused(depth):
    with pytest.raises(nw.NetwrightError, match="`depth` is how many levels"):
        nw.draw(stack(1), "a.svg", depth=depth)


def test_the_command_takes_a_depth():
    nw.save(stack(2), "a.nw")
    assert CliRunner().invoke(app, ["draw", "a.nw", "a.svg", "--depth", "2"]).exit_code == 0
    assert list(colors("a.svg")) == ["x", "mask", "y"] and len(boxes("a.svg", "scope")) == 3
