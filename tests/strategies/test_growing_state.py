import pickle

import numpy as np
import pytest
from typer.testing import CliRunner

import netwright as nw
from netwright import layers as L
from netwright.cli.app import app
from netwright.core.graph.specialization import specialized
from netwright.strategies.rules import to_float16
from netwright.strategies.sample_inputs import seeded_inputs
from support.growing import appending, assert_appends, cache, masked, pieces
from support.networks import normal, start, types


@pytest.mark.parametrize("backends", [["CpuRef"], ["CpuAcc", "CpuRef"]])
@pytest.mark.parametrize("axis", [0, -2])
def test_a_variable_grows_until_it_is_reset(backends, axis):
    network = appending(axis=axis)
    assert str(network.output_infos["y"]) == "float32[new + past, 2]"
    assert_appends(network, backends)


def test_a_specialized_copy_has_the_variables_size():
    sized = specialized(appending(), {"past": 5, "new": 2}, {})
    assert sized.output_infos["y"].shape == (7, 2)


def test_a_variable_may_shrink_and_start_with_values():
    network, x = start("new")
    past = L.read_state(network.add_constant(np.float32([1, 2, 3, 4])), "window", growing={0: "past"})
    assert past.info.elements is None
    L.write_state(past, L.strided_slice(L.concat([past, x], 0), [-3], [2**31 - 1]))
    network.add_output("y", past)
    model = nw.compile(network)
    found = [model.run({"x": x})["y"].tolist() for x in ([5], [6, 7], [])]
    assert found == [[1, 2, 3, 4], [3, 4, 5], [5, 6, 7]]


def test_the_length_is_not_folded_to_the_initial_one():
    network, x = start("new", 2)
    network.add_output("y", L.shape_of(cache(x)))
    model = nw.compile(network)
    assert [model.run({"x": piece})["y"].tolist() for piece in pieces(2, 2, 1)] == [[2, 2], [4, 2], [5, 2]]


def test_an_input_may_share_the_length_and_a_failed_run_appends_nothing():
    model, (first, second) = nw.compile(masked()), pieces(3, 2)
    model.run({"x": first, "mask": np.ones((3, 1))})
    with pytest.raises(nw.NetwrightError):
        model.run({"x": second, "mask": np.ones((2, 1))})
    found = model.run({"x": second, "mask": (mask := normal(5, 1))})["y"]
    np.testing.assert_allclose(found, (np.concatenate([first, second]) * mask).sum(0), atol=1e-5)


def test_an_input_of_another_length_than_the_variable_is_refused():
    network, x = start("new", 2)
    network.add_output("y", cache(x))
    network.add_output("z", -network.add_input("old", nw.TensorInfo(("past",))))
    model = nw.compile(network)
    model.run({"x": normal(2, 2), "old": []})
    with pytest.raises(nw.NetwrightError, match="past"):
        model.run({"x": normal(2, 2), "old": [1, 2, 3]})
    assert model.run({"x": normal(1, 2), "old": [1, 2]})["y"].shape == (3, 2)


@pytest.mark.parametrize(
    ("growing", "cause"),
    [
        ({0: "a", 1: "b"}, "maps one axis"),
        (0, "maps one axis"),
        ({2: "past"}, "axis"),
        ({0: 5}, "growing_size must be"),
        ({0: None}, "go together"),
        ({0: ""}, "name is empty"),
    ],
)
def test_a_wrong_growth_is_refused(growing, cause):
    with pytest.raises(nw.NetwrightError, match=cause):
        L.read_state(start(0, 2)[1], "v", growing=growing)


def test_only_the_growing_axis_may_change():
    past = L.read_state(start(0, 2)[1], "v", growing={0: "past"})
    with pytest.raises(nw.ValidationError, match=r"'v' is float32\[past, 2\], but is given float32\[4, 3\]"):
        L.write_state(past, np.ones((4, 3)))


def test_an_axis_with_a_scale_for_each_place_cannot_grow():
    _, x = start(2, 3, data_type="int8", quantization=nw.Quantization([1, 2], [0, 0], 0))
    with pytest.raises(nw.ValidationError, match="a scale for each place"):
        L.read_state(x, "v", growing={-2: "past"})


@pytest.mark.parametrize(
    ("add", "cause"),
    [
        (lambda x: L.read_state(x, "rows"), "growing axis is None, but that of .* is 0"),
        (lambda x: L.read_state(x, "rows", growing={0: "other"}), "another name than 'other'"),
        (lambda x: L.read_state(x.network.add_constant([1.0]), "v", growing={0: "past"}), "'past' starts as 1 for 'v'"),
        (lambda x: L.read_state(L.broadcast_to(L.reduce_sum(x), ["n"]), "v", growing={0: "n"}), "'n' from itself"),
        (
            lambda x: L.if_else(L.reduce_sum(x) > 0, lambda t: cache(t, "v"), L.negative, [x]),
            "cannot grow inside a body",
        ),
    ],
)
def test_the_validator_finds_variables_that_disagree(add, cause):
    network = appending()
    add(network.tensor("x"))
    with pytest.raises(nw.ValidationError, match=cause):
        nw.validate(network)


def regrouped():
    """Has a Reshape whose computed shape can only be stated with the variable's size."""
    network, x = start("new", 2)
    rows = cache(x)
    pairs = L.expand_dims(rows, [0]) * L.expand_dims(rows, [1])
    length = L.gather(L.shape_of(rows), [0])
    network.add_output("y", L.reshape(pairs, L.concat([length * 2, length], 0), name="regroup"))
    return network


