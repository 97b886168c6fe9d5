import itertools
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace

import netwright as nw
from netwright import layers as L
from support.exported import STRICT, call

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
CONFIG = {
    "input_size": [3, 64, 64],
    "crop_pct": 0.8,
    "interpolation": "bicubic",
    "mean": [0.5, 0.4, 0.3],
    "std": [0.2, 0.25, 0.3],
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def python(*arguments, status=0, **environment):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=os.environ | environment)
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


def netwright(*arguments, **options):
    return python("-m", "netwright", *arguments, **options)


def test_quickstart():
    before, after = python(EXAMPLES / "quickstart.py").split("Optimized:")
    assert "BatchNormalization" in before
    assert "BatchNormalization" not in after
    assert list(nw.load("classifier.nw").output_infos) == ["probabilities"]

    rng = np.random.default_rng(0)
    kernel, (mean, variance, beta, gamma) = rng.normal(size=(16, 3, 3, 3)), rng.uniform(0.5, 1.5, (4, 16))
    dense, images = rng.normal(0, 0.1, (4, 16)), rng.standard_normal((2, 8, 8, 3), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    x = (np.einsum("nhwcij,oijc->nhwo", windows, kernel) - mean) / np.sqrt(variance + 1e-5) * gamma + beta
    scores = np.exp(np.maximum(x, 0).mean((1, 2)) @ dense.T)
    np.testing.assert_allclose(np.loadtxt(after.splitlines()[-2:]), scores / scores.sum(1, keepdims=True), atol=1e-4)


@pytest.mark.slow
def test_custom_strategy():
    counts = {"conv": 16 * 16 * 8 * 27, "depthwise": 16 * 16 * 8 * 9, "classes": 10 * 8}
    expected = "".join(f"{name}: {n}*batch\n" for name, n in (counts | {"total": sum(counts.values())}).items())
    assert python(EXAMPLES / "custom_strategy.py") == expected


@pytest.mark.slow
def test_custom_pass():
    rewritten, refusal = python(EXAMPLES / "custom_pass.py").split("Refused:")
    assert "the rule 'swap_relu_and_scale' changes the result" in refusal
    before, after = rewritten.split("After:")
    assert "sigmoid" in before
    assert "function=swish" in after
    assert "sigmoid" not in after
    x = np.linspace(-2, 2, 5)
    for text in (before, after):
        np.testing.assert_allclose(np.loadtxt([text.rpartition("y =")[2]]), x / (1 + np.exp(-x)), atol=1e-4)


def test_custom_pass_leaves_other_products_alone():
    network = nw.INetwork()
    x, z = (network.add_input(name, nw.TensorInfo((5,))) for name in "xz")
    gate = L.sigmoid(x)
    for name, tensor in {"shared": x * gate, "gate": gate, "other": x * L.sigmoid(z)}.items():
        network.add_output(name, tensor)
    rule = runpy.run_path(EXAMPLES / "custom_pass.py")["fuse_swish"]
    assert str(nw.optimize(network, rules=[rule])) == str(network)


@pytest.mark.slow
def test_custom_layer_with_and_without_its_plug_in():
    plugin = EXAMPLES / "custom_layer.py"
    assert python(plugin, "model.nw").endswith("y = -2.5 0.0 0.0 0.0 2.5\n")

    report = netwright("inspect", "model.nw")
    assert "StandIn" in report
    assert "acme.SoftShrink" in report
    netwright("convert", "model.nw", "copy.nw")
    assert Path("copy.nw").read_bytes() == Path("model.nw").read_bytes()
    refusal = netwright("run", "model.nw", status=1)
    assert "acme.SoftShrink" in refusal
    assert "--plugin" in refusal

    Path("site/acme-1.dist-info").mkdir(parents=True)
    Path("site/acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    Path("site/acme-1.dist-info/entry_points.txt").write_text("[netwright.plugins]\nacme = acme_layers\n")
    shutil.copy(plugin, "site/acme_layers.py")
    np.save("x.npy", np.float32([-1, 0.5, 3]))
    run = ["run", "copy.nw", "-i", "x.npy"]
    assert "[-0.5, 0, 4.5]" in netwright("--plugin", plugin, *run)
    assert "[-0.5, 0, 4.5]" in netwright(*run, "--plugin", plugin)
    assert "[-0.5, 0, 4.5]" in netwright(*run, PYTHONPATH="site")


def seeded_resnet18_weights():
    rng = np.random.default_rng(0)
    weights = {"fc.weight": rng.normal(0, 0.01, (1000, 512)), "fc.bias": rng.normal(0, 0.1, 1000)}

    def add(conv, norm, outputs, inputs, size):
        weights[f"{conv}.weight"] = rng.normal(0, (inputs * size * size) ** -0.5, (outputs, inputs, size, size))
        weights.update({f"{norm}.{key}": rng.uniform(0.5, 1.5, outputs) for key in ("weight", "running_var")})
        weights.update({f"{norm}.{key}": rng.normal(0, 0.1, outputs) for key in ("bias", "running_mean")})

    add("conv1", "bn1", 64, 3, 7)
    for stage, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        for block, index in np.ndindex(2, 2):
            name = f"layer{stage}.{block}"
            add(f"{name}.conv{index + 1}", f"{name}.bn{index + 1}", width, width if block or index else inputs, 3)
        if inputs != width:
            add(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", width, inputs, 1)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def resnet18_in_onnx_runtime(weights, nchw):
    nodes = []

    def node(operator, *inputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def conv(x, name, norm, stride, pad):
        x = node("Conv", x, f"{name}.weight", strides=[stride] * 2, pads=[pad] * 4)
        return node(
            "BatchNormalization", x, *(f"{norm}.{k}" for k in ("weight", "bias", "running_mean", "running_var"))
        )

    x = node(
        "MaxPool", node("Relu", conv("x", "conv1", "bn1", 2, 3)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    )
    for name in (f"layer{stage + 1}.{block}" for stage, block in np.ndindex(4, 2)):
        shrinks = f"{name}.downsample.0.weight" in weights
        y = node("Relu", conv(x, f"{name}.conv1", f"{name}.bn1", 1 + shrinks, 1))
        shortcut = conv(x, f"{name}.downsample.0", f"{name}.downsample.1", 2, 0) if shrinks else x
        x = node("Relu", node("Add", conv(y, f"{name}.conv2", f"{name}.bn2", 1, 1), shortcut))
    x = node("Softmax", node("Gemm", node("Flatten", node("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1))
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in ("x", x))
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items() if array.ndim]
    graph = helper.make_graph(nodes, "resnet18", *ends, tensors)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": nchw})[0][0]


def check_resnet18(weights, config, *options):
    """The image is twice as large as the crop is taken from, and half as wide again as it is high."""
    size = config["input_size"][1]
    short = int(size / config["crop_pct"])
    noise = np.random.default_rng(1).integers(0, 256, (8, 12, 3), np.uint8)
    image = Image.fromarray(noise).resize((3 * short, 2 * short), Image.Resampling.NEAREST)
    image.convert("RGBA").save("image.png")
    scaled = np.asarray(image.resize((3 * short // 2, short), Image.Resampling.BICUBIC))
    top, left = (round((side - size) / 2) for side in scaled.shape[:2])
    pixels = (scaled[top : top + size, left : left + size] / 255 - config["mean"]) / config["std"]
    expected = resnet18_in_onnx_runtime(weights, pixels.transpose(2, 0, 1)[None].astype(np.float32))

    lines = python(EXAMPLES / "resnet18.py", "image.png", *options).replace(":", "").splitlines()
    classes, probabilities = np.loadtxt(lines, usecols=(1, 2), unpack=True)
    assert classes.tolist() == np.argsort(-expected)[:5].tolist()
    np.testing.assert_allclose(probabilities, np.sort(expected)[:-6:-1], atol=1e-4)
    return pixels[None], expected


@pytest.mark.slow
def test_resnet18_with_seeded_weights():
    weights = seeded_resnet18_weights()
    save_file(weights, "model.safetensors")
    Path("config.json").write_text(json.dumps({"pretrained_cfg": CONFIG}))
    pixels, expected = check_resnet18(weights, CONFIG, "--weights", ".", "--save", "resnet18.nw")
    saved = nw.compile(nw.load("resnet18.nw"), backends=["CpuRef"])
    np.testing.assert_allclose(saved.run({"image": pixels})["probabilities"][0], expected, rtol=1e-3)


@pytest.mark.slow
def test_resnet18_with_pretrained_weights():
    try:
        config, weights = (
            hf_hub_download("timm/resnet18.a1_in1k", name) for name in ("config.json", "model.safetensors")
        )
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"the hub cannot be reached: {error}")
    check_resnet18(load_file(weights), json.loads(Path(config).read_bytes())["pretrained_cfg"])


@pytest.mark.slow
def test_resnet18_refuses_what_is_not_an_image():
    Path("notes.jpg").write_text("not a photograph")
    (message,) = python(EXAMPLES / "resnet18.py", "notes.jpg", status=1).splitlines()
    assert "notes.jpg" in message


LLAMA = {
    "model_type": "llama",
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
    "eos_token_id": 99,
}


def seeded_llama_weights():
    shapes = {"model.embed_tokens": (20, 32), "model.norm": (32,)}
    for block in range(2):
        own = {"input_layernorm": (32,), "post_attention_layernorm": (32,)}
        own |= {f"self_attn.{each}_proj": (16 if each in "kv" else 32, 32) for each in "qkvo"}
        own |= {"mlp.gate_proj": (48, 32), "mlp.up_proj": (48, 32), "mlp.down_proj": (32, 48)}
        shapes |= {f"model.layers.{block}.{name}": shape for name, shape in own.items()}
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(len(shape) == 1, 0.3, shape) for name, shape in shapes.items()}
    return {f"{name}.weight": array.astype(ml_dtypes.bfloat16) for name, array in arrays.items()}


def llama_in_numpy(weights, tokens):
    """The scores after all the tokens, in float64 and with no cache."""
    weights = {name.removesuffix(".weight"): array.astype(float) for name, array in weights.items()}
    turns = np.exp(1j * np.arange(len(tokens))[:, None, None] * 100 ** -(np.arange(4) / 4))

    def normalized(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * weights[name]

    x = weights["model.embed_tokens"][tokens]
    for block in ("model.layers.0", "model.layers.1"):
        y = normalized(x, f"{block}.input_layernorm")
        q, k, v = ((y @ weights[f"{block}.self_attn.{each}_proj"].T).reshape(len(x), -1, 8) for each in "qkv")
        q, k = ((each[..., :4] + 1j * each[..., 4:]) * turns for each in (q, k))
        powers = np.tril(np.exp(np.einsum("ihd,jhd->hij", q, k.repeat(2, 1).conj()).real / 8**0.5))
        mixed = np.einsum("hij,jhd->ihd", powers / powers.sum(-1, keepdims=True), v.repeat(2, 1))
        x = x + mixed.reshape(-1, 32) @ weights[f"{block}.self_attn.o_proj"].T
        y = normalized(x, f"{block}.post_attention_layernorm")
        gate, up = (y @ weights[f"{block}.mlp.{each}_proj"].T for each in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weights[f"{block}.mlp.down_proj"].T
    return normalized(x[-1], "model.norm") @ weights["model.embed_tokens"].T


@pytest.mark.slow
def test_llama_with_seeded_weights():
    weights, words = seeded_llama_weights(), [f"w{number}" for number in range(20)]
    save_file(weights, "model.safetensors")
    Path("config.json").write_text(json.dumps(LLAMA))
    tokenizer = Tokenizer(WordLevel(dict(zip(words, range(20), strict=True)), unk_token="w0"))
    tokenizer.pre_tokenizer = Whitespace()
    tokenizer.save("tokenizer.json")
    answer = python(EXAMPLES / "llama.py", "w3 w17 w8", "--weights", ".", "--tokens", "6", "--save", "llama.nw")

    tokens = tokenizer.encode(runpy.run_path(EXAMPLES / "llama.py")["CHAT"].format("w3 w17 w8")).ids
    for _ in range(6):
        tokens.append(llama_in_numpy(weights, tokens).argmax())
    assert answer.split() == [words[token] for token in tokens[-6:]]

    model, tokens = nw.compile(nw.load("llama.nw")), np.random.default_rng(1).integers(0, 20, 12)
    for start, end in itertools.pairwise([0, 5, 6, 7, 11, 12]):
        np.testing.assert_allclose(model(tokens[start:end]), llama_in_numpy(weights, tokens[:end]), atol=1e-4)


@pytest.mark.slow
def test_llama_with_quantized_weights():
    weights, tokens = {name: array.astype(np.float32) for name, array in seeded_llama_weights().items()}, np.arange(5)
    model = nw.compile(nw.quantize_weights(runpy.run_path(EXAMPLES / "llama.py")["llama"](LLAMA, weights)))
    wanted = llama_in_numpy(weights, tokens)
    assert 1e-4 < np.linalg.norm(model(tokens) - wanted) / np.linalg.norm(wanted) < 0.05


def test_the_receptive_field_is_the_rows_that_reach_an_output():
    def windows(x):
        x = L.convolution2d(x, np.ones((2, 1, 5, 1)), strides=2, layout="NCHW")
        x = L.average_pooling2d(x, (3, 1), strides=2, layout="NCHW")
        left, right = L.split(x, 2, 1)
        return L.depthwise_convolution2d(left + right, np.ones((1, 3, 1, 1)), dilations=2, layout="NCHW")[0, 0, 0, 0]

    network = nw.trace(windows, x=nw.TensorInfo((1, 1, 40, 1)))
    model, strategy = nw.compile(network, ["CpuRef"]), runpy.run_path(EXAMPLES / "receptive_field.py")["ReceptiveField"]
    reaching = np.flatnonzero([model(row.reshape(1, 1, 40, 1)) for row in np.eye(40)])
    assert network.execute_strategy(strategy())["output"].tolist() == [reaching.max() + 1, 4]


def test_fake_quantization_rounds_weights_and_bounded_activations():
    weights, x = np.random.default_rng(0).normal(size=(2, 3, 8))
    network = nw.trace(lambda x: L.relu6(L.fully_connected(x, weights)), x=nw.TensorInfo((3, 8)))
    rounded = network.execute_strategy(runpy.run_path(EXAMPLES / "fake_quantization.py")["FakeQuantization"]())
    steps = np.abs(weights).max(1, keepdims=True) / 127
    expected = np.rint(np.clip(x @ (np.rint(weights / steps) * steps).T, 0, 6) * 255 / 6) * 6 / 255
    np.testing.assert_allclose(nw.compile(rounded, ["CpuRef"])(x), expected, atol=1e-5)


@pytest.mark.slow
def test_from_a_float_model_to_a_c_program(tmp_path):
    python(EXAMPLES / "standalone" / "export_model.py")
    call("gcc", "-std=c99", *STRICT, "-I.", EXAMPLES / "standalone" / "main.c", "stripes.o", "-lm", cwd=tmp_path)
    found = np.float32(re.findall(r"\d\.\d+", call("./a.out", cwd=tmp_path).decode()))
    edges = np.maximum(np.sin(np.arange(2, 32)) - np.sin(np.arange(30)), 0).mean() / 2
    sure = 1 / (1 + np.exp(-20 * edges))
    np.testing.assert_allclose(found, [sure, 1 - sure, 1 - sure, sure], atol=0.02)
