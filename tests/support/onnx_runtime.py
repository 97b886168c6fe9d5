"""Saving a network as ONNX, and running that file in ONNX Runtime."""

import warnings

import numpy as np
import onnx
import onnxruntime

import netwright as nw


def session(path, level=onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL, optimized_path=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(optimized_path)
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def saved(network, path, **options):
    """Checks the file, and returns whether the writer warned of other rounding."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        nw.save(network, path, **options)
    onnx.checker.check_model(path, full_check=True)
    return any(each.category is nw.RoundingWarning for each in caught)


def on_reference(network, feeds):
    return list(nw.compile(network, backends=["CpuRef"], optimize=False).run(feeds).values())


def assert_same(got, want, tolerance=1e-5, steps=0):
    """Floats may differ by a share of the largest, and integers by `steps`."""
    assert [(each.shape, each.dtype) for each in got] == [(each.shape, each.dtype) for each in want]
    for a, b in zip(got, want, strict=True):
        if b.dtype.kind in "iub" and not steps:
            np.testing.assert_array_equal(a, b)
            continue
        share = max(tolerance, {2: 8e-3 if b.dtype.kind != "f" else 2e-3}.get(b.itemsize, 0))
        x, y = a.astype(np.float64), b.astype(np.float64)
        limit = steps if b.dtype.kind in "iub" else share * np.abs(y[np.isfinite(y)]).max(initial=1e-30)
        np.testing.assert_allclose(x, y, rtol=0, atol=limit)
