"""Build ResNet-18 layer by layer from pretrained weights, and classify an image.

    pip install ".[examples]"    # in your clone of Netwright
    python examples/resnet18.py photo.jpg

It prints ImageNet-1k class numbers, counted from 0. The first run downloads 47 MB of weights.
"""

import argparse
import itertools
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import netwright as nw
from netwright import layers as L

REPOSITORY = "timm/resnet18.a1_in1k"


def resnet18(weights):
    """`weights` has PyTorch's names and layout."""
    network = nw.INetwork("resnet18")

    def convolve(x, path, conv, norm, stride=1):
        kernel = weights[f"{path}{conv}.weight"].transpose(0, 2, 3, 1)  # [O, I, H, W] to [O, H, W, I]
        x = L.convolution2d(x, kernel, strides=stride, padding=kernel.shape[1] // 2, name=conv)
        statistics = (weights[f"{path}{norm}.{key}"] for key in ("running_mean", "running_var", "bias", "weight"))
        return L.batch_normalization(x, *statistics, name=norm)

    def block(x, path, stride):
        y = convolve(L.relu(convolve(x, path, "conv1", "bn1", stride)), path, "conv2", "bn2")
        return L.relu(y + (convolve(x, path, "downsample.0", "downsample.1", stride) if stride > 1 else x))

    x = network.add_input("image", nw.TensorInfo(("batch", "height", "width", 3)))
    x = L.max_pooling2d(L.relu(convolve(x, "", "conv1", "bn1", stride=2)), 3, strides=2, padding=1)
    for stage, index in itertools.product((1, 2, 3, 4), (0, 1)):
        with network.scope(f"layer{stage}"), network.scope(str(index)):  # its layers are "layer1/0/conv1" and so on
            x = block(x, f"layer{stage}.{index}.", stride=2 if stage > 1 and index == 0 else 1)
    scores = x.mean(axis=(1, 2)) @ weights["fc.weight"].T + weights["fc.bias"]
    network.add_output("probabilities", L.softmax(scores))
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
        network = resnet18(nw.read_weights(fetch("model.safetensors")))
        if arguments.save:
            nw.save(network, arguments.save)
    except (OSError, nw.NetwrightError) as error:
        parser.exit(1, f"error: {error}\n")

    (probabilities,) = nw.compile(network)(pixels)
    for number in np.argsort(-probabilities)[:5]:
        print(f"class {number}: {probabilities[number]:.4f}")


if __name__ == "__main__":
    main()
