"""What benchmarks/large.py measures, in small: mapped weights are not read early, and never copied whole."""

import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

import netwright as nw
from netwright import layers as L
from netwright.core.types import storage
from netwright.core.types.chunks import chunks, copy_into
from netwright.strategies import rules
from netwright.strategies.serialization import container
from netwright.strategies.serialization.streaming import write_safetensors
from support.networks import normal, start, types

SIDE = 4096
SLACK = 8 * 2**20
"""Half of what even a mask of the weights would take."""


@pytest.fixture(autouse=True)
def counts_as_very_large(monkeypatch):
    monkeypatch.setattr(storage, "LARGEST_READ_WHOLE", SLACK // 8)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    np.save(folder / "weights.npy", np.resize(normal(4099), (SIDE, SIDE)))
    network, x = start(1, 8)
    network.add_output("y", L.fully_connected(x, normal(8, 8)) * 2)
    nw.save(nw.optimize(network), folder / "imports.nw")
    nw.load(folder / "imports.nw")
    yield np.asarray(np.load(folder / "weights.npy", mmap_mode="r"))
    (folder / "weights.npy").unlink()


@pytest.fixture
def path(tmp_path):
    yield tmp_path / "model.nw"
    (tmp_path / "model.nw").unlink(missing_ok=True)


def with_peak(function, *arguments):
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def network_of(build, *shape):
    network, x = start(*shape or (1, SIDE))
    network.add_output("y", build(x))
    return network


@pytest.mark.slow
def test_a_transposed_view_is_saved_loaded_optimized_and_saved_again_without_a_copy(weights, path):
    def round_trip():
        nw.save(network_of(lambda x: L.relu(L.relu(L.fully_connected(x, weights.T) + 1))), path)
        nw.save(nw.optimize(nw.load(path)), path)
        return nw.load(path)

    network, peak = with_peak(round_trip)
    assert peak < SLACK
    assert types(network) == ["FullyConnected", "Activation"]
    (dense,) = (layer for layer in network.layers if layer.type_name == "FullyConnected")
    np.testing.assert_array_equal(dense.source(1).constant[::61], weights.T[::61])


def test_weights_are_not_read_until_they_are_needed(path, monkeypatch):
    nw.save(network_of(lambda x: L.relu(L.relu(L.fully_connected(x, normal(64, 8)))), 1, 8), path)
    read, checksum = [], container._checksum
    monkeypatch.setattr(container, "_checksum", lambda array: read.append(array.shape) or checksum(array))
    network = nw.optimize(nw.load(path))
    assert "FullyConnected" in str(network)
    assert not read
    nw.compile(network)
    assert read == [(64, 8)]


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda x, w: L.fully_connected(x, w) - L.fully_connected(x, w[:]), 2),
        (lambda x, w: L.fully_connected(x, w) - L.fully_connected(x, w.T), 3),
        (lambda x, w: L.relu(x * w), 2),
        (lambda x, w: L.fully_connected(x, w) + w + w, 3),
        (lambda x, w: x * (L.tanh(x) + w) * w, 4),
    ],
    ids=["duplicates", "no duplicates", "no identity", "no bias", "no activation"],
)
def test_rules_look_at_weights_without_copying_them(weights, build, left):
    network, peak = with_peak(nw.optimize, network_of(lambda x: build(x, weights), SIDE, SIDE))
    assert len(types(network)) == left
    assert peak < SLACK


@pytest.mark.parametrize(
    "made",
    [
        lambda add, w: L.transpose(add(w), (1, 0)),
        lambda add, w: L.cast(add(w.view(np.int32)), "float32"),
        lambda add, w: L.dequantize(add(nw.ConstTensor(w.view(np.int16)[:, :SIDE], nw.Quantization(0.5, 3)))),
    ],
    ids=["transpose", "cast", "dequantize"],
)
def test_folding_takes_the_memory_of_its_result_alone(weights, made):
    network = network_of(lambda x: L.fully_connected(x, made(x.network.add_constant, weights)))
    network, peak = with_peak(nw.optimize, network)
    assert types(network) == ["FullyConnected"]
    assert peak < weights.nbytes + SLACK


def test_narrowing_takes_the_memory_of_its_result_alone(weights):
    network, peak = with_peak(nw.optimize, network_of(lambda x: L.fully_connected(x, weights)), rules.to_float16())
    assert "float16" in str(network)
    assert peak < weights.nbytes // 2 + SLACK


def test_weights_that_are_rewritten_again_do_not_pile_up(weights):
    def build(x):
        for matrix in weights.reshape(-1, 1024, 1024)[:8]:
            x = L.relu(L.fully_connected(x, L.transpose(x.network.add_constant(matrix), (1, 0))) * 0.3)
        return x

    network, peak = with_peak(nw.optimize, network_of(build, 1, 1024))
    assert types(network) == ["FullyConnected", "Activation"] * 8
    matrix_bytes = 4 * 1024 * 1024
    assert peak < (8 + 3) * matrix_bytes  # the results, two in passing, and less than one for everything else


@pytest.mark.parametrize("shape", [(), (0, 3), (300_000,), (3, 300_000), (700, 2, 300), (1, 2, 600, 500)])
def test_chunks_hold_the_elements_in_order(shape):
    array = np.asarray(normal(*shape[::-1])).T
    pieces = [piece.ravel() for piece in chunks(array)]
    assert max(map(len, pieces)) <= 2**18
    np.testing.assert_array_equal(np.concatenate(pieces), array.ravel())


@pytest.mark.parametrize("shape", [(), (0, 256), (3, 5), (13, 256), (1100, 256), (2, 600, 512)])
def test_a_transposed_array_is_copied(shape):
    source = np.asarray(normal(*shape)).T
    copy_into(target := np.zeros(source.shape, source.dtype), source)
    np.testing.assert_array_equal(target, source)


def test_folding_a_transpose_copies_no_weights():
    network = nw.INetwork()
    weights = network.add_constant(normal(30, 40))
    network.add_output("y", L.transpose(weights, (1, 0)))
    folded = nw.optimize(network).outputs["y"].source().constant
    assert np.shares_memory(folded, weights.constant)
    np.testing.assert_array_equal(folded, weights.constant.T)


def test_the_file_has_the_bytes_that_safetensors_would_write(path):
    arrays = {f"tensor_{index}": normal(3, 5).astype(each.numpy).T for index, each in enumerate([*nw.DataType] * 2)}
    arrays |= {"scalar": np.array(1.5), "empty": np.zeros((0, 2))}
    metadata = {"netwright": '{"a":"\\u00e9\\"/"}'}
    write_safetensors(path, arrays, metadata)
    contiguous = {key: np.asarray(array, order="C") for key, array in arrays.items()}
    assert path.read_bytes() == safetensors.numpy.save(contiguous, metadata)
