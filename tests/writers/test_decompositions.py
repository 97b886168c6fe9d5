"""Every shared decomposition gives CpuRef's results on every layer case that it takes."""

import functools
import re
from collections import defaultdict

import attrs
import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.core import Applied, NetwrightError, apply_patch
from netwright.core.importing import import_package
from netwright.strategies.decompositions.parameters import names_as_tensors
from netwright.strategies.decompositions.registry import DECOMPOSITIONS, Decomposition
from netwright.testing import Case, assert_same_results, layer_cases
from netwright.testing.cases.case import integers, normal

import_package(DECOMPOSITIONS.package)
REWRITES = DECOMPOSITIONS.registered


def run(network, feeds):
    return list(nw.compile(network, ["CpuRef"], optimize=False).run(feeds).values())


def further_cases():
    """What the shared cases lack."""
    deep, eight = normal(2, 3, 2, 4, 3, 2), np.float32([0.1, -0.1, 3, -3, 0, -0.0, np.inf, -np.inf])
    yield Case("deep_transpose", [deep], lambda x: L.transpose(x, (5, 3, 1, 0, 4, 2)))
    yield Case("deep_concat", [deep], lambda x: L.concat([x, -x], -2))
    yield Case("deep_split", [deep], lambda x: [*L.split(x, 2, 3), L.argmax(x, 1), L.gather(x, [[1, 0]], 2)])
    yield Case("deep_pad", [deep], lambda x: L.pad(x, [(1, 0), (0, 0), (0, 2), (-1, 1), (0, 0), (1, 1)], value=2))
    yield Case("deep_tile", [deep], lambda x: L.tile(x, [1, 2, 1, 1, 3, 1]))
    bounds = [1, None, 1], [2, 0, None], [1, -2, 1]
    yield Case("deep_slice", [deep], lambda x: L.strided_slice(x, *bounds, axes=[1, -3, 0], shrink_axis_mask=1))
    yield Case("deep_reduce", [deep], lambda x: [L.reduce_sum(x, [0, 2, 4]), L.reduce_max(x, [3, 1], keep_dims=True)])
    yield Case("no_axes", [deep], lambda x: [L.reduce(x, each, []) for each in L.ReduceOperation])
    yield Case("long_pads", [normal(3, 1)], lambda x: [L.pad(x, [(7, 8), (2, 3)], mode=m) for m in L.PaddingMode])
    for operation in ("mod", "fmod", "floor_divide", "atan2"):
        yield Case(operation, [eight[:, None], eight], functools.partial(L.elementwise_binary, operation=operation))
    for operation in ("mod", "fmod", "floor_divide", "divide"):
        pair = [integers(20, 1, low=-128, high=127, dtype=np.int8), np.int8([-128, -7, -1, 1, 3, 127])]
        yield Case(f"int8_{operation}", pair, functools.partial(L.elementwise_binary, operation=operation))
    yield Case("where_booleans", [normal(4, 1) > 0, normal(5) > 0, normal(4, 5) > 0], L.where)
    block = np.concatenate([np.float16([0.5]).view(np.uint8), np.arange(32, dtype=np.uint8)])
    yield Case(
        "constant_block",
        [normal(32)],
        lambda x: x * L.dequantize_packed(x.network.add_constant(block), "q8_0", 32),
        symbolic=False,
    )
    pinwheel = [normal(1, 2), normal(2, 1), normal(1, 2, seed=1), normal(2, 1, seed=1), normal(1, 1)]
    origins = [(0, 0), (0, 2), (2, 1), (1, 0), (1, 1)]
    yield Case("pinwheel", pinwheel, lambda *tiles: L.concat(tiles, origins=origins), symbolic=False)


def with_constants(case):
    """Its weights, and any other input but the first, are constants."""
    first, *others = case.inputs
    return attrs.evolve(case, inputs=[first], build=lambda x: case.build(x, *map(x.network.add_constant, others)))


@functools.cache
def networks():
    cases = [*layer_cases(), *further_cases()]
    weighted = [
        each for each in cases if len(each.inputs) > 1 and re.search("conv|depthwise|connected|matmul", each.name)
    ]
    cases += [attrs.evolve(with_constants(each), symbolic=False) for each in weighted]
    return [(case, case.network(form)) for case in cases for form in {False, case.symbolic and bool(case.inputs)}]


