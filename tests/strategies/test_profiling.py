import json
import pickle
import time
from pathlib import Path

import attrs
import numpy as np
import pytest
from typer.testing import CliRunner

import netwright as nw
from netwright import layers as L
from netwright.cli.app import app
from support.cpu import network_of, values

ODD_NAME = '[bold]"</script>\n\x1b[2J'


def small_network(name="conv"):
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo(("batch", 3, 8, 8)))
    x = L.convolution2d(x, values(4, 3, 3, 3), layout="NCHW", name=name)
    x = L.batch_normalization(x, *np.abs(values(4, 4)), layout="NCHW", name="norm")
    network.add_output("y", L.atan(L.relu(x, name="act"), name="angle"))
    return network


def test_rows_go_by_the_users_layers():
    profile = nw.profile(small_network(), {"x": values(2, 3, 8, 8)}, runs=3, threads=1)
    fused, angle = (row for row in profile.rows if not row.is_layout)
    assert (fused.layers, fused.backend) == (("conv", "norm", "act"), "CpuAcc")
    assert fused.operations == 2 * (2 * 6 * 6 * 4) * 27
    assert fused.gflops == pytest.approx(fused.operations / fused.seconds / 1e9)
    assert (fused.output_bytes, fused.weight_bytes) == (4 * 2 * 6 * 6 * 4, 4 * (4 * 27 + 4))
    assert (angle.layers, angle.backend, angle.operations) == (("angle",), "CpuRef", 0)
    assert profile.rows[-2].label == "layout for act"
    assert "Fallback to CpuRef: angle: not CpuAcc: it has no formula for atan" in str(profile)
    assert (profile.runs, profile.threads) == (3, 1)
    assert profile.tensor_bytes >= 2 * fused.output_bytes


def test_an_optimized_network_is_shown_under_its_present_names():
    optimized = nw.optimize(small_network())
    shown = {name for row in nw.profile(optimized, runs=1).rows for name in row.layers}
    assert shown == {layer.name for layer in optimized.layers if layer.computes}
    assert any(layer.provenance for layer in optimized.layers)


def test_a_transpose_of_the_user_is_no_layout_change():
    network, _ = network_of(lambda x: L.transpose(x, (1, 0), name="flip"), [values(3, 4)])
    assert [row.label for row in nw.profile(network, runs=1).rows] == ["flip"]


def test_layers_that_planning_folds_are_no_fallbacks():
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo(("batch", 2)))
    network.add_output("y", L.atan(x, name="angle") * L.cast(L.size_of(x), "float32"))
    assert [each.layers for each in nw.profile(network, runs=1).fallbacks] == [("angle",)]


