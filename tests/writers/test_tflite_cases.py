"""Every layer case, saved as TFLite, against CpuRef: in LiteRT, and loaded again."""

import warnings
from fnmatch import fnmatch

import numpy as np
import pytest

import netwright as nw
from netwright.core import RoundingWarning, UnsupportedError
from netwright.testing import layer_cases
from netwright.testing.results import assert_same_results
from support.litert_process import LiteRtProcess

# Each reason has patterns for "<case>" or "<case>/<form>".
REFUSED = {
    "LiteRT computes in no float64": "*_float64 transpose_scalar random_uniform",
    "no kernel takes these integers": "divide_int64 floor_divide_int64 fmod_int64 power_int64 cast_*_uint64 "
    "batch_matmul_int32 fully_connected_int32 resize_uint8",
    "no operator or expansion computes it": "adjugate* determinant* grouped_matmul* col2im* packed_* "
    "roi_* max_pooling_with_indices* affine_grid* grid_sample* deformable_convolution* mel_weight_matrix "
    "unique_columns arange_bfloat16",
    "the integer kernel keeps its state in variables": "lstm_cell_int8_norm",
    "the cropping is known only while running": "transpose_convolution2d_computed_shape",
    "the expansion needs fixed sizes": "attention_*/named dft_*/named stft_*/named strided_slice_clamped/named",
    "only an image in one of LiteRT's modes is resized at sizes that vary": "resize_bilinear_*/named "
    "resize_nearest_*/named resize_cubic*/named resize_half_pixel_*/named resize_align_corners_to_one/named "
    "resize_not_*/named resize_scales_bool/named resize_to_nothing/named "
    "resize_requantized/named resize_extremes/named resize_antialias*/named resize_fractional_scale/named "
    "resize_quantized/named resize_crop/named resize_pytorch_half_pixel_to_one/named resize_divide_by_scale/named",
    "axes and scales must be constant": "strided_slice_fed/fed reverse_fed/fed dft_fed_axis_and_length "
    "resize_fed_scales/fed",
}
DIFFERENT_IN_LITERT = {
    "kernels compare with `<` and clamp to the finite range, so they keep no NaN or infinity": "maximum_extremes "
    "minimum_extremes max_pooling2d_extremes reduce_m??_nan reduce_m??_empty reduce_log_sum_exp_nan "
    "*_log_sum_exp_extremes reduce_log_sum_exp_empty top_k_nan",
    "QUANTIZE converts NaN to an integer, which C++ leaves undefined": "quantize quantize_half_even",
    "a loop that never runs has not measured what it would stack": "loop_0_times/named",
    "the kernel leaves the unused detections unwritten": "detection_post_process_two_classes",
    "MIRROR_PAD reports amounts that exceed a size known only while running": "pad_reflect*/named pad_symmetric/named",
}
WITHOUT_XNNPACK = {
    "it fails to prepare for empty tensors": "attention_no_keys batch_matmul_no_depth fully_connected_no_features "
    "softmax_empty",
    "its approximations do not hold at the ends of the range": "log_extremes exp_extremes rsqrt_extremes",
}


def is_listed(table, case, form):
    patterns = " ".join(table.values()).split()
    return any(fnmatch(name, pattern) for pattern in patterns for name in (case.name, f"{case.name}/{form}"))


@pytest.fixture(scope="module")
def litert():
    process = LiteRtProcess()
    yield process
    process.close()


def as_deployed(case):
    """With constants for all inputs but the first, whose sizes are names if the case allows."""
    network = nw.INetwork(case.name)
    first = network.add_input("x0", case.network(case.symbolic).input_infos["x0"])
    results = case.build(first, *map(network.add_constant, case.inputs[1:]))
    for index, result in enumerate(results if isinstance(results, list | tuple) else [results]):
        network.add_output(f"y{index}", result)
    return network


def forms():
    for case in layer_cases():
        yield pytest.param(case, "fed", id=f"{case.name}/fed")
        if case.inputs and (case.symbolic or len(case.inputs) > 1):
            form = "named" if case.symbolic else "constant"
            yield pytest.param(case, form, id=f"{case.name}/{form}")


def run(network, feeds):
    model = nw.compile(network, backends=["CpuRef"], optimize=False)
    return list(model.run(dict(zip(model.input_names, feeds, strict=True))).values())


@pytest.mark.parametrize(("case", "form"), list(forms()))
def test_case(tmp_path_factory, litert, case, form):
    network = case.network() if form == "fed" else as_deployed(case)
    path, feeds = tmp_path_factory.getbasetemp() / "case.tflite", list(case.feeds.values())[: len(network.inputs)]
    try:
        with warnings.catch_warnings(record=True, action="always", category=RoundingWarning) as caught:
            nw.save(network, path)
    except UnsupportedError:
        if is_listed(REFUSED, case, form):
            return
        raise
    expected, infos = run(network, feeds), network.output_infos.values()

    def check(results, steps):
        for actual, wanted, info in zip(results, expected, infos, strict=True):
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            if info.quantization:
                np.testing.assert_allclose(actual.astype(np.int64), wanted, 0, steps)
            else:
                assert_same_results([actual], [wanted], max(case.tolerance, 1e-5))

    steps = int(any(each.category is RoundingWarning for each in caught))
    if form == "fed":
        check(run(nw.load(path), feeds), steps)
    if is_listed(DIFFERENT_IN_LITERT, case, form):
        return
    if any(info.quantization for info in infos):
        check(litert.run(path, feeds, "BUILTIN_REF"), steps)
    # The fast kernels round in ways of their own.
    kernels = "BUILTIN_REF" if is_listed(WITHOUT_XNNPACK, case, form) else "AUTO"
    check(litert.run(path, feeds, kernels), steps=2)
