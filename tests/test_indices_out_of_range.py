"""OneHot is left out, since an index beyond its depth is defined to give a row of `off_value`."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.core.runtime.backend import registered_backends
from support.opencl import Recording

X = np.arange(12, dtype=np.float32).reshape(3, 4)
BOXES = np.array([[0, 0, 1, 1]] * 2, np.float32)
W = np.ones((1, 1), np.float32)


def last_of(*shape):
    return lambda index: np.append(np.zeros(np.prod(shape) - 1, np.int64), index).reshape(shape)


# A builder, the indices around one value, and the lowest and highest valid value.
LAYERS = {
    "Gather": (lambda x, i: L.gather(x, i, 1), last_of(2), -4, 3),
    "Gather of a scalar": (lambda x, i: L.gather(x, i), np.array, -3, 2),
    "Gather in batches": (lambda x, i: L.gather(x, i, 1, batch_dims=1), last_of(3, 2), -4, 3),
    "Gather from a constant": (lambda x, i: L.gather(x.network.add_constant(X), i) + x, last_of(3), -3, 2),
    "Gather from a shape": (lambda x, i: L.gather(L.shape_of(x), i), last_of(1), -2, 1),
    "Gather from one row": (lambda x, i: L.gather(L.reshape(x, (1, 12)), i), last_of(1), -1, 0),
    "GatherNd": (L.gather_nd, last_of(2, 2), -4, 3),
    "GatherElements": (L.gather_elements, last_of(2, 4), -3, 2),
    "ScatterNd": (lambda x, i: L.scatter_nd(x, i, X[:2]), last_of(2, 1), -3, 2),
    "ScatterElements": (lambda x, i: L.scatter_elements(x, i, X[:1], axis=1, function="add"), last_of(1, 4), -4, 3),
    "SegmentReduce": (lambda x, i: L.segment_reduce(x, i, 2), last_of(3), None, 1),
    "GroupedMatMul": (lambda x, i: L.grouped_matmul(x, np.ones((2, 5, 4)), i), last_of(3, 1), 0, 1),
    "RoiAlign": (lambda x, i: L.roi_align(L.reshape(x, (3, 2, 2, 1)), BOXES, i, 1), last_of(2), 0, 2),
    "RoiPooling": (lambda x, i: L.roi_pooling(L.reshape(x, (3, 2, 2, 1)), BOXES, i, 1), last_of(2), 0, 2),
    "ReverseSequence": (L.reverse_sequence, last_of(3), 0, 4),
    "Rnn": (lambda x, i: L.rnn(L.reshape(x, (3, 4, 1)), W, W, sequence_lengths=i)[0], last_of(3), 0, 4),
}


def is_taken(backend, layer):
    """Otherwise CpuRef, the fallback, is what raises."""
    return layer.startswith("Gather") or (backend == "CpuAcc" and layer.startswith(("Scatter", "Rnn")))


def network_of(build, indices, is_constant):
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo(X.shape))
    info = nw.TensorInfo(indices.shape, indices.dtype)
    network.add_output("y", build(x, network.add_constant(indices) if is_constant else network.add_input("i", info)))
    return network


@pytest.mark.slow_except_every(17)
@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("backend", list(registered_backends()))
@pytest.mark.parametrize("layer", LAYERS)
def test_an_index_out_of_range_raises(layer, backend, optimize):
    build, around, low, high = LAYERS[layer]

    def compiled(network):
        return (nw.optimize(network) if optimize else network).execute_strategy(Recording([backend, "CpuRef"]))

    # The last two would be in range if they were cut to 32 bits.
    wrong = [high + 1, 2**63 - 1, 2**32] + ([] if low is None else [low - 1, -(2**63), -(2**32)])
    network = network_of(build, around(0), is_constant=False)
    model, reference = compiled(network), nw.compile(network, ["CpuRef"], optimize=False)
    if not optimize:
        (consumer,) = network.inputs[1].output.consumers
        assert model.placement[consumer.layer.name] == (backend if is_taken(backend, layer) else "CpuRef")
    for index in wrong:
        with pytest.raises(nw.NetwrightError):
            model.run({"x": X, "i": around(index)})
        for valid in (low or 0, high):
            feeds = {"x": X, "i": around(valid)}
            np.testing.assert_allclose(model.run(feeds)["y"], reference.run(feeds)["y"], rtol=1e-5)
        with pytest.raises(nw.NetwrightError):
            compiled(network_of(build, around(index), is_constant=True)).run({"x": X})


@pytest.mark.parametrize("backend", list(registered_backends()))
@pytest.mark.parametrize("data_type", ["int8", "int32", "uint32", "uint64"])
def test_the_extremes_of_other_index_types_raise(data_type, backend):
    network = network_of(L.gather, np.zeros(1, data_type), is_constant=False)
    model = network.execute_strategy(Recording([backend, "CpuRef"]))
    for index in filter(None, nw.DataType(data_type).integer_range):
        with pytest.raises(nw.NetwrightError, match=f"the index {index} is out of range"):
            model.run({"x": X, "i": np.array([index], data_type)})
    np.testing.assert_array_equal(model.run({"x": X, "i": np.array([2], data_type)})["y"], X[2:])
