"""Sequences that resolve while loading, and axes that do not."""

import numpy as np
import pytest
from onnx.helper import make_node

import netwright as nw
from support.onnx_models import assert_matches_onnxruntime, layer_types, load, make_model, one_node, random, refusals

X = random(2, 5, 3)


@pytest.mark.parametrize(("split", "keepdims"), [(None, 1), (None, 0), (1, 0), (2, 1), ([1, 4], 1), ([1, 1, 3], 0)])
def test_split_chunk_and_unbind(split, keepdims, tmp_path):
    constants = {"first": 0, "last": -1} | ({} if split is None else {"split": split})
    nodes = [
        make_node("SplitToSequence", ["x", *list(constants)[2:]], ["parts"], axis=-2, keepdims=keepdims),
        make_node("SequenceAt", ["parts", "first"], ["a"]),
        make_node("SequenceAt", ["parts", "last"], ["b"]),
        make_node("SequenceLength", ["parts"], ["n"]),
        make_node("ConcatFromSequence", ["parts"], ["c"], axis=1),
    ]
    model = make_model(nodes, {"x": ["batch", 5, 3]}, ["a", "b", "n", "c"], constants)
    assert "StandIn" not in layer_types(assert_matches_onnxruntime(model, {"x": X}, tmp_path))


@pytest.mark.parametrize("start", [make_node("SequenceEmpty", [], ["s"]), make_node("SequenceConstruct", "xnx", ["s"])])
def test_a_list_is_built_and_stacked(start, tmp_path):
    nodes = [
        make_node("Neg", ["x"], ["n"]),
        make_node("Abs", ["x"], ["a"]),
        start,
        make_node("SequenceInsert", ["s", "x"], ["t"]),
        make_node("SequenceInsert", ["t", "n"], ["u"]),
        make_node("SequenceInsert", ["u", "a", "last"], ["v"]),
        make_node("Identity", ["v"], ["w"]),
        make_node("SequenceErase", ["w", "first"], ["z"]),
        make_node("ConcatFromSequence", ["z"], ["y"], axis=-1, new_axis=1),
    ]
    assert_matches_onnxruntime(make_model(nodes, {"x": X}, ["y"], {"first": 0, "last": -1}), {"x": X}, tmp_path)


def picking(inputs, constants=None):
    nodes = [make_node("SplitToSequence", ["x"], ["parts"]), make_node("SequenceAt", ["parts", "at"], ["y"])]
    return make_model(nodes, inputs, ["y"], constants)


def test_what_is_known_only_while_running_loads_as_a_stand_in(tmp_path):
    assert "'position' computed while running" in refusals(load(picking({"x": X, "at": np.array(0)}), tmp_path))[-1]
    assert "fix the size" in refusals(load(picking({"x": ["n"]}, {"at": 0}), tmp_path))[0]


def test_a_position_outside_the_sequence_is_an_error(tmp_path):
    with pytest.raises(nw.FileError, match="position 2 is outside a sequence of 2"):
        load(picking({"x": X}, {"at": 2}), tmp_path)


@pytest.mark.parametrize("axes", [[1], [-1, 0], [0, 1, 2]])
@pytest.mark.parametrize("op_type", ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2", "ReduceLogSumExp"])
def test_reductions_over_axes_that_are_an_input(op_type, axes, tmp_path):
    assert_matches_onnxruntime(*one_node(op_type, 18, X, axes, fed=(0, 1)), tmp_path)
