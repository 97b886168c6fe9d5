import pytest

import netwright as nw
from netwright import layers as L
from netwright.strategies.rules import transposes as rearranging
from netwright.testing import assert_same_results
from support.networks import normal, run, start, types

THERE, BACK = (1, 2, 0), (2, 0, 1)


def rewritten(build):
    network, x = start("n", 3, 4)
    results = build(x)
    for index, result in enumerate(results if isinstance(results, tuple) else [results]):
        network.add_output(f"y{index}", result)
    result = nw.optimize(network, rearranging.RULES, verify=True)
    assert_same_results(run(result, x=normal(2, 3, 4)), run(network, x=normal(2, 3, 4)))
    return types(result)


def gated(x):
    y = L.transpose(x, THERE) + normal(4, 1)
    return y * L.sigmoid(y)


@pytest.mark.parametrize(
    ("build", "transposes"),
    [
        (lambda x: L.transpose(L.transpose(x, THERE), BACK), 0),
        (lambda x: L.transpose(gated(x), BACK), 0),
        (lambda x: L.transpose(gated(x), THERE), 1),
        (lambda x: L.transpose(x, THERE) - L.transpose(-x, THERE), 1),
        (lambda x: (y := L.transpose(x, THERE), L.transpose(-y, BACK)), 1),
        (lambda x: (y := gated(x), L.transpose(y, BACK)), 2),
        (lambda x: (y := L.transpose(x, THERE), y - L.transpose(-x, THERE)), 2),
        (lambda x: L.transpose(x + L.tanh(x), THERE), 1),
        (lambda x: L.transpose(L.softmax(L.transpose(x, THERE)), BACK), 2),
    ],
)
def test_transposes_move_only_where_fewer_remain(build, transposes):
    assert rewritten(build).count("Transpose") == transposes


@pytest.mark.parametrize("flag", [False, True])
def test_a_matmul_absorbs_a_swap_of_the_last_two_axes(flag):
    def build(x):
        swapped = L.transpose(x, (0, 2, 1))
        return L.apply(L.BatchMatMulDescriptor(transpose_left=flag), swapped, swapped if flag else x)

    assert rewritten(build) == ["BatchMatMul"]


def test_a_matmul_leaves_a_transpose_of_its_batch():
    def build(x):
        return L.apply(L.BatchMatMulDescriptor(), L.transpose(x, (1, 0, 2)), normal(4, 2))

    assert rewritten(build) == ["Transpose", "BatchMatMul"]


@pytest.mark.parametrize(
    ("stacked", "last", "left"),
    [
        ((-1, 2, 2), (-1, 3, 2, 2), ["Reshape", "Transpose"]),
        ((1, -1, 3, 4), (-1, 4, 3), ["Transpose"]),
        ((1, -1, 3, 4), (-1, 3, 4), ["Reshape", "Transpose", "Reshape"]),
        ((-1, 2, 2), (-1, 12), ["Reshape", "Transpose", "Reshape"]),
    ],
)
def test_a_reshape_of_the_axes_that_a_transpose_leaves_joins_the_one_before(stacked, last, left):
    swap = (*range(len(stacked) - 2), -1, -2)
    assert rewritten(lambda x: L.reshape(L.transpose(L.reshape(x, stacked), swap), last)) == left