def assert_regroups(model):
    rows = np.concatenate(given := pieces(2, 1))
    found = [model.run({"x": piece})["y"] for piece in given]
    np.testing.assert_allclose(found[1], (rows[None] * rows[:, None]).reshape(6, 3), atol=1e-6)


@pytest.mark.parametrize("verify", [False, True, {"x": normal(3, 2)}])
def test_the_optimizer_states_a_shape_by_the_variables_size(verify):
    optimized = nw.optimize(regrouped(), verify=verify)
    assert "Shape" not in types(optimized)
    assert str(optimized.layer("regroup").descriptor.shape) == "(2*new + 2*past, new + past)"
    nw.rename_dimension(optimized, "past", "seen")
    assert str(optimized.output_infos["y"]) == "float32[2*new + 2*seen, new + seen]"
    legal = nw.legalize(optimized, lambda layer: "names" if getattr(layer.descriptor, "shape", None) else None)
    assert_regroups(nw.compile(legal, optimize=False))


def test_a_parameter_may_hold_the_variables_size():
    assert_regroups(nw.compile(nw.optimize(regrouped())))


def test_a_growing_size_can_be_renamed_but_not_fixed():
    network = masked()
    nw.rename_dimension(network, "past", "seen")
    assert str(network.input_infos["mask"]) == "float32[new + seen, 1]"
    with pytest.raises(nw.InvalidArgumentError, match=r"grows along 'seen'.*`state_to_io`"):
        nw.fix_dimension(network, "seen", 3)
    with pytest.raises(nw.InvalidArgumentError, match="'seen' exists"):
        nw.rename_dimension(network, "new", "seen")


def test_a_freed_batch_and_length_reach_the_variable():
    network, x = start(1, 1, 2)
    past = L.read_state(network.add_constant(np.zeros((1, 0, 2), np.float32)), "rows", growing={1: "past"})
    L.write_state(past, rows := L.concat([past, x], 1))
    network.add_output("y", L.reduce_mean(rows, [1]))
    nw.free_dimension(network, "batch")
    nw.free_dimension(network, "new", axis=1)
    model, given = nw.compile(network), [normal(3, 2, 2), normal(3, 1, 2)]
    found = [model.run({"x": each})["y"] for each in given]
    np.testing.assert_allclose(found[1], np.concatenate(given, 1).mean(1), atol=1e-6)


def test_rows_that_were_independent_must_stay_so_beside_a_growing_variable():
    network, x = start(2, 2)
    network.add_output("log", cache(network.add_input("entry", nw.TensorInfo((1, 2)))))
    network.add_output("y", x / L.cast(L.gather(L.shape_of(x), 0), "float32"))
    with pytest.raises(nw.ValidationError, match="does not give the rows of separate runs"):
        nw.free_dimension(network, "batch", inputs=["x"])


def test_a_batch_cannot_be_the_axis_that_grows():
    network, x = start(1, 2)
    network.add_output("y", cache(x))
    with pytest.raises(nw.ValidationError, match="mix the items of a batch"):
        nw.free_dimension(network, "batch")


def test_joined_networks_keep_their_lengths_apart():
    joined = nw.join(appending(), appending())
    assert str(joined.output_infos["y"]) == "float32[new + past + past_1, 2]"
    model, (a, b) = nw.compile(joined), pieces(1, 2)
    found = [model.run({"x": piece})["y"] for piece in (a, b)]
    np.testing.assert_array_equal(found[1], np.concatenate([a, a, b]))


def test_a_piece_keeps_the_variables_size_in_its_inputs():
    assert nw.extract(masked()).input_infos == masked().input_infos


@pytest.mark.parametrize("length", [None, "total"])
def test_seeded_inputs_fit_a_first_run(length):
    network = masked(length)
    inputs = seeded_inputs(network, 0)
    assert len(inputs["mask"]) == len(inputs["x"])
    assert not nw.compare(network).first_divergence
    assert nw.profile(network, runs=3).rows


@pytest.mark.parametrize("command", [["run"], ["bench", "--runs", "3"]])
def test_the_command_draws_inputs_for_a_first_run(command, tmp_path):
    nw.save(masked(), path := tmp_path / "m.nw")
    result = CliRunner().invoke(app, [*command, str(path), "--dim", "new=3", "--backends", "CpuRef"])
    assert result.exit_code == 0, result.output
    assert "[3, 1]" in result.output


def test_float16_keeps_a_variable_growing():
    network, x = start("new", 2)
    network.add_output("y", cache(x * 2) * 0.5)
    model, given = nw.compile(nw.optimize(network, to_float16(), verify=True)), pieces(2, 3)
    found = [model.run({"x": piece})["y"] for piece in given]
    np.testing.assert_allclose(found[1], np.concatenate(given), rtol=2e-3)


def test_a_picture_shows_the_growth(tmp_path):
    nw.draw(appending(), path := tmp_path / "m.dot")
    assert "new + past" in path.read_text()


def test_copies_and_pickles_still_have_the_variables_size():
    network = nw.optimize(regrouped())
    for copy in (network.copy(), pickle.loads(pickle.dumps(network))):
        nw.validate(copy)
        assert copy.output_infos == network.output_infos
