"""Sequences that a Loop appends to, and the loops over bags of rows that exporters write for EmbeddingBag."""

import numpy as np
import pytest
from onnx import TensorProto, helper, parser

import netwright as nw
from support.onnx_models import assert_matches_onnxruntime, layer_types, load, random, refusals
from support.onnx_runtime import session

X = random(4, 2, 3)
CONSTANTS = """
    zero = Constant<value = int64 {0}>()  one = Constant<value = int64 {1}>()  two = Constant<value = int64 {2}>()
    first = Constant<value = int64[1] {0}>()  yes = Constant<value = bool {1}>()
"""


def parsed(inputs, outputs, nodes):
    """A model from ONNX's text form, whose outputs state no shape."""
    text = f'<ir_version: 9, opset_import: ["": 18]> main ({inputs}) => ({outputs}) {{ {CONSTANTS} {nodes} }}'
    return parser.parse_model(text)


def appending(item="item = Gather(x, i)", start="list = SequenceEmpty()", after="", append="SequenceInsert(old, item)"):
    """A Loop that carries a total and a list, and stacks the totals."""
    return parsed(
        "float[4, 2, 3] x, int64 n",
        "float[] y, int64 total, int64[] totals",
        f"""{start}
        full, total, totals = Loop(n, yes, list, zero)<body = step (int64 i, bool c, seq(float[]) old, int64 t)
            => (bool d, seq(float[]) new, int64 u, int64 v) {{
                d = Identity(c)  u = Add(t, i)  v = Identity(u)  {item}  new = {append}
            }}>
        {after or "y = ConcatFromSequence<axis = 0>(full)"}""",
    )


RAGGED = "end = Unsqueeze(u, first)  axes = Constant<value = int64[1] {AXIS}>()  item = Slice(x, first, end, axes)"
HALF = "a = Gather(x, zero)  list = SequenceConstruct(a, a)"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"after": "y = ConcatFromSequence<axis = -1>(full)", "start": HALF},
        {"after": "y = ConcatFromSequence<axis = -2, new_axis = 1>(full)", "start": HALF},
        {"after": "k = SequenceLength(full)  at = Sub(k, two)  y = SequenceAt(full, at)"},
        {"after": "a = Gather(x, one)  more = SequenceInsert(full, a)  y = ConcatFromSequence<axis = 1>(more)"},
        {"item": RAGGED.replace("AXIS", "0"), "start": "list = SequenceConstruct(x)"},
        {"item": RAGGED.replace("AXIS", "2"), "after": "y = ConcatFromSequence<axis = -1>(full)"},
    ],
    ids=["joined", "after_others", "stacked", "indexed", "appended_to", "ragged_rows", "ragged_columns"],
)
def test_a_list_that_a_loop_appends_to(options, tmp_path):
    network = assert_matches_onnxruntime(appending(**options), {"x": X, "n": np.array(4)}, tmp_path)
    assert "StandIn" not in layer_types(network)


def test_several_lists_keep_their_places(tmp_path):
    nodes = f"""e = SequenceEmpty()
        p, total, q, r, totals = Loop(n, yes, e, zero, e, e)<
            body = step (int64 i, bool c, seq(float[]) p0, int64 t, seq(float[]) q0, seq(float[]) r0)
            => (bool d, seq(float[]) p1, int64 u, seq(float[]) q1, seq(float[]) r1, int64 v) {{
                d = Identity(c)  u = Add(t, i)  v = Identity(u)  {RAGGED.replace("AXIS", "1")}
                row = Gather(x, i)  other = Neg(row)
                p1 = SequenceInsert(p0, row)  q1 = SequenceInsert(q0, item)  r1 = SequenceInsert(r0, other)
            }}>
        a = ConcatFromSequence<axis = 0>(p)  b = ConcatFromSequence<axis = 1>(q)  z = SequenceAt(r, one)"""
    model = parsed("float[4, 2, k] x, int64 n", "float[] a, float[] b, float[] z, int64 total, int64[] totals", nodes)
    assert_matches_onnxruntime(model, {"x": X, "n": np.array(3)}, tmp_path)


@pytest.mark.parametrize(
    "options",
    [{"append": "SequenceInsert(old, item, zero)"}, {"start": HALF, "item": "item = SequenceAt(old, i)"}],
    ids=["prepends", "reads"],
)
def test_a_loop_that_does_more_with_its_list_stays_a_stand_in(options, tmp_path):
    assert any("append one tensor" in each for each in refusals(load(appending(**options), tmp_path)))


