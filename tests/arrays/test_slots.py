"""Where a slot differs from an array: what it refuses, and the types that it keeps."""

import math
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.networks import normal, run, start

SCALED = nw.Quantization(0.5, 3)


@pytest.fixture
def x():
    return start("batch", 4)[1]


def test_a_slot_tells_its_shape_and_type(x):
    assert (x.shape, x.ndim, x.dtype, x.size) == (("batch", 4), 2, np.float32, x.shape[0] * 4)
    assert (x.T.shape, x[None].mT.shape, len(x.T)) == ((4, "batch"), (1, 4, "batch"), 4)


@pytest.mark.parametrize(
    ("data_type", "other", "expected"),
    [
        ("float32", np.ones(2), "float32"),
        ("float32", np.ones(2, np.int64), "float32"),
        ("float16", np.ones(2), "float16"),
        ("float16", [1, 2], "float16"),
        ("float16", np.ones(2, np.int64), "float32"),
        ("float64", np.ones(2, np.float32), "float64"),
        ("bfloat16", 2.5, "bfloat16"),
        ("bfloat16", np.ones(2, bool), "bfloat16"),
        ("bfloat16", np.ones(2, np.float16), "float32"),
        ("bfloat16", np.ones(2, np.float32), "float32"),
        ("int64", 2.0, "float32"),
        ("uint8", [1, 2], "int64"),
        ("uint8", nw.ConstTensor(np.ones(2, np.int8)), "int16"),
    ],
)
def test_float32_stands_in_for_a_float64_that_no_slot_has(data_type, other, expected):
    _, x = start(2, data_type=data_type)
    assert (x * other).info.data_type == np.where(x > 0, other, x).info.data_type == expected


def test_a_float64_that_is_asked_for_is_float64(x):
    assert x.astype(float).dtype == x.sum(dtype=np.float64).dtype == np.float64


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda x: np.fft.rfft(x), r"layers\.dft"),
        (lambda x: np.convolve(x[0], [1, 2]), r"layers\.convolution1d"),
        (lambda x: np.maximum.accumulate(x), r"layers\.scan"),
        (lambda x: np.linalg.svd(x), r"netwright\.layers"),
        (lambda x: np.gcd(x, 2), r"netwright\.layers"),
        (lambda x: np.add(x, 1, out=np.ones(4)), r"a = a \+ slot"),
        (lambda x: x.sum(where=np.ones(4, bool)), "parameters are a, axis, dtype, keepdims"),
        (lambda x: x.reshape(-1, order="F"), "parameters are a, shape"),
        (lambda x: np.pad(x, 1, "mean"), "reflect"),
        (lambda x: np.ones((9, 2))[x.argmax(1)], r"layers\.gather"),
        (lambda x: np.take(np.ones(9), x.argmax(1)), r"layers\.gather"),
        (lambda x: np.array([x, x]), r"np\.stack"),
        (lambda x: math.sqrt(x.sum()), r"np\.sqrt"),
        (lambda x: range(x.argmax()), "no value yet"),
        (lambda x: 1 in x, "no value yet"),
        (lambda x: x.__setitem__(0, 1), r"np\.where"),
        (lambda x: list(x), "no fixed length"),
        (lambda x: x[0, 0, 0], "2 axes, but 3 are indexed"),
        (lambda x: x[:, 4], "index 4 is out of range"),
        (lambda x: x[:, [0, -5]], "index -5 is out of range"),
        (lambda x: x[:, np.ones(3, bool)], r"mask of \[3\] cannot index"),
        (lambda x: x[0.5], "use integers, slices"),
        (lambda x: x["name"], "use integers, slices"),
        (lambda x: x[x == 0], r"np\.equal"),
        (lambda x: np.where(x == 0, x, 1), r"np\.equal"),
        (lambda x: x.squeeze(), "may or may not be 1"),
        (lambda x: x.sum(2), "axis 2"),
        (lambda x: x + "1", "must be an output slot, an array or a real number"),
        (lambda x: x * 1j, "real number"),
        (lambda x: x.astype(complex), "complex128"),
        (lambda x: x.astype(np.uint8) + 300, "300 out of bounds for uint8"),
        (lambda x: x.argmax() ** -1, "negative powers"),
        (lambda x: x.view(4, -1), "`reshape`"),
        (lambda x: x.exp(), r"np\.exp\(x\)"),
        (lambda x: x.reshap(-1), "`reshape`"),
        (lambda x: np.arange(x.shape[0]), "like=x"),
        (lambda x: np.zeros(x.shape), r"np\.full\(shape, 0\.0, like=x\)"),
        (lambda x: np.ones(9)[: x.shape[0]], r"add_constant\(table\)\[:size\]"),
        (lambda x: np.sqrt(x.shape[0]), "like=x"),
        (lambda x: x.shape[0] ** 0.5, "like=x"),
        (lambda x: x.shape[0] > 1, "no value until"),
    ],
)
def test_what_cannot_follow_numpy_is_refused_with_a_remedy(x, mistake, remedy):
    with pytest.raises(nw.NetwrightError, match=remedy):
        mistake(x)


