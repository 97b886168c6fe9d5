import numpy as np
import pytest
from onnx.helper import make_node

from support.onnx_models import assert_matches_onnxruntime, layer_types, make_graph, make_model, random, value_info

COUNTER, TRUE = np.array(0), np.array(True)


@pytest.mark.parametrize(("trips", "limit", "starts"), [(4, 9, True), (9, 2, True), (0, 9, True), (3, 9, False)])
def test_loop_with_a_growing_value_and_captured_tensors(tmp_path, trips, limit, starts):
    nodes = [
        make_node("Concat", ["rows", "x"], ["longer"], axis=0),
        make_node("Less", ["i", "limit"], ["go_on"]),
        make_node("ReduceSum", ["longer"], ["total"], keepdims=0),
    ]
    outputs = [value_info("go_on", [], bool), value_info("longer", [None, 3]), value_info("total", [])]
    body = make_graph(nodes, {"i": COUNTER, "holds": TRUE, "rows": [None, 3]}, outputs)
    feeds = {"x": random(2, 3), "trips": np.array(trips), "limit": np.array(limit), "starts": np.array(starts)}
    loop = make_node("Loop", ["trips", "starts", "x"], ["grown", "totals"], body=body)
    network = assert_matches_onnxruntime(make_model([loop], feeds, ["grown", "totals"]), feeds, tmp_path)
    assert layer_types(network) == ["Loop"]


def running_sum():
    nodes = [make_node("Add", ["sum", "item"], ["next"]), make_node("Mul", ["next", "factor"], ["result"])]
    return make_graph(nodes, {"sum": [2], "item": [2]}, [value_info("next", [2]), value_info("result", [2])])


@pytest.mark.parametrize(
    ("opset", "state", "sequence", "attributes"),
    [
        (8, (3, 2), (3, 4, 2), {"directions": [1]}),
        (9, (2,), (4, 2), {"scan_output_directions": [1]}),
        (16, (2,), (2, 4), {"scan_input_axes": [-1], "scan_input_directions": [1], "scan_output_axes": [1]}),
    ],
)
def test_scan(tmp_path, opset, state, sequence, attributes):
    feeds = {"state": random(*state), "sequence": random(*sequence), "factor": random(1)}
    inputs = [""] * (opset == 8) + ["state", "sequence"]
    scan = make_node("Scan", inputs, ["last", "all"], body=running_sum(), num_scan_inputs=1, **attributes)
    network = assert_matches_onnxruntime(make_model([scan], feeds, ["last", "all"], opset=opset), feeds, tmp_path)
    assert network.output_infos["all"].shape == sequence
