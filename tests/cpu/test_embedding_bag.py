"""EmbeddingBag on CpuAcc, against CpuRef."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.cpu import check, check_sizes, values

STARTS, ENDS = np.int32([0, 3, 3, 5, -4, -99, 2]), np.int64([3, 3, 2, 99, -1, 1, 2**63 - 1])


@pytest.mark.parametrize(("operation", "lanes"), [("sum", 16), ("mean", 8), ("max", 4), ("min", 16)])
def test_bags_are_slices_and_may_be_empty(operation, lanes):
    table = values(9, 71)
    table[2, :2] = np.nan, np.inf

    def build(table, starts, ends, indices, weights):
        looked_up = L.embedding_bag(table, starts, ends, indices, weights, operation=operation)
        return looked_up, L.embedding_bag(table, starts, ends, operation=operation)

    check(build, table, STARTS, ENDS, np.int32([8, -9, 2, 0, 0, 5, -1]), values(7), lanes=lanes, threads=2)


@pytest.mark.slow
def test_any_sizes_share_one_kernel():
    def build(table, starts, ends, weights):
        return L.embedding_bag(table, starts, ends, weights=weights)

    bounds = nw.TensorInfo(("bags",), "int64")
    check_sizes(build, ("rows", "columns"), bounds, bounds, ("rows",), rows=12, columns=150, bags=9, count=3)


@pytest.mark.parametrize("backend", ["CpuAcc", "CpuRef"])
def test_only_an_index_inside_a_bag_must_be_in_range(backend):
    network = nw.trace(lambda x: L.embedding_bag(np.float32([1, 10]), [0], [2], x), nw.TensorInfo((3,), "int64"))
    model = nw.compile(network, [backend])
    with pytest.raises(nw.NetwrightError, match="index 2 is out of range"):
        model.run({"x": np.array([0, 2, 0])})
    assert model.run({"x": np.array([0, 1, 2])})["output"].tolist() == [11]
