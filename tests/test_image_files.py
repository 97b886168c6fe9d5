import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import netwright as nw
from netwright import layers as L
from support.commands import fail, read, reading, succeed, warnings_of

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = RGB[..., 0]
CHW = RGB.transpose(2, 0, 1)
HWC = nw.TensorInfo(("h", "w", 3))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(RGB).save("rgb.png")
    Image.fromarray(GREY).save("grey.png")


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize(
    ("file", "shape", "expected"),
    [
        ("rgb.png", (1, 6, 8, 3), RGB[None]),
        ("rgb.png", ("n", 3, "h", "w"), CHW[None]),
        ("rgb.png", (None, None, None, 3), RGB[None]),
        ("rgb.png", ("batch", "num_channels", "height", "width"), CHW[None]),
        ("rgb.png", (2, 3, 6, 8), [CHW, CHW]),
        ("rgb.png", ("h", "w", 3), RGB),
        ("rgb.png", (3, 6, "w"), CHW),
        ("rgb.png", (6, 8, 4), np.dstack([RGB, np.full((6, 8), 255)])),
        ("rgb.png", (6, 8), np.asarray(Image.fromarray(RGB).convert("L"))),
        ("grey.png", (1, 1, 6, 8), GREY[None, None]),
        ("grey.png", (1, 6, 8, 1), GREY[None, ..., None]),
        ("grey.png", ("batch", 6, 8), GREY[None]),
        ("grey.png", ("h", "w"), GREY),
        ("grey.png", ("batch", 48), GREY.reshape(1, 48)),
        ("grey.png", (6, 8, 3), np.dstack([GREY] * 3)),
    ],
)
def test_layouts(file, shape, expected):
    np.testing.assert_array_equal(read(file, nw.TensorInfo(shape)), np.array(expected, np.float32), strict=True)


def test_resizing():
    expected = np.asarray(Image.fromarray(RGB).resize((5, 12), Image.Resampling.BILINEAR))
    np.testing.assert_array_equal(read("rgb.png", nw.TensorInfo((12, 5, 3))), expected)
    np.testing.assert_array_equal(read("rgb.png", HWC, "--dim", "h=12", "--dim", "w=5"), expected)
    assert read("rgb.png", nw.TensorInfo(("side", "side", 3))).shape == (6, 6, 3)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_the_first_layer_settles_a_shape_that_suits_both_layouts(layout):
    network = nw.INetwork()
    image = network.add_input("x", nw.TensorInfo((1, 3, 3, 3)))
    network.add_output("y", L.space_to_depth(L.relu(image), 1, layout=layout))
    nw.save(network, "m.nw")
    Image.fromarray(RGB[:3, :3]).save("small.png")
    succeed("run", "m.nw", "-i", "small.png", "-o", "y.npy", "--backends", "CpuRef")
    np.testing.assert_array_equal(np.load("y.npy")[0], RGB[:3, :3] if layout == "NHWC" else CHW[:, :3, :3])


@pytest.mark.parametrize("name", ["à b.PNG", "x.bmp", "x.Tiff", "x.ppm", "x.webp"])
def test_formats(name):
    Image.fromarray(RGB).save(name, lossless=True)
    np.testing.assert_array_equal(read(name, HWC), RGB)


def test_palettes_and_alpha():
    indexed = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8))
    indexed.putpalette(RGB.tobytes())
    indexed.save("palette.png", transparency=bytes(range(48)))
    Image.fromarray(np.dstack([RGB, GREY])).save("alpha.png")
    for file, alpha in (("palette.png", np.arange(48).reshape(6, 8, 1)), ("alpha.png", GREY[..., None])):
        assert not warnings_of(*reading(file, HWC))
        np.testing.assert_array_equal(np.load("y.npy"), np.rint(RGB * (alpha / 255) + (255 - alpha)))
        np.testing.assert_array_equal(read(file, nw.TensorInfo((6, 8, 4))), np.dstack([RGB, alpha]))


