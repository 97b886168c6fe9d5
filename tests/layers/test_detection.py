"""The detection layers against LiteRT, on coarse scores, so that the order of equals counts."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import netwright as nw
from netwright import layers as L
from support.tflite_models import Graph, run_litert, write


def run(build, *tensors):
    network = nw.INetwork()
    tensors = [each if isinstance(each, nw.ConstTensor) else nw.ConstTensor(each) for each in tensors]
    slots = [network.add_input(f"x{index}", each.info.without_elements()) for index, each in enumerate(tensors)]
    for index, output in enumerate(build(*slots)):
        network.add_output(f"y{index}", output)
    feeds = {f"x{index}": each.array for index, each in enumerate(tensors)}
    return list(nw.compile(network, ["CpuRef"]).run(feeds).values())


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(("regular", "per_box"), [(False, 1), (False, 2), (False, 5), (True, 1), (True, 2)])
def test_detection_post_process_equals_litert(tmp_path, stored, regular, per_box):
    draw = np.random.default_rng(per_box).integers
    arrays = [draw(100, 156, (1, 200, 6)), draw(0, 6, (1, 200, 10)), draw(20, 100, (200, 4))]
    steps = [(0.11, 128), (0.125, 0), (0.01, 0)]
    graph, tensors = Graph(), []
    for array, (scale, zero) in zip(arrays, steps, strict=True):
        values = array.astype(np.uint8) if stored else ((array - zero) * scale).astype(np.float32)
        graph.input(values, (scale, zero) if stored else None)
        tensors.append(nw.ConstTensor(values, nw.Quantization(scale, zero) if stored else None))
    shared = {
        "num_classes": 9,
        "max_detections": 20,
        "max_classes_per_detection": per_box,
        "detections_per_class": 4,
        "use_regular_nms": regular,
    }
    scales = {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    options = flexbuffers.Dumps(shared | scales | {"nms_score_threshold": 0.25, "nms_iou_threshold": 0.5})
    outputs = [graph.tensor() for _ in range(4)]
    graph.op("TFLite_Detection_PostProcess", graph.table.inputs, outputs, custom=options)
    (expected,) = run_litert(write(tmp_path, graph.returning(*outputs)), graph.feeds)

    results = run(
        lambda *x: L.detection_post_process(*x, score_threshold=0.25, scales=[*scales.values()], **shared), *tensors
    )
    rows = 20 if regular else 20 * per_box  # LiteRT leaves the others unwritten
    assert results[3] == expected[3] == 20
    for result, wanted in zip(results[:3], expected, strict=False):
        np.testing.assert_array_equal(result[:, :rows], wanted[:, :rows], strict=True)


@pytest.mark.parametrize("sigma", [0, 0.5])
@pytest.mark.parametrize("seed", range(3))
def test_padded_non_max_suppression_equals_litert(tmp_path, sigma, seed):
    generator = np.random.default_rng(seed)
    boxes, scores = generator.random((60, 4), np.float32), np.float32(generator.integers(0, 8, 60) / 8)
    graph, limits = Graph(), [np.array(50, np.int32), *(np.array(each, np.float32) for each in (0.4, 0.125, sigma))]
    outputs = [graph.tensor(dtype=dtype) for dtype in (np.int32, np.float32, np.int32)]
    graph.op("NON_MAX_SUPPRESSION_V5", [graph.input(boxes), graph.input(scores), *limits], outputs)
    (expected,) = run_litert(write(tmp_path, graph.returning(*outputs)), graph.feeds)
    results = run(lambda *x: L.padded_non_max_suppression(*x, *limits), boxes, scores)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-6, strict=True)
