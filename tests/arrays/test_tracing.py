from collections import namedtuple

import numpy as np
import onnxruntime
import pytest

import netwright as nw
from support.networks import normal, run

PAIR = nw.TensorInfo((2,))


def test_results_become_outputs():
    Both = namedtuple("Both", "low high")
    functions = np.exp, lambda x: (x, -x), lambda x: {"b": x, "a": 1.0}, lambda x: Both(x.min(), x.max())
    names = [nw.trace(each, x=PAIR).outputs.names for each in functions]
    assert names == [("output",), ("output_0", "output_1"), ("b", "a"), ("low", "high")]


def test_inputs_go_to_their_parameters_or_else_in_order():
    def difference(a, b, factor=2):
        return (a - b) * factor

    feeds = {"a": np.float32([5, 5]), "b": np.float32([1, 2])}
    assert run(nw.trace(difference, b=PAIR, a=PAIR), **feeds)[0].tolist() == [8, 6]
    assert run(nw.trace(np.subtract, b=PAIR, a=PAIR), **feeds)[0].tolist() == [-4, -3]
    assert nw.trace(difference, PAIR, b=PAIR).inputs.names == ("a", "b")
    assert nw.trace(lambda *both: np.add(*both), PAIR, PAIR).inputs.names == ("input_0", "input_1")
    assert nw.trace(difference, function=PAIR, other=PAIR).name == "difference"
    for inputs in ({"a": PAIR}, {"b": PAIR, "c": PAIR}):
        with pytest.raises(nw.InvalidArgumentError, match=r"takes \(a, b, factor\)"):
            nw.trace(difference, **inputs)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: nw.trace("f", x=PAIR), "takes a function"),
        (lambda: nw.trace(np.exp, x=(2, 3)), "needs a TensorInfo"),
        (lambda: nw.trace(lambda x: None, x=PAIR), "not None"),
        (lambda: nw.trace(lambda x: [[x, x]], x=PAIR), "several slots"),
        (lambda: nw.trace(lambda x: nw.INetwork().add_input("y", PAIR), x=PAIR), "another network"),
    ],
)
def test_mistakes_are_refused(call, cause):
    with pytest.raises(nw.NetwrightError, match=cause):
        call()


def transformer(x, mask):
    batch, length, width = x.shape
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    q, k, v = (x @ normal(width, 3 * width)).reshape(batch, length, 3, 2, width // 2).transpose(2, 0, 3, 1, 4)
    scores = np.where(mask[:, None, None], q @ k.mT / np.sqrt(q.shape[-1]), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    x = (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(1, 2).reshape(batch, length, width)
    return np.maximum(x / (1 + np.exp(-x)), 0), 1 / (1 + np.exp(-x[:, -1]))


def preprocess(image, mask):
    height, width, _ = image.shape
    image = np.pad(image[1:-1, ::-1], ((0, -(height - 2) % 4), (1, 1), (0, 0)), "edge") / 255 - [0.5, 0.4, 0.3]
    ramp = np.arange(width + 2, like=image) / width
    brightest = np.argsort(-np.roll(image, 2, 1).sum((0, 2)) * (ramp + 1))[:2]
    return np.moveaxis(image[:, brightest], -1, 0).clip(-0.3, 0.3), np.cumsum(mask[mask > 0].astype(np.uint8))


def traced(function):
    if function is transformer:
        infos = {"x": nw.TensorInfo(("batch", "length", 8)), "mask": nw.TensorInfo(("batch", "length"), "bool")}
        return nw.trace(function, **infos), {"x": normal(2, 5, 8), "mask": np.arange(5) < [[5], [3]]}
    infos = {"image": nw.TensorInfo(("height", "width", 3), "uint8"), "mask": nw.TensorInfo(("n",))}
    image = np.random.default_rng(0).integers(0, 256, (7, 6, 3), np.uint8)
    return nw.trace(function, **infos), {"image": image, "mask": normal(6)}


def test_the_optimizer_finds_the_layers_that_numpy_spells_out():
    network, _ = traced(transformer)
    kinds = {layer.descriptor.default_name() for layer in nw.optimize(network, verify=True).layers}
    assert {"layer_normalization", "attention", "swish", "relu", "sigmoid"} <= kinds and "exp" not in kinds


@pytest.mark.slow
@pytest.mark.parametrize("function", [transformer, preprocess])
def test_a_traced_function_gives_numpys_results_on_cpuacc_and_in_onnx_runtime(function, tmp_path):
    network, feeds = traced(function)
    nw.save(network, tmp_path / "model.onnx")
    peer = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for results in (nw.compile(network)(**feeds), peer.run(None, feeds)):
        for got, want in zip(results, function(**feeds), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-4)