def test_time_goes_to_the_layer_that_takes_it(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    class Clocked(nw.Executor):
        def create_workload(self, factory, layer, data):
            workload = super().create_workload(factory, layer, data)
            workload.execute = lambda: now.__setitem__(0, now[0] + len(layer.name))
            return workload

    profile = nw.profile(small_network().execute_strategy(Clocked(["CpuRef"])), runs=2)
    assert {row.label: row.seconds for row in profile.rows} == {"conv": 4, "norm": 4, "act": 3, "angle": 5}
    assert [row.spans for row in profile.rows] == [((0, 4),), ((4, 4),), ((8, 3),), ((11, 5),)]
    assert profile.seconds == 16
    assert profile.table(1).splitlines()[1].endswith("angle")


@pytest.mark.parametrize("backends", [["CpuRef"], ["CpuAcc", "CpuRef"]])
@pytest.mark.parametrize(
    ("build", "shape", "multiply_adds"),
    [
        (lambda x: L.convolution1d(x, values(6, 3, 2), groups=2), (1, 7, 4), 5 * 6 * 3 * 2),
        (lambda x: L.depthwise_convolution2d(x, values(1, 3, 3, 4)), (1, 5, 5, 4), 3 * 3 * 4 * 9),
        (lambda x: L.transpose_convolution2d(x, values(5, 2, 2, 4), strides=2), (1, 3, 3, 4), 9 * 4 * 4 * 5),
        (lambda x: L.fully_connected(x, values(5, 4)), (2, 3, 4), 6 * 4 * 5),
        (lambda x: L.batch_matmul(x, x, transpose_left=True), (2, 3, 4), 2 * 4 * 4 * 3),
        (lambda x: L.einsum("bij,bkj->bik", x, x), (2, 3, 4), 2 * 3 * 3 * 4),
        (lambda x: L.attention(x, x, x), (1, 2, 5, 4), 2 * 2 * 5 * 5 * 4),
        (lambda x: L.gru(x, values(15, 4), values(15, 5))[0], (2, 3, 4), 6 * 15 * 9),
        (lambda x: L.nonzero(x), (2, 3), 0),
    ],
)
def test_operations_follow_from_the_definition(build, shape, multiply_adds, backends):
    profile = nw.profile(*network_of(build, [values(*shape)]), runs=1, backends=backends)
    assert sum(row.operations for row in profile.rows) == 2 * multiply_adds


def test_names_stay_text(tmp_path):
    profile = nw.profile(small_network(ODD_NAME), runs=1)
    assert repr(ODD_NAME) in profile.table()
    assert len(profile.table().splitlines()) == len(profile.rows) + 1
    profile.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [ODD_NAME, "norm", "act"] in [event["args"]["layers"] for event in events]
    assert all(event["ph"] == "X" and event["ts"] >= 0 and event["dur"] > 0 for event in events)


def scoped_network(in_metadata=False):
    """Two blocks whose layers fuse across scopes, and a last layer in no scope."""
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((1, 4, 8, 8)))
    for block in ("a", "ab"):
        x = L.convolution2d(x, values(4, 4, 3, 3), layout="NCHW", padding="same", name=f"{block}/conv/op")
        x = L.batch_normalization(x, *np.abs(values(4, 4)), layout="NCHW", name=f"{block}/norm/op")
        x = L.relu(x, name=f"{block}/act")
    network.add_output("y", L.atan(x, name="angle"))
    for index, layer in enumerate(network.layers if in_metadata else ()):
        if layer.computes:
            layer.metadata["scope"], layer.name = layer.scope, f"misleading/node{index}"
    return network


@pytest.mark.parametrize("in_metadata", [False, True])
@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"backends": ["CpuRef"]}])
def test_scopes_count_each_row_once_at_each_level(in_metadata, options):
    profile = nw.profile(nw.compile(scoped_network(in_metadata), **options), runs=1)
    scopes, convolution = profile.scopes, 2 * (8 * 8 * 4) * (4 * 9)
    assert [(name, row.layer_count, row.operations) for name, row in scopes.items()] == [
        *[("a", 3, convolution), ("a/conv", 1, convolution), ("a/norm", 1, 0)],
        *[("ab", 3, convolution), ("ab/conv", 1, convolution), ("ab/norm", 1, 0)],
        ("", 1, 0),
    ]
    outermost = [scopes[name] for name in ("a", "ab", "")]
    assert sum(row.seconds for row in outermost) == pytest.approx(sum(row.seconds for row in profile.rows))
    assert sum(row.share for row in outermost) == pytest.approx(1)
    inner = scopes["a/conv"].seconds + scopes["a/norm"].seconds
    assert scopes["a"].seconds == pytest.approx(scopes["a"].own_seconds + inner)
    if not options:
        assert [row.scope for row in profile.rows if row.is_layout] == ["a/conv", "ab"]


def test_a_fused_row_counts_where_its_arithmetic_is():
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((1, 4, 8)))
    scores = L.batch_matmul(x, L.transpose(x, (0, 2, 1), name="flip/op"), name="product/scores")
    y = L.batch_matmul(L.softmax(scores, name="soft/op"), x, name="product/values")
    network.add_output("y", L.relu(L.exp(y, name="first/op"), name="second/op"))
    scopes = {name: row.scope for row in nw.profile(network, runs=1).rows for name in row.layers}
    assert (scopes["soft/op"], scopes["second/op"]) == ("product", "first")


