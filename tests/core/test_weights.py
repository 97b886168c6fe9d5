"""Weights by name, the files that hold them, and quantized constants."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import netwright as nw
from netwright import layers as L
from support.networks import normal, run, start

VALUES = np.float32([[1.5, -2], [0.25, 3]])


@pytest.fixture
def network():
    return nw.trace(lambda x: L.fully_connected(x, np.eye(2), np.zeros(2), name="dense"), x=nw.TensorInfo((2,)))


def result(network):
    return run(network, x=np.float32([1, 1]))[0].tolist()


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
def test_weights_are_loaded_from_a_file_in_the_networks_type(network, suffix, dtype, tmp_path):
    path, arrays = tmp_path / f"weights{suffix}", {"dense.weights": VALUES.astype(dtype)}
    np.savez(path, **arrays) if suffix == ".npz" else save_file(arrays, path)
    network.load_weights(path)
    assert result(network) == [-0.5, 3.25]
    np.testing.assert_array_equal(nw.read_weights(path)["dense.weights"], arrays["dense.weights"], strict=True)
    np.testing.assert_array_equal(nw.read_weights(path, "float32")["dense.weights"], VALUES, strict=True)


def test_weights_that_were_read_are_not_copied_again(tmp_path):
    save_file({"table": normal(50), "ids": np.arange(3)}, tmp_path / "a.safetensors")
    weights = nw.read_weights(tmp_path / "a.safetensors", "float16")
    assert nw.INetwork().add_constant(weights["table"]).constant is weights["table"]
    assert weights["ids"].dtype == np.int64


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors", "a.pt"])
@pytest.mark.parametrize("content", [None, b"", b"not weights at all", "objects"])
def test_a_bad_file_is_named(name, content, tmp_path):
    path = tmp_path / name
    if content == "objects":
        np.savez(tmp_path / "a.npz", a=np.array([{}]))
        (tmp_path / "a.npz").rename(path)
    elif content is not None:
        path.write_bytes(content)
    with pytest.raises(nw.FileError, match=name):
        nw.read_weights(path)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("dense.bais", np.ones(2), "'dense.bias'"),
        ("dense", np.ones(2), "no weight 'dense'"),
        ("dense.bias", np.ones((1, 2)), r"'dense.bias' is float32\[2\].*\[1, 2\]"),
        ("dense.bias", [1e300, 0], "cannot hold"),
        ("dense.bias", ["a", "b"], "not an array of numbers"),
        ("dense.bias", nw.ConstTensor.quantized([1, 2]), "dequantized"),
    ],
)
def test_a_refused_load_changes_nothing(network, name, value, cause):
    with pytest.raises(nw.NetwrightError, match=cause):
        network.load_weights({"dense.weights": VALUES, name: value})
    assert result(network) == [1, 1]


def test_a_value_that_breaks_a_later_layer_is_refused():
    network, x = start(2, 3)
    network.add_output("y", L.reshape(x, network.add_constant([3, 2], name="shape")))
    for value in ([4, 2], [1.5, 4]):
        with pytest.raises(nw.NetwrightError):
            network.load_weights({"shape": value})
    network.load_weights({"shape": np.int32([6, 1])})
    assert network.output_infos["y"].shape == (6, 1)


def test_loading_leaves_copies_models_and_the_callers_arrays_alone(network):
    copy, model, values = network.copy(), nw.compile(network, ["CpuRef"]), VALUES.copy()
    network.load_weights({"dense.weights": values})
    values[:] = 0
    assert (result(network), result(copy), model([1, 1]).tolist()) == ([-0.5, 3.25], [1, 1], [1, 1])


def test_weights_in_bodies_go_by_their_paths():
    network, x = start(2)
    network.add_output("y", L.if_else(x[0] > 0, lambda a: L.add(a, 1, name="up"), L.negative, [x], name="if")[0])
    network.load_weights({"if/then_branch/up.right": 4})
    assert network.weights()["if/then_branch/up.right"] == 4 and result(network) == [5, 5]


def test_a_quantized_weight_takes_integers_or_new_scales_but_no_plain_floats():
    network = nw.INetwork()
    network.add_output("y", L.dequantize(network.add_constant(nw.ConstTensor.quantized([127, 0]), name="w")))
    network.load_weights({"w": np.int8([2, 3])})
    assert run(network)[0].tolist() == [2, 3]
    network.load_weights({"w": nw.ConstTensor(np.int8([2, 3]), nw.Quantization(0.5))})
    assert run(network)[0].tolist() == [1, 1.5]
    with pytest.raises(nw.InvalidArgumentError, match="ConstTensor with new scales"):
        network.load_weights({"w": [2.0, 3.0]})


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("data_type", ["int8", "uint8", "int16"])
def test_quantizing_errs_by_half_a_step_at_most(data_type, axis):
    values = normal(3, 5) * [[1], [100], [0]] + [[0], [30], [0]]
    tensor = nw.ConstTensor.quantized(values, data_type, axis)
    steps, zero_points = tensor.info.quantization.arrays(2)
    assert np.all(np.abs((tensor.array - zero_points) * steps - values) <= steps * 0.51)
    assert np.abs(tensor.array.astype(int)).max() == np.iinfo(data_type).max


@pytest.mark.parametrize(
    "function",
    [
        *(lambda a: a[1:], lambda a: a[:, [2, 0, 2]], lambda a: a[:, 1], lambda a: a[0, ::-1], lambda a: a[:, :0]),
        *(lambda a: a[None, ..., 1:], lambda a: a[:, np.array([True, False, True])], lambda a: a[1, 2, 3]),
        *(lambda a: np.delete(a, 1, 1), lambda a: a.transpose(2, 0, 1), lambda a: a.reshape(2, 12)),
    ],
)
def test_elements_keep_their_scales_as_they_move(function):
    scales, zero_points, stored = np.float32([1, 2, 4]), np.array([0, 1, -1]), np.arange(24).reshape(2, 3, 4)
    tensor = nw.ConstTensor(stored.astype(np.int8), nw.Quantization(scales, zero_points, axis=1))
    reals = (stored - zero_points[:, None]) * scales[:, None]
    np.testing.assert_array_equal(tensor.rearranged(function).dequantized(), function(reals))
    np.testing.assert_array_equal(tensor[:, 1:].dequantized(), reals[:, 1:])


def test_scales_that_would_spread_over_two_axes_are_refused():
    with pytest.raises(nw.InvalidArgumentError, match="several axes"):
        nw.ConstTensor.quantized(normal(4, 3), axis=0).rearranged(lambda a: a.reshape(2, 2, 3))


@pytest.mark.parametrize("axis", [None, 0])
def test_pruning_a_quantized_layer_keeps_the_other_channels(axis):
    network, scale = nw.INetwork(), nw.Quantization(0.5)
    weights = nw.ConstTensor.quantized(normal(4, 3) * [[1], [2], [3], [4]], axis=axis)
    steps = nw.Quantization(np.multiply(weights.info.quantization.scales, 0.5), axis=axis)
    bias = nw.ConstTensor(np.int32([9, -90, 50, 7]), steps)
    x = network.add_input("x", nw.TensorInfo((3,), "int8", scale))
    layer = L.fully_connected(x, weights, bias, requantize=nw.Requantization(scale)).layer
    network.add_output("y", layer.output)
    (whole,) = run(network, x=np.int8([3, -2, 5]))
    if axis is not None:
        with pytest.raises(nw.InvalidArgumentError, match="`const_tensor`"):
            layer.inputs["weights"].connect(layer.inputs["weights"].constant[1:3])
    with network.edit():
        for slot in layer.inputs[1:]:
            slot.connect((slot.constant if axis is None else slot.const_tensor)[1:3])
    assert run(network, x=np.int8([3, -2, 5]))[0].tolist() == whole[1:3].tolist()
