"""Build ResNet-18 layer by layer from pretrained weights, and classify an image.

    pip install ".[examples]"    # in your clone of Netwright
    python examples/resnet18.py photo.jpg

It prints ImageNet-1k class numbers, counted from 0. The first run downloads 47 MB of weights.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import netwright as nw
from netwright import layers as L

REPOSITORY = "timm/resnet18.a1_in1k"


def resnet18(weights):
    """`weights` has PyTorch's names and layout."""

    def convolve(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"].transpose(0, 2, 3, 1)  # [O, I, H, W] to [O, H, W, I]
        x = L.convolution2d(x, kernel, strides=stride, padding=kernel.shape[1] // 2, name=conv)
        statistics = (weights[f"{norm}.{key}"] for key in ("running_mean", "running_var", "bias", "weight"))
        return L.batch_normalization(x, *statistics, name=norm)

    def block(x, name, stride):
        y = L.relu(convolve(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = convolve(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return L.relu(x + y)

    network = nw.INetwork("resnet18")
    x = network.add_input("image", nw.TensorInfo(("batch", "height", "width", 3)))
    x = L.max_pooling2d(L.relu(convolve(x, "conv1", "bn1", stride=2)), 3, strides=2, padding=1)
    for stage in (1, 2, 3, 4):
        x = block(x, f"layer{stage}.0", stride=1 if stage == 1 else 2)
        x = block(x, f"layer{stage}.1", stride=1)
    x = L.fully_connected(L.global_average_pooling2d(x), weights["fc.weight"], weights["fc.bias"], name="fc")
    network.add_output("probabilities", L.softmax(x))
    return network


def preprocess(image, config):
    """Scale the short side, crop the centre and normalize, as the model's configuration says."""
    size = config["input_size"][-1]
    image = ImageOps.exif_transpose(image).convert("RGB")
    short = int(size / config["crop_pct"])
    width, height = (side * short // min(image.size) for side in image.size)
    image = image.resize((width, height), Image.Resampling[config["interpolation"].upper()])
    left, top = round((width - size) / 2), round((height - size) / 2)
    pixels = np.asarray(image)[top : top + size, left : left + size] / 255
    return ((pixels - config["mean"]) / config["std"]).astype(np.float32)[np.newaxis]


def main():
    parser = argparse.ArgumentParser(description="Print the five likeliest ImageNet classes of an image.")
    parser.add_argument("image", type=Path)
    parser.add_argument("--weights", type=Path, help="a folder with config.json and model.safetensors, for offline use")
    parser.add_argument("--save", type=Path, help="also write the network to this file")
    arguments = parser.parse_args()

    def fetch(name):
        return arguments.weights / name if arguments.weights else Path(hf_hub_download(REPOSITORY, name))

    try:
        with Image.open(arguments.image) as image:
            pixels = preprocess(image, json.loads(fetch("config.json").read_bytes())["pretrained_cfg"])
        network = resnet18(load_file(fetch("model.safetensors")))
        if arguments.save:
            nw.save(network, arguments.save)
    except (OSError, nw.NetwrightError) as error:
        parser.exit(1, f"error: {error}\n")

    (probabilities,) = nw.compile(network).run({"image": pixels})["probabilities"]
    for number in np.argsort(-probabilities)[:5]:
        print(f"class {number}: {probabilities[number]:.4f}")


if __name__ == "__main__":
    main()
