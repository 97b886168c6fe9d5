"""Every shared layer case, saved as ONNX, run in ONNX Runtime and loaded again."""

from fnmatch import fnmatch

import pytest

import netwright as nw
from netwright.testing import layer_cases
from support.onnx_runtime import assert_same, on_reference, saved, session

REFUSED = {
    "packed_*": "ONNX cannot decode",
    "state_*": "its initial value depends on the inputs",
    "max_pooling_with_indices": "sees only padding",
}
REFUSED_WHEN_SYMBOLIC = {"depthwise_*": "fix the number of channels"}

# These files are still checked, and loaded again. What is said of ONNX Runtime was observed, not traced to its source.
BEYOND_THE_RUNTIME = {
    "*_bfloat16": "its Python interface takes no bfloat16 arrays",
    "transpose_convolution2d_float64 l2_pooling2d_float64 erf_float64": "it has no float64 kernel",
    "deformable_convolution_quantized": "its DeformConv has two spatial axes only",
    "quantize quantize_half_even grid_sample_nearest": "ONNX leaves open what becomes of NaN",
    "max_pooling2d_extremes reduce_max_nan reduce_min_nan": "its comparisons pass over NaN",
    "reduce_mean_empty": "ONNX leaves the mean of nothing undefined",
    "resize_extremes": "it multiplies an infinity by a weight of zero",
    "l2_normalization_extremes": "its sum of squares overflows",
}
BEYOND_THE_RUNTIME_WHEN_SYMBOLIC = {
    "pad_reflect*": "it reflects only once, where ONNX's own example reflects again",
    "resize_crop": "it copies a tensor whose shape stays",
    "resize_to_nothing": "it takes no size of zero",
    "resize_bilinear_float64": "it has no float64 kernel",
}


def reason_in(table, case):
    return next((why for names, why in table.items() if any(fnmatch(case.name, each) for each in names.split())), None)


def with_constant_operands(case):
    network, first = nw.INetwork(), case.network().inputs[0].output.info
    results = case.build(network.add_input("x0", first), *map(network.add_constant, case.inputs[1:]))
    for index, result in enumerate(results if isinstance(results, list | tuple) else [results]):
        network.add_output(f"y{index}", result)
    return network


def variants(index, case):
    """Each network, and whether it is symbolic. Constant operands and the oldest opset take turns, to save time."""
    yield case.network(), False
    if case.symbolic and case.inputs:
        yield case.network(symbolic=True), True
    if index % 4 == 0 and len(case.inputs) > 1:
        yield with_constant_operands(case), False
    if index % 4 == 1:
        network = case.network()
        network.metadata["onnx.opset_import"] = {"": 7}
        yield network, False


@pytest.mark.slow_except_every(17)
@pytest.mark.parametrize(("index", "case"), [*enumerate(layer_cases())], ids=[case.name for case in layer_cases()])
def test_case(index, case, tmp_path):
    path, want = tmp_path / "case.onnx", on_reference(case.network(), case.feeds)
    for number, (network, is_symbolic) in enumerate(variants(index, case)):
        if refusal := reason_in(REFUSED | (REFUSED_WHEN_SYMBOLIC if is_symbolic else {}), case):
            with pytest.raises(nw.UnsupportedError, match=refusal):
                saved(network, path)
            continue
        rounds_otherwise = saved(network, path)
        feeds = {name: case.feeds[name] for name in network.input_infos}
        # The runtime computes a quantized layer in float32, so a result near a tie may fall either way.
        steps = int(rounds_otherwise or any(info.quantization for info in network.output_infos.values()))
        if not number:
            assert_same(on_reference(nw.load(path), feeds), want, case.tolerance, steps)
        if not reason_in(BEYOND_THE_RUNTIME | (BEYOND_THE_RUNTIME_WHEN_SYMBOLIC if is_symbolic else {}), case):
            assert_same(session(path).run(None, feeds), want, case.tolerance, steps)
