"""Groups of 8-bit elementwise layers run as tables, and give the same bytes as CpuRef."""

import functools

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.backends.cpu import Target, assembly
from netwright.backends.cpu.kernels.integer.tables import ChannelLookUp, LookUp
from netwright.core import Requantization, Rounding
from support.cpu import check, check_sizes
from support.quantized import ROUNDINGS, TARGETS, gated, grid, stored, without

exact = functools.partial(check, rtol=0, atol=0)
WITHOUT_VBMI = without(16, "avx512vbmi")


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize("target", range(4))
@pytest.mark.parametrize(("turn", "shape"), list(enumerate([(2, 9, 15, 37), (7, 7, 16), (128, 48), (67, 5)])))
def test_a_gate_with_a_factor_for_each_channel(turn, shape, target):
    x, factors = stored([np.int8, np.uint8][turn % 2], *shape), stored(np.int8, shape[-1])
    options = [*TARGETS, WITHOUT_VBMI][target]
    assert exact(lambda x: gated(x, factors, ROUNDINGS[(turn + target) % 4]), x, **options) == [
        "Reinterpret",
        "Tabulated",
    ]


@pytest.mark.parametrize("options", [*TARGETS, WITHOUT_VBMI])
def test_one_table_serves_channels_with_the_same_factor(options):
    x = np.resize(np.arange(256, dtype=np.uint8), (3, 1431))
    assert "Activation" not in exact(lambda x: gated(x, np.int8([77]), Rounding.HALF_EVEN), x, **options)


def test_clamps_several_constants_and_a_change_of_type():
    def build(x):
        def row(seed):
            return x.network.add_constant(
                nw.ConstTensor(stored(np.int8, 1, 19, seed=seed) // 64, grid(np.int8, 2, 128))
            )

        result = {"requantize": Requantization(grid(np.int8, 0.3, 90), rounding=Rounding.FIXED_POINT)}
        y = L.relu(L.subtract(row(1), L.reinterpret(x, grid(np.int8, 0.1, 120)), **result))
        return L.quantize(L.multiply(y, row(2), **result), grid(np.uint8, 0.4, 100), "uint8")

    assert exact(build, stored(np.int8, 300, 19)) == ["Reinterpret", "Tabulated"]


def test_a_result_that_another_layer_reads_ends_the_group():
    def build(x):
        y = gated(x, stored(np.int8, 20), Rounding.HALF_EVEN)
        return y, y.layer.source(1)

    assert exact(build, stored(np.int8, 40, 20)) == ["Reinterpret", "Tabulated", "ClampedBinary"]


@pytest.mark.parametrize(
    ("shape", "factors"), [((20, 20), (20, 1)), ((20, 20), (20, 20)), ((20, 1), (20,)), ((2, 20), (20,))]
)
def test_other_constants_and_few_pixels_keep_their_layers(shape, factors):
    ran = exact(lambda x: gated(x, stored(np.int8, *factors), Rounding.HALF_EVEN), stored(np.int8, *shape))
    assert "Tabulated" not in ran


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("factors", [21, 1])
def test_named_sizes(factors, target):
    options = {name: value for name, value in target.items() if name != "at_end"}
    build = functools.partial(gated, factors=stored(np.int8, factors), rounding=Rounding.FIXED_POINT)
    info = nw.TensorInfo(("n", "width", 21), "uint8")
    assert "Tabulated" in check_sizes(build, info, rtol=0, atol=0, options=options, n=3, width=90)


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("kernel", [LookUp(1000), ChannelLookUp(100, 24)])
@pytest.mark.parametrize(
    ("lanes", "triple", "features", "instruction"),
    [
        (8, "x86_64-linux-gnu", "+avx2", "vpshufb"),
        (16, "x86_64-linux-gnu", "+avx2,+avx512f,+avx512bw", "vpshufb"),
        (16, "x86_64-linux-gnu", "+avx2,+avx512f,+avx512bw,+avx512vbmi", "2b\t"),
        (4, "aarch64-linux-gnu", "+neon", "tbl"),
        (4, "armv7-linux-gnueabihf", "+neon", "ldrb"),
    ],
)
def test_each_instruction_set_looks_up_in_its_own_way(kernel, lanes, triple, features, instruction):
    assert instruction in assembly(kernel, Target(lanes=lanes, registers=16, triple=triple, features=features))
