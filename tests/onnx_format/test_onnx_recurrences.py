import numpy as np
import pytest
from onnx import helper

import netwright as nw
from support.onnx_models import assert_matches_onnxruntime, layer_types, load, make_model, one_node, random, refusals
from support.onnx_runtime import session

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(op_type, lengths=None, fed=(0,), opset=14, **attributes):
    directions, rows = 1 + (attributes.get("direction") == "bidirectional"), 5 * GATES[op_type]
    operands = [random(4, 3, 2), random(directions, rows, 2) / 2, random(directions, rows, 5) / 2]
    operands += [random(directions, 2 * rows) / 2, lengths and np.int32(lengths), random(directions, 3, 5)]
    operands += [-random(directions, 3, 5) / 2, random(directions, 15)] if op_type == "LSTM" else []
    return one_node(op_type, opset, *operands, fed=fed, outputs=2 + (op_type == "LSTM"), hidden_size=5, **attributes)


@pytest.mark.parametrize("op_type", GATES)
@pytest.mark.parametrize(
    "options",
    [
        {"opset": 7},
        {"direction": "reverse", "lengths": [4, 1, 3]},
        {"direction": "bidirectional", "lengths": [2, 4, 3], "fed": (0, 1, 2, 3, 4, 5)},
        {"direction": "bidirectional", "lengths": [2, 0, 3]},
        {"clip": 0.4},
    ],
    ids=str,
)
def test_directions_lengths_and_clipping(tmp_path, op_type, options):
    network = assert_matches_onnxruntime(*recurrent(op_type, **options), tmp_path)
    assert op_type.capitalize() in layer_types(network)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("LSTM", {"input_forget": 1}),
        ("GRU", {"linear_before_reset": 1, "direction": "bidirectional"}),
        ("RNN", {"activations": ["Relu", "Softsign"], "direction": "bidirectional"}),
        ("GRU", {"activations": ["HardSigmoid", "Elu"], "activation_alpha": [0.3, 0.7], "activation_beta": [0.4]}),
        (
            "LSTM",
            {
                "activations": ["Sigmoid", "LeakyRelu", "ScaledTanh"],
                "activation_alpha": [0.2, 1.5],
                "activation_beta": [0.6],
            },
        ),
    ],
)
def test_variants(tmp_path, op_type, attributes):
    assert_matches_onnxruntime(*recurrent(op_type, **attributes), tmp_path)


def test_an_unknown_activation_is_refused_by_name(tmp_path):
    model, _ = recurrent("RNN", activations=["Sine"])
    assert refusals(load(model, tmp_path)) == ["Netwright lacks RNN with the activation 'Sine'"]


@pytest.mark.parametrize(("dtype", "per_channel"), [(np.int8, True), (np.uint8, False)])
def test_dynamic_quantize_lstm_is_within_the_rounding_of_its_state(dtype, per_channel, tmp_path):
    rng, zero = np.random.default_rng(0), 0 if dtype is np.int8 else 120
    shape = (2, 20) if per_channel else (2,)
    constants = {
        name: (rng.integers(-60, 60, (2, rows, 20)) + zero).astype(dtype) for name, rows in [("w", 2), ("r", 5)]
    }
    constants |= {"b": random(2, 40), "lengths": np.int32([4, 2, 3]), "h": random(2, 3, 5) / 4, "c": random(2, 3, 5)}
    constants |= {"p": random(2, 15) / 2}
    for name in "wr":
        constants[f"{name}_scale"] = rng.uniform(0.003, 0.01, shape).astype(np.float32)
        constants[f"{name}_zero"] = np.full(shape, zero, dtype)
    options = {"domain": "com.microsoft", "hidden_size": 5, "direction": "bidirectional"}
    node = helper.make_node("DynamicQuantizeLSTM", ["x", *constants], ["y", "hidden", "cell"], **options)
    feeds = {"x": random(4, 3, 2)}
    model = make_model([node], feeds, list(node.output), constants)
    results = nw.compile(load(model, tmp_path)).run(feeds).values()
    for got, want in zip(results, session(model.SerializeToString()).run(None, feeds), strict=True):
        np.testing.assert_allclose(got, want, atol=5e-3, strict=True)