def test_a_refused_call_names_the_line_and_adds_nothing(x):
    with pytest.raises(nw.ValidationError, match=r"test_slots\.py.*differ on axis 1"):
        np.concatenate([x, np.ones((1, 3), np.int8)])
    assert len(x.network.layers) == 1


def test_a_mask_of_another_length_fails_the_run():
    network = nw.trace(lambda x, mask: x[mask], x=nw.TensorInfo(("a",)), mask=nw.TensorInfo(("b",), "bool"))
    assert run(network, x=normal(2), mask=np.ones(2, bool))[0].shape == (2,)
    with pytest.raises(nw.NetwrightError):
        run(network, x=normal(3), mask=np.ones(2, bool))


def test_equality_is_identity(x):
    assert [x == x, x == x + 1, x == 0, x == np.zeros(4), x != x] == [True, False, False, False, False]
    assert x in {x: 1}


def test_a_traced_function_cannot_mistake_equality_for_numpys():
    with pytest.raises(nw.InvalidArgumentError, match=r"test_slots\.py.*np\.not_equal"):
        nw.trace(lambda x: x + np.where(x != 0, 1.0, 0.0), x=nw.TensorInfo((2,)))
    with pytest.raises(nw.InvalidArgumentError, match=r"np\.equal"):
        nw.trace(lambda a, b: a == b, a=nw.TensorInfo((2,)), b=nw.TensorInfo((2,)))


def test_a_quantized_slot_is_moved_with_its_scale_and_never_read_as_plain_integers():
    x = nw.INetwork().add_input("x", nw.TensorInfo((2, 4), "int8", SCALED))
    assert np.concatenate([x[:, ::2].T, x.reshape(4, 2)]).max(0).info == nw.TensorInfo((2,), "int8", SCALED)
    for mistake in (lambda: x.astype(np.float32), lambda: x * 2.5, lambda: x + x, x.sum, lambda: np.exp(x)):
        with pytest.raises(nw.ValidationError):
            mistake()


def test_a_rule_may_be_written_in_numpy():
    rule = nw.Rule("count", lambda x: np.sum(np.exp(x * 0), axis=0), lambda x: np.zeros_like(x[0]) + x.shape[0])
    network = nw.trace(lambda x: np.exp(x[1:] * 0).sum(0), x=nw.TensorInfo(("n", 2)))
    rewritten = nw.optimize(network, [rule])
    assert "exp" not in str(rewritten) and run(rewritten, x=normal(4, 2))[0].tolist() == [3, 3]


@pytest.mark.parametrize(
    ("wrong", "ours"),
    [
        *[("conv2d", "convolution2d"), ("Conv1D", "convolution1d"), ("conv_transpose2d", "transpose_convolution2d")],
        *[("silu", "swish"), ("linear", "fully_connected"), ("LayerNorm", "layer_normalization"), ("cat", "concat")],
        *[("avg_pool2d", "average_pooling2d"), ("maxpool2d", "max_pooling2d"), ("mean", "reduce_mean")],
        *[("cumsum", "cumulative_sum"), ("arctan2", "atan2"), ("softmx", "softmax"), ("rms_norm", "rms_normalization")],
    ],
)
def test_a_wrong_name_of_a_builder_suggests_ours(wrong, ours):
    assert not hasattr(L, wrong) and hasattr(L, ours)
    with pytest.raises(nw.NotFoundError, match=f"(use|mean) `{ours}`"):
        getattr(L, wrong)


@pytest.mark.slow
def test_a_typical_script_passes_mypy(tmp_path):
    pytest.importorskip("mypy")
    script = """
        import numpy as np
        import netwright as nw
        from netwright import layers as L

        def attend(x: nw.OutputSlot) -> nw.Operand:
            batch, length, width = x.shape
            heads = x.reshape(batch, length, 2, width // 2).transpose(0, 2, 1, 3)
            scores = L.softmax(heads @ heads.mT / x.shape[-1] ** 0.5)
            return np.concatenate([x, x * scores.mean()], axis=-1)

        network = nw.INetwork()
        x = network.add_input("x", nw.TensorInfo((1, 3, 4)))
        x = np.exp(x[..., :4] * (x > 0))
        with network.scope("first"):
            x = nw.trace(attend, x=nw.TensorInfo(("n", 3, 4)))(x)
        y = L.fully_connected(x, np.ones((2, x.shape[-1])))
        y = np.where(y > 0, np.ones(y.shape[-1]) * y, 0)
        y = L.relu(y)
        network.add_output("y", np.sqrt(abs(y)))
        network.load_weights({name: array * 2 for name, array in network.weights().items() if array.ndim == 2})
        print(nw.compile(network)(np.ones((1, 3, 4))).shape)
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    for command in (["script.py"], ["-m", "mypy", "--strict", "--follow-imports=silent", "script.py"]):
        result = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
