import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.networks import start


def test_an_info_reads_as_it_was_written():
    info = nw.TensorInfo(["batch", np.int64(3), None], np.float16)
    assert info.shape == ("batch", 3, None)
    assert info.data_type is nw.DataType.FLOAT16
    assert str(info) == "float16[batch, 3, ?]"
    assert nw.TensorInfo((2, 3), "INT16").nbytes == 12
    assert nw.TensorInfo(()).size == 1


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: nw.TensorInfo((-1, 3)), "a size that varies is a name or None"),
        (lambda: nw.TensorInfo(3), r"such as \(3,\)"),
        (lambda: nw.TensorInfo((2.5,)), "an integer, a name or None"),
        (lambda: nw.TensorInfo((2,), "complex64"), "choose from float16"),
        (lambda: nw.TensorInfo((2,), "float32", nw.Quantization(0.5)), "only integer types"),
        (lambda: nw.TensorInfo((2,), "uint8", nw.Quantization(0.5, -1)), "0 to 255"),
        (lambda: nw.TensorInfo((2,), "int8", nw.Quantization([1, 2, 3], axis=0)), "size 2, but 3 scales"),
        (lambda: nw.Quantization(0), "positive and finite"),
        (lambda: nw.Quantization([1, 2]), "pass axis="),
        (lambda: nw.Quantization([1, 2], [0, 0, 0], 0), "3 zero points"),
    ],
)
def test_an_impossible_type_is_refused(make, cause):
    with pytest.raises(nw.NetwrightError, match=cause):
        make()


def test_a_constant_is_a_read_only_snapshot_shared_by_copies():
    network, x = start(40)
    weights = np.ones(40, np.float32)
    y = L.multiply(x, weights, name="scale")
    weights[:] = 7
    stored = y.layer.inputs["right"].constant
    assert stored.tolist() == [1] * 40
    assert not stored.flags.writeable
    assert network.copy().layer("scale").inputs["right"].constant is stored


@pytest.mark.parametrize("data_type", ["float16", "bfloat16", "float32", "float64", "int8", "uint64"])
def test_python_numbers_take_the_type_of_the_tensor_beside_them(data_type):
    _, x = start(2, data_type=data_type)
    assert L.add(3 * x, [1, 2]).info == nw.TensorInfo((2,), data_type)


def test_numbers_are_never_silently_changed():
    _, x = start(2, data_type="int8")
    for value in (0.5, 300):
        with pytest.raises(nw.NetwrightError, match="is not a value of int8"):
            L.add(x, value)
    with pytest.raises(nw.NetwrightError, match="different types"):
        L.add(x, np.ones(2, np.int32))


def test_small_integer_tensors_carry_their_values():
    network, x = start("n", 12)
    shape = L.concat([network.add_constant([-1]), network.add_constant([1, 2]) * 2 - [-1, 0]], axis=0)
    assert shape.info.elements == (-1, 3, 4)
    assert L.reshape(x, shape).info.shape == ("n", 3, 4)


def test_values_do_not_pass_through_a_layer_that_changes_them():
    @nw.layer_type()
    class Scramble(nw.BaseDescriptor):
        def infer(self, input):
            return input

    network, _ = start(1)
    assert L.apply(Scramble(), network.add_constant([1, 2])).info.elements is None
    assert (network.add_constant(np.int8([100])) * 2).info.elements is None  # it wraps