def test_a_list_that_is_an_output_is_written_back(tmp_path):
    model = appending()
    model.graph.output.append(helper.make_tensor_sequence_value_info("full", TensorProto.FLOAT, None))
    nw.save(load(model, tmp_path), tmp_path / "again.onnx")
    results = session(tmp_path / "again.onnx").run(["full"], {"x": X, "n": np.array(3)})
    np.testing.assert_array_equal(results[0], X[:3])


def bags_in_a_list(reduction, step="one"):
    """As PyTorch's exporter writes them: a while loop that slices the offsets, and gives zeros for an empty bag."""
    return f"""
        rows = Gather(table, x)  size = Shape(x)  bounds = Concat<axis = 0>(offsets, size)
        n = Size(offsets)  starts = Less(zero, n)  list = SequenceEmpty()
        last, full = Loop("", starts, zero, list)<body = step (int64 unused, bool c, int64 i, seq(float[]) old)
            => (bool d, int64 j, seq(float[]) new) {{
                a = Unsqueeze(i, first)  b = Add(a, one)  e = Add(a, two)
                start = Slice(bounds, a, b)  end = Slice(bounds, b, e)  is_empty = Equal(start, end)
                row = If(is_empty)<
                    then_branch = empty () => (float[] z) {{ z = Constant<value = float[1, 3] {{0, 0, 0}}>() }},
                    else_branch = full () => (float[] r) {{
                        bag = Slice(rows, start, end)  r = {reduction}(bag, first)
                    }}
                >
                new = SequenceInsert(old, row)  j = Add(i, {step})  d = Less(j, n)
            }}>
        y = ConcatFromSequence<axis = 0>(full)"""


def stacked_bags(reduction, rows="rows = Identity(found)"):
    """As PyTorch's older exporter writes them: a counted loop that looks each bag's rows up."""
    return f"""
        size = Shape(x)  bounds = Concat<axis = 0>(offsets, size)  n = Size(offsets)
        y = Loop(n, yes)<body = step (int64 i, bool c) => (bool d, float[] row) {{
            d = Identity(c)  j = Add(i, one)  a = Gather(bounds, i)  b = Gather(bounds, j)
            start = Unsqueeze(a, first)  end = Unsqueeze(b, first)
            bag = Slice(x, start, end)  found = Gather(table, bag)  {rows}
            row = {reduction}<keepdims = 0>(rows, first)
        }}>"""


WEIGHTED = (
    "w = Slice(weights, start, end)  at = Constant<value = int64[1] {1}>()  v = Unsqueeze(w, at)  rows = Mul(v, found)"
)
BAGS = {
    "sum": (bags_in_a_list("ReduceSum"), True),
    "max": (bags_in_a_list("ReduceMax"), True),
    "every_other": (bags_in_a_list("ReduceSum", step="two"), False),
    "product": (bags_in_a_list("ReduceProd"), False),
    "stacked_mean": (stacked_bags("ReduceMean"), True),
    "stacked_min": (stacked_bags("ReduceMin"), True),
    "weighted": (stacked_bags("ReduceSum", WEIGHTED), True),
    "squares": (stacked_bags("ReduceSum", "rows = Mul(found, found)"), False),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BAGS)
def test_loops_over_bags_run_as_one_layer_or_else_as_loops(name, tmp_path):
    nodes, is_recognized = BAGS[name]
    model = parsed("float[6, 3] table, int64[count] x, int64[bags] offsets, float[count] weights", "float[] y", nodes)
    network = nw.optimize(load(model, tmp_path))
    assert ("Loop" not in layer_types(network)) == is_recognized
    compiled = nw.compile(network, ["CpuAcc"] if is_recognized else ["CpuAcc", "CpuRef"])
    peer = session(model.SerializeToString())
    for offsets in ([0], [0, 2, 2, 7, 9], [1, 5, 3, -2, 20]):
        feeds = {
            "table": random(6, 3),
            "x": np.arange(9) * 5 % 7 - 1,
            "offsets": np.array(offsets),
            "weights": random(9),
        }
        np.testing.assert_allclose(compiled.run(feeds)["y"], peer.run(None, feeds)[0], atol=1e-6, strict=True)
