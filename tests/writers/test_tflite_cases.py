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

# Each reason has patterns for "<case>" or "<case>/<form>". A case that no longer is refused, or differs, fails.
REFUSED = {
    "LiteRT computes in no float64": "[!c]*_float64 concat_float64 convolution2d_float64 transpose_scalar "
    "random_uniform",
    "no kernel takes these integers": "power_int64 cast_*_uint64 batch_matmul_int32/fed fully_connected_int32/fed "
    "resize_uint8",
    "no operator or expansion computes it": "adjugate* determinant* grouped_matmul* col2im* packed_* "
    "roi_* max_pooling_with_indices* deformable_convolution* mel_weight_matrix "
    "unique_columns arange_bfloat16",
    "the cropping is known only while running": "transpose_convolution2d_computed_shape/fed",
    "the expansion needs fixed sizes": "dft_*/named stft_*/named strided_slice_clamped/named",
    "the filter's width or the new sizes depend on sizes that vary": "resize_not_*/named resize_antialias*/named",
    "a variable has one shape": "state_grows*",
    "axes must be constant": "strided_slice_fed/fed reverse_fed/fed dft_fed_axis_and_length",
}
# The reasons in the next three tables are observations of LiteRT, and were not traced to its source.
DIFFERENT_IN_LITERT = {
    "maxima and minima lose a NaN or an infinity": "maximum_extremes "
    "minimum_extremes max_pooling2d_extremes reduce_m??_nan reduce_m??_empty "
    "*_log_sum_exp_extremes reduce_log_sum_exp_empty top_k_nan",
    "MIRROR_PAD reports amounts that exceed a size known only while running": "pad_reflect/named "
    "pad_reflect_after_crop/named pad_symmetric/named",
}
# These may agree by chance, so they are not run.
UNDEFINED_IN_LITERT = {
    "QUANTIZE gives an arbitrary integer for NaN": "quantize quantize_half_even",
}
WITHOUT_XNNPACK = {
    "it fails to prepare for a named size that turns out to be 0": "softmax_empty/named",
    "it loses a NaN": "reduce_log_sum_exp_nan",
    "its approximations do not hold at the ends of the range": "log_extremes exp_extremes",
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


def test_every_pattern_names_a_case():
    names = [name for each in forms() for name in (each.id, each.values[0].name)]
    for table in (REFUSED, DIFFERENT_IN_LITERT, UNDEFINED_IN_LITERT, WITHOUT_XNNPACK):
        assert not [each for each in " ".join(table.values()).split() if not any(fnmatch(name, each) for name in names)]


def defined(network, results):
    """LiteRT leaves the rows past the count of detections as it finds them in memory."""
    layer = network.outputs[0].source().layer
    if layer.type_name != "DetectionPostProcess":
        return results
    *rows, count = results
    used = int(count.item()) * layer.descriptor.max_classes_per_detection
    return [*(each[:, :used] for each in rows), count]


@pytest.mark.slow_except_every(23)
@pytest.mark.parametrize(("case", "form"), list(forms()))
def test_case(tmp_path_factory, litert, case, form):
    network = case.network() if form == "fed" else as_deployed(case)
    path, feeds = tmp_path_factory.getbasetemp() / "case.tflite", list(case.feeds.values())[: len(network.inputs)]
    if is_listed(REFUSED, case, form):
        with pytest.raises(UnsupportedError):
            nw.save(network, path)
        return
    with warnings.catch_warnings(record=True, action="always", category=RoundingWarning) as caught:
        nw.save(network, path)
    expected, infos = run(network, feeds), network.output_infos.values()

    def check(results, steps, compared=lambda arrays: defined(network, arrays)):
        for actual, wanted, info in zip(compared(results), compared(expected), infos, strict=True):
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            if info.quantization:
                np.testing.assert_allclose(actual.astype(np.int64), wanted, 0, steps)
            else:
                assert_same_results([actual], [wanted], max(case.tolerance, 1e-5))

    steps = int(any(each.category is RoundingWarning for each in caught))
    if form == "fed":
        check(run(nw.load(path), feeds), steps, compared=list)
    if is_listed(UNDEFINED_IN_LITERT, case, form):
        return
    if is_listed(DIFFERENT_IN_LITERT, case, form):
        with pytest.raises((AssertionError, RuntimeError)):
            check(litert.run(path, feeds, "BUILTIN_REF"), steps)
        return
    if any(info.quantization for info in infos):
        check(litert.run(path, feeds, "BUILTIN_REF"), steps)
    # The fast kernels round in ways of their own.
    kernels = "BUILTIN_REF" if is_listed(WITHOUT_XNNPACK, case, form) else "AUTO"
    check(litert.run(path, feeds, kernels), steps=2)