@pytest.mark.parametrize("name", ["deep.png", "deep.tif", "deep.pgm"])
def test_16_bits(name):
    deep = GREY.astype(np.uint16) * 256 + 7
    Image.fromarray(deep).save(name)
    np.testing.assert_allclose(read(name, HWC), np.dstack([deep / 257] * 3), rtol=1e-6)
    np.testing.assert_array_equal(read(name, nw.TensorInfo((6, 8), "uint16")), deep)


def test_a_photograph_is_turned_upright():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(RGB).save("photo.JPG", exif=exif)
    with Image.open("photo.JPG") as stored:
        np.testing.assert_array_equal(read("photo.JPG", HWC), np.rot90(np.asarray(stored), -1))


def test_mean_and_scale():
    result = read("rgb.png", nw.TensorInfo((3, 6, 8)), "--mean", "10,20,30.5", "--scale", "2")
    np.testing.assert_array_equal(result, ((RGB - [10, 20, 30.5]) / 2).transpose(2, 0, 1))
    assert "--scale 255" in warnings_of(*reading("rgb.png", HWC, "--scale", "0.0039"))


@pytest.mark.parametrize(
    ("data_type", "quantization", "options", "expected"),
    [
        ("uint8", None, [], RGB),
        ("int32", None, [], RGB),
        ("int8", None, ["--mean", "128"], RGB - 128.0),
        ("uint8", nw.Quantization(1 / 128, 128), [], RGB),
        ("int8", nw.Quantization(1 / 255, -128), [], RGB - 128.0),
        ("int8", nw.Quantization(1 / 255, -128), ["--scale", "255"], RGB - 128.0),
        ("uint8", nw.Quantization(2, 3), ["-q"], (RGB + 1.0) // 2 + 3),
        ("int16", nw.Quantization(1 / 1024), ["--mean", "128", "--scale", "128"], (RGB - 128.0) * 8),
    ],
)
def test_integer_inputs(data_type, quantization, options, expected):
    result = read("rgb.png", nw.TensorInfo((6, 8, 3), data_type, quantization), *options)
    np.testing.assert_array_equal(result, expected.astype(data_type), strict=True)


@pytest.mark.parametrize(
    ("file", "info", "options", "expected"),
    [
        ("rgb.png", nw.TensorInfo((1, 8, 8, 8)), [], "1 to 4 channels"),
        ("rgb.png", nw.TensorInfo((None,) * 4), [], "could be NHWC or NCHW"),
        ("rgb.png", nw.TensorInfo((1, 784)), [], "8x6 pixels do not fill it"),
        ("rgb.png", nw.TensorInfo((6, 8, 3), "int8"), [], "set --mean"),
        ("rgb.png", HWC, ["--mean", "127,5"], "--mean has 2 values"),
        ("rgb.png", HWC, ["--scale", "0"], "cannot be 0"),
        ("rgb.png", HWC, ["--scale", "1/255"], "takes a number"),
        ("x.txt", HWC, ["--mean", "1"], "are for images"),
        ("cut.png", HWC, [], "cut.png: cannot be read as an image"),
        ("empty.jpg", HWC, [], "empty.jpg: cannot be read as an image"),
        ("missing.png", HWC, [], "missing.png: cannot be read"),
    ],
)
def test_refusals(file, info, options, expected):
    Path("cut.png").write_bytes(Path("rgb.png").read_bytes()[:100])
    Path("empty.jpg").touch()
    assert expected in fail(*reading(file, info, *options))


def test_without_pillow(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert '`pip install ".[images]"`' in fail(*reading("rgb.png", HWC))


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["compare", "profile --runs 1", "bench --runs 1", "optimize o.nw --verify", "convert o.onnx --verify"]
)
def test_every_command_takes_images(command):
    reading("rgb.png", HWC)
    name, *rest = command.split()
    assert succeed(name, "same.nw", *rest, "-i", "rgb.png", "--mean", "1,2,3", "--scale", "2", "--dim", "h=5")
    assert "--mean has 2 values" in fail(name, "same.nw", *rest, "-i", "rgb.png", "--mean", "1,2")