@functools.cache
def reference(case):
    return run(case.network(), case.feeds)


def proposal(layer, rewrite):
    if layer.type_name == "Lstm" and layer.source().info.quantization:
        return None  # its loop is declared inexact, and the writers' tests bound the difference
    return rewrite(layer) if any(each.build is rewrite.build for each in DECOMPOSITIONS.matching(layer)) else None


@functools.cache
def networks_for():
    """For each decomposition, the networks with a layer that it is registered for."""
    found = defaultdict(list)
    for case, network in networks():
        for rewrite in {each for layer in network.layers for each in DECOMPOSITIONS.matching(layer)}:
            found[rewrite].append((case, network))
    return found


def decomposed(network, rewrite):
    if not any(proposal(layer, rewrite) for layer in network.layers):
        return None
    network, fired = network.copy(), False
    for layer in list(network.layers):
        if layer in network and (patch := proposal(layer, rewrite)):
            assert isinstance(apply_patch(patch, "expand"), Applied)
            fired = True
    return network if fired else None


@pytest.mark.slow
@pytest.mark.parametrize("rewrite", REWRITES, ids=lambda rewrite: rewrite.build.__name__)
def test_a_decomposition_fires_and_keeps_the_results(rewrite):
    fired, faults = 0, []
    for case, original in networks_for()[rewrite]:
        try:
            if network := decomposed(original, rewrite):
                fired += 1
                results = run(network, case.feeds)
                assert [each.dtype for each in results] == [each.dtype for each in reference(case)]
                quantizations = [[i.quantization for i in each.output_infos.values()] for each in (network, original)]
                assert quantizations[0] == quantizations[1]
                assert_same_results(results, reference(case), case.tolerance)
        except (AssertionError, NetwrightError) as error:
            faults.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    assert not faults, "\n".join(faults)
    assert fired


@pytest.mark.slow
@pytest.mark.parametrize("rewrite", [each for each in REWRITES if each.faster], ids=lambda each: each.build.__name__)
def test_a_decomposition_that_replaces_a_fallback_keeps_nan_and_infinity_in_place(rewrite):
    for case, original in networks_for()[rewrite]:
        if (
            (network := decomposed(original, rewrite))
            and case.feeds["x0"].dtype == np.float32
            and case.feeds["x0"].size
        ):
            for odd in np.nan, np.inf, -np.inf:
                feeds = case.feeds | {"x0": case.feeds["x0"].copy()}
                feeds["x0"].flat[feeds["x0"].size // 2] = odd
                assert_same_results(run(network, feeds), run(original, feeds), case.tolerance)


SIZES = np.float32(
    [0, 1e-30, 1e-9, 1e-4, 0.01, 0.24, 0.26, 0.5, 0.999, 1, 1.001, 1.5, 2.5, 9, 88.9, 1e10, 1e30, np.inf]
)
UNARY = [each for each in L.UnaryOperation if not each.endswith("not")]


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize("function", [*UNARY, *L.ActivationFunction])
def test_a_function_stays_accurate_from_zero_to_infinity(function):
    apply = L.activation if isinstance(function, L.ActivationFunction) else L.elementwise_unary
    case = Case(function, [np.float32([*SIZES, *-SIZES, np.nan])], lambda x: apply(x, function))
    cancels = function in ("cos", "gelu", "gelu_tanh")  # a small result is the difference of large terms
    for rewrite in REWRITES:
        if network := decomposed(case.network(), rewrite):
            np.testing.assert_allclose(*run(network, case.feeds), *reference(case), 1e-5, 1e-6 if cancels else 1e-37)


def test_a_name_is_measured_on_a_distant_input():
    def build(x, y):
        return L.broadcast_to(L.relu(y), [x.info.shape[0] * 2 + 1, 3])

    case = Case("distant", [normal(4), normal(3)], build)
    network = decomposed(case.network(symbolic=True), Decomposition(names_as_tensors))
    assert run(network, case.feeds | {"x0": normal(5)})[0].shape == (11, 3)