def test_scopes_survive_pickling_and_earlier_optimizing():
    pickled = pickle.loads(pickle.dumps(nw.compile(scoped_network(in_metadata=True))))
    for model in (pickled, nw.compile(nw.optimize(scoped_network()))):
        assert [row.scope for row in nw.profile(model, runs=1).rows if row.operations] == ["a/conv", "ab/conv"]


def test_the_table_of_scopes():
    profile = nw.profile(scoped_network(), runs=1, backends=["CpuRef"])
    seconds = {"a/conv": 0.002, "a": 0.001, "ab/conv": 0.004, "ab": 0.002, "": 0.001}
    profile = attrs.evolve(profile, rows=tuple(attrs.evolve(row, seconds=seconds[row.scope]) for row in profile.rows))
    assert profile.scope_table(depth=1).splitlines() == [
        "   ms  share  own ms  MFLOP  GFLOP/s  layers  scope",
        "3.000  30.0%   1.000  0.018      0.0       3  a",
        "6.000  60.0%   2.000  0.018      0.0       3  ab",
        "1.000  10.0%   1.000      -        -       1  (no scope)",
    ]
    assert [line.split()[-1] for line in profile.scope_table(2).splitlines()] == ["scope", "ab", "ab/conv"]
    assert profile.scope_table() in str(profile) and not profile.scope_table(depth=0)
    with pytest.raises(nw.NetwrightError, match="`depth` is how many levels"):
        profile.scope_table(depth=-1)


def test_only_a_network_with_scopes_has_their_table_and_they_stay_text():
    assert "own ms" not in str(nw.profile(small_network(), runs=1))
    table = nw.profile(small_network(f"{ODD_NAME}/conv"), runs=1).scope_table()
    assert repr(ODD_NAME) in table and "\x1b" not in table


def test_bad_arguments(tmp_path):
    model = nw.compile(small_network())
    for options, message in ({"runs": 0}, "positive"), ({"threads": 1}, "is compiled"), ({"inputs": {}}, "missing"):
        with pytest.raises(nw.NetwrightError, match=message):
            nw.profile(model, **options)
    with pytest.raises(nw.NetwrightError, match="cannot be written"):
        nw.profile(model, runs=1).write_trace(tmp_path / "absent" / "trace.json")


@pytest.fixture
def netwright(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nw.save(small_network(), "model.nw")
    return lambda line: CliRunner().invoke(app, line.split())


def test_the_profile_command(netwright):
    result = netwright("profile model.nw --dim batch=2 --runs 2 --trace trace.json")
    assert result.exit_code == 0
    for text in "float32[2, 3, 8, 8]", "conv, norm, act", "Fallback to CpuRef: angle", "of 2 run(s)":
        assert text in result.output
    assert "angle" in [event["name"] for event in json.loads(Path("trace.json").read_text())["traceEvents"]]


def test_the_profile_command_sums_by_scope(netwright):
    nw.save(scoped_network(), "scoped.nw")
    for flags, expected in ("", {"ab", "ab/conv"}), ("--depth 1", {"ab"}), ("--depth 0", set()):
        lines = netwright(f"profile scoped.nw --runs 1 {flags}").output.splitlines()
        assert {line.rpartition(" ")[2] for line in lines} & {"ab", "ab/conv"} == expected


def test_a_trace_does_not_replace_a_model(netwright):
    assert netwright("profile model.nw --trace model.nw").exit_code == 1
    assert nw.load("model.nw").layer("conv").type_name == "Convolution2d"


def test_the_bench_command(netwright):
    np.save("x.npy", values(3, 3, 8, 8))
    result = netwright("bench model.nw -i x.npy --runs 4 --threads 3 --backends CpuRef")
    assert result.exit_code == 0
    for text in "float32[3, 3, 8, 8]", "4 run(s) on 3 thread(s)", "first result", "median", "middle half":
        assert text in result.output
    assert "CpuAcc" not in result.output
