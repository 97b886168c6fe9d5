"""The operator cases that ship in the `onnx` package."""

import pickle
import re
import warnings

import numpy as np
import onnx
import pytest

import netwright as nw
from netwright.formats.onnx.reading.operators import converters
from netwright.formats.onnx.reading.ordering import subgraphs
from support.onnx_models import load, refusals, run

# Variants of converted operators that no layer expresses.
REFUSED_VARIANTS = [
    r"AveragePool with ceil_mode, count_include_pad and dilations but no pads",
    r"Dropout with training_mode set",
    r"BatchNormalization with statistics measured as in training",
]
# The standard operators up to this opset that have a case but no converter. Such cases need only load or be refused.
OPSET = 29
NOT_CONVERTED = """BlackmanWindow CausalConvWithState CenterCropPad GeGLU HammingWindow HannWindow ImageDecoder
LinearAttention NegativeLogLikelihoodLoss OptionalGetElement OptionalHasElement Pack RotaryEmbedding
SoftmaxCrossEntropyLoss SwiGLU TfIdfVectorizer Unpack"""
RANDOM = re.compile("bernoulli|random|multinomial")
ELEMENT_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(data_type.numpy) for data_type in nw.core.DataType}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def collect():
    """Cases over tensors, with short inputs after the first made constant, as exporters write axes and shapes."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        published = collect_testcases(None)
    for case in published:
        graph = case.model.graph
        if "expanded" in case.name or RANDOM.search(case.name):
            continue
        if all(value.type.tensor_type.elem_type in ELEMENT_TYPES for value in [*graph.input, *graph.output]):
            inputs, outputs = (list(map(as_array, side)) for side in case.data_sets[0])
            feeds = {value.name: array for value, array in zip(graph.input, inputs, strict=True)}
            for name in list(feeds)[1:]:
                if feeds[name].ndim < 2 and feeds[name].size <= 8:
                    graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(name), name))
                    graph.input.remove(next(value for value in graph.input if value.name == name))
            yield case.name, case.model.SerializeToString(), feeds, outputs


@pytest.fixture(scope="module")
def cases(request):
    if not hasattr(request.config, "cache"):
        return list(collect())
    path = request.config.cache.mkdir("onnx_published_cases") / f"{onnx.__version__}.pickle"
    if not path.exists():
        with nw.core.files.replacing(path) as temporary:
            temporary.write_bytes(pickle.dumps(list(collect())))
    return pickle.loads(path.read_bytes())


def is_converted(graph):
    return all(
        (node.domain, node.op_type) in converters and all(map(is_converted, subgraphs(node))) for node in graph.node
    )


def agrees(got, want):
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if want.dtype.kind in "iub":
        return np.array_equal(got, want)
    rtol, atol = (1e-2, 1e-2) if want.itemsize == 2 else (1e-3, 1e-5)
    return np.allclose(got.astype(float), want.astype(float), rtol, atol, equal_nan=True)


def problem_with(model, feeds, expected, folder):
    try:
        network = load(model, folder)
    except nw.core.UnsupportedError as error:
        return str(error) if is_converted(model.graph) else None
    if refused := refusals(network):
        unlisted = [each for each in refused if not any(re.search(variant, each) for variant in REFUSED_VARIANTS)]
        return unlisted if is_converted(model.graph) else None
    results = run(network, feeds)
    return None if len(results) == len(expected) and all(map(agrees, results, expected)) else "other values"


@pytest.mark.slow
def test_every_case_is_right_or_knowingly_refused(cases, tmp_path):
    problems = {}
    for name, data, feeds, expected in cases:
        try:
            problems[name] = problem_with(onnx.load_from_string(data), feeds, expected, tmp_path)
        except nw.NetwrightError as error:
            problems[name] = str(error)
    assert len(problems) > 1000
    used = {node.op_type for _, data, _, _ in cases for node in onnx.load_from_string(data).graph.node}
    used = {each for each in used if onnx.defs.has(each, OPSET)}
    assert {each for each in used if ("", each) not in converters} == used & set(NOT_CONVERTED.split())
    assert {name: problem for name, problem in problems.items() if problem} == {}
