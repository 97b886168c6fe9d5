"""Indexing operators against ONNX Runtime, and the shapes that exporters compute with them."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node

import netwright as nw
from netwright.core import dims
from support.onnx_models import assert_matches_onnxruntime, load, make_model, one_node, random, refusals, run

X, END = random(3, 4), 2**63 - 1
BATCH, STEPS = dims.as_dim("batch"), dims.as_dim("steps")


@pytest.mark.parametrize(
    ("op_type", "opset", "operands", "attributes"),
    [
        ("Slice", 9, [X], {"starts": [1, -3], "ends": [END, -1]}),
        ("Slice", 9, [X], {"starts": [1], "ends": [3], "axes": [1]}),
        ("Slice", 13, [X, [-9], [-END], [1], [-1]], {}),
        ("Slice", 13, [X, [END], [0], None, [-2]], {}),
        ("Gather", 7, [X, np.int32(2)], {"axis": 1}),
        ("GatherND", 11, [X, [[2], [-3]]], {}),
        ("GatherElements", 11, [X, [[2, -1]]], {}),
        ("Scatter", 9, [X, [[1, 2]], random(1, 2)], {}),
        ("ScatterND", 11, [X, [[1]], random(1, 4)], {}),
        ("Tile", 7, [X, [2, 0]], {}),
        ("Expand", 8, [X, [2, 1, 1]], {}),
        ("ConstantOfShape", 9, [[2, 3]], {}),
        ("ConstantOfShape", 9, [np.zeros(0, np.int64)], {"value": numpy_helper.from_array(np.array([0.1]))}),
        ("Range", 11, np.float32([0, 1, 0.3]), {}),
        ("Range", 11, np.int16([7, -3, -4]), {}),
        ("OneHot", 11, [np.float32([0, -1, 5]), np.float32([3]), np.float32([2, 7])], {"axis": 0}),
        ("EyeLike", 9, [X], {"k": -1, "dtype": TensorProto.INT64}),
        ("Trilu", 14, [X, -1], {"upper": 0}),
        ("DepthToSpace", 7, [random(1, 8, 2, 3)], {"blocksize": 2}),
        ("DepthToSpace", 11, [random(1, 8, 2, 3)], {"blocksize": 2, "mode": "CRD"}),
        ("SpaceToDepth", 7, [random(1, 2, 4, 6)], {"blocksize": 2}),
        ("ReverseSequence", 10, [X, [3, 1, 2, 3]], {}),
        ("CenterCropPad", 18, [X, [6, 1]], {}),
        ("Cast", 7, [X * 9], {"to": TensorProto.INT8}),
    ],
)
@pytest.mark.parametrize("feed_all", [False, True])
def test_operator_matches_onnxruntime(op_type, opset, operands, attributes, feed_all, tmp_path):
    fed = [index for index, operand in enumerate(operands) if operand is not None] if feed_all else [0]
    assert_matches_onnxruntime(*one_node(op_type, opset, *operands, fed=fed, **attributes), tmp_path)


def test_a_cast_to_a_type_that_we_lack_is_refused_by_name(tmp_path):
    model, _ = one_node("Cast", 13, X, to=TensorProto.STRING)
    (refusal,) = refusals(load(model, tmp_path))
    assert "string" in refusal


@pytest.mark.parametrize(("dtype", "last"), [(np.float32, -4.5), (np.int8, -5)])
def test_a_scattered_mean_leaves_other_elements_alone(dtype, last, tmp_path):
    data, updates = np.array([100, 5, -7], dtype), np.array([110, 120, -2], dtype)
    model, feeds = one_node("ScatterElements", 29, data, [0, 0, 2], updates, reduction="mean")
    (result,) = run(load(model, tmp_path), feeds)
    np.testing.assert_array_equal(result, np.array([110, 5, last], dtype), strict=True)


def nodes(*lines):
    """Each line is "output = Operator input ...", perhaps paired with attributes."""
    for line in lines:
        text, attributes = (line, {}) if isinstance(line, str) else line
        output, _, op_type, *inputs = text.split()
        yield make_node(op_type, inputs, [output], **attributes)


SIZES = [
    "shape = Shape x",
    "batch = Gather shape zero",
    "steps = Gather shape one",
    ("narrow = Cast steps", {"to": TensorProto.INT32}),
    "narrow_list = Unsqueeze narrow zeros",
    ("steps_list = Cast narrow_list", {"to": TensorProto.INT64}),
    "batch_list = Slice shape zeros ones",
]
CONSTANTS = {
    "zero": 0,
    "one": 1,
    "zeros": [0],
    "ones": [1],
    "twos": [2],
    "rest": [-1],
    "end": [END],
    "table": random(64),
}
JOIN = {"axis": 0}
CHAINS = {
    "reshape": ([("to = Concat batch_list steps_list twos rest", JOIN), "y = Reshape x to"], (BATCH, STEPS, 2, 3)),
    "merge": (
        ["rows = Mul batch_list steps_list", ("to = Concat rows rest", JOIN), "y = Reshape x to"],
        (BATCH * STEPS, 6),
    ),
    "fill": (["tail = Slice shape ones end", "y = ConstantOfShape tail"], (STEPS, 6)),
    "range": (["y = Range zero steps one"], (STEPS,)),
    "range_after": (["total = Add batch steps", "y = Range batch total one"], (STEPS,)),
    "tile": (["y = Tile table steps_list"], (64 * STEPS,)),
    "slice_to_the_end": (["y = Slice x zeros end ones"], (BATCH, STEPS, 6)),
    "slice_to_a_size": (["y = Slice x zeros steps_list ones"], (BATCH, STEPS, 6)),
    "slice_of_a_table": (["y = Slice table zeros steps_list"], (dims.minimum(STEPS, 64),)),
    "expand_as_pytorch_writes_it": (
        [
            ("wanted = Concat batch_list steps_list rest", JOIN),
            "rank = Shape wanted",
            ("keep = ConstantOfShape rank", {"value": numpy_helper.from_array(np.array([1]))}),
            "marks = Mul keep rest",
            "is_kept = Equal wanted marks",
            "to = Where is_kept keep wanted",
            "y = Expand table to",
        ],
        (BATCH, STEPS, 64),
    ),
}


@pytest.mark.parametrize("chain", CHAINS)
def test_a_computed_shape_resolves_to_names_and_runs_at_any_size(chain, tmp_path):
    lines, shape = CHAINS[chain]
    model = make_model(list(nodes(*SIZES, *lines)), {"x": ["batch", "steps", 6]}, ["y"], CONSTANTS)
    network = assert_matches_onnxruntime(model, {"x": random(2, 5, 6)}, tmp_path)
    assert network.output_infos["y"].shape == shape
    compiled = nw.compile(network)
    for batch, steps in [(1, 1), (3, 40), (2, 70)]:
        feeds = {"x": random(batch, steps, 6)}
        result = compiled.run(feeds)["y"]
        assert result.shape == tuple(dims.substitute(size, {"batch": batch, "steps": steps}) for size in shape)
        np.testing.assert_array_equal(result, run(network, feeds)[0])
