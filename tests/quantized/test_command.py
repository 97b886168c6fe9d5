"""`netwright quantize`, on folders as users have them."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import netwright as nw
from netwright import layers as L
from support.commands import fail, report, succeed, warnings_of
from support.networks import normal
from support.pictures import boxes

QUANTIZE = "quantize", "float.nw", "int8.nw", "--calibration", "data"
SAMPLES = normal(12, 1, 64, seed=1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()

    def dense(x):
        hidden = L.relu(L.fully_connected(x, normal(64, 64, seed=2) / 8, name="first"))
        return L.fully_connected(hidden, normal(32, 64, seed=3) / 8, name="last")

    nw.save(nw.trace(dense, x=nw.TensorInfo((1, 64))), "float.nw")


def fill():
    for index, sample in enumerate(SAMPLES):
        np.save(f"data/{index:02}.npy", sample)


def error_of(path):
    want, got = (nw.compile(nw.load(each), ["CpuRef"])(SAMPLES[0]) for each in ("float.nw", path))
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.mark.slow
def test_a_folder_of_arrays_gives_a_close_model_a_report_and_a_picture():
    fill()
    found = report(*QUANTIZE, "--picture", "errors.svg", "--samples", "8")
    assert 0 < error_of("int8.nw") < 0.05
    assert (found["samples"], found["files"], found["written"]) == (8, 12, "int8.nw")
    assert found["parameter_bytes"]["after"] < found["parameter_bytes"]["before"] / 3
    last = next(row for row in found["report"]["rows"] if row["name"] == "last")
    assert last["precision"] == "int8"
    assert f"error {last['error']:.3g}" in boxes("errors.svg")["last"][0]
    np.save("x.npy", SAMPLES[0])
    assert not report("compare", "float.nw", "int8.nw", "-i", "x.npy")["diverges"]


def test_a_layer_is_kept_in_float():
    fill()
    lines = succeed(*QUANTIZE, "--keep-float", "last", "--report")
    assert "Calibrated on 12 file(s)" in lines
    assert nw.load("int8.nw").layer("last").output.info.data_type is nw.DataType.FLOAT32


@pytest.mark.slow
@pytest.mark.parametrize("output", [["int8.onnx"], ["INT8.TFLITE"], ["int8.tflite", "--target", "tflite-micro"]])
def test_each_format_is_written_and_compares_well(output):
    fill()
    succeed("quantize", "float.nw", *output, "--calibration", "data")
    assert 0 < error_of(output[0]) < 0.05
    assert not report("compare", "float.nw", output[0], "-i", "data/00.npy")["diverges"]


def test_images_in_subfolders_set_the_inputs_scale():
    weights = normal(2, 1, 1, 3, seed=4)
    nw.save(nw.trace(lambda x: L.convolution2d(x, weights), x=nw.TensorInfo((1, 4, 4, 3))), "float.nw")
    for name, grey in (("cats/a.PNG", 0), ("dogs/a.bmp", 255)):
        (path := Path("data", name)).parent.mkdir()
        Image.new("RGB", (9, 7), (grey,) * 3).save(path)
    for name in (".DS_Store", "cats/._a.PNG", "dogs/Thumbs.db", "__MACOSX/cats/b.png", ".git/config"):
        (path := Path("data", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"\0")
    Path("data/dogs/again").symlink_to("..")
    found = report(*QUANTIZE, "--mean", "127.5", "--scale", "127.5", "--integer-io")
    assert found["files"] == 2
    assert found["inputs"][0]["type"]["quantization"]["scales"] == pytest.approx([2 / 255], rel=0.02)
    assert "pixels of 0 to 255" in warnings_of(*QUANTIZE)


def test_several_inputs_come_from_archives():
    info = nw.TensorInfo((1, 64))
    nw.save(nw.trace(lambda a, b: L.fully_connected(a + b, normal(4, 64, seed=5)), a=info, b=info), "float.nw")
    np.savez("data/one.npz", b=SAMPLES[0] * 10, a=SAMPLES[0])
    a, b = (each["type"]["quantization"]["scales"][0] for each in report(*QUANTIZE, "--integer-io")["inputs"])
    assert b / a == pytest.approx(10, rel=0.05)
    np.save("data/two.npy", SAMPLES[0])
    assert "two.npy: the input 'b' is missing" in fail(*QUANTIZE)


@pytest.mark.parametrize(("bits", "limit"), [("8", 0.02), ("4", 0.2)])
def test_weights_alone_need_no_data(bits, limit):
    succeed("quantize", "float.nw", "small.nw", "--weights", bits)
    assert limit / 10 < error_of("small.nw") < limit


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("bad.npy", np.full((1, 64), np.nan), "the input 'x' has NaN"),
        ("bad.npy", np.ones((1, 63), np.float32), "the input 'x' must be float32[1, 64], but has the shape [1, 63]"),
        ("bad.npy", np.ones((1, 64), np.uint8), "the input 'x' must be float32[1, 64], but has the type uint8"),
        ("bad.npy", b"", "is not a .npy file"),
        ("bad.jpg", b"<html>", "cannot be read as an image"),
        ("labels.txt", b"cat", "is not an image, a .npy or a .npz file"),
    ],
)
def test_a_bad_file_is_named_and_the_old_output_stays(name, content, cause):
    fill()
    Path("int8.nw").write_text("old")
    path = Path("data", name)
    path.write_bytes(content) if isinstance(content, bytes) else np.save(path, content)
    assert fail(*QUANTIZE).startswith(f"error: {path}: {cause}")
    assert Path("int8.nw").read_text() == "old"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("out.nw --calibration data", "data: has no samples"),
        ("out.nw --calibration absent", "absent: cannot be read"),
        ("out.nw --calibration float.nw", "float.nw: is a file"),
        ("out.nw", "give either --calibration"),
        ("out.nw --calibration data --weights 8", "give either --calibration"),
        ("out.nw --weights 3", "--weights takes 8 or 4"),
        ("out.nw --weights 8 --integer-io", "--integer-io is for --calibration"),
        ("out.nw --calibration data --min-agreement 98", "such as 0.98"),
        ("out.nw --calibration data --picture a.png", "a picture's name ends with"),
        ("absent/out.nw --calibration data", "make the folder absent"),
    ],
)
def test_mistakes_are_refused_before_any_work(arguments, cause):
    assert cause in fail("quantize", "float.nw", *arguments.split())
    assert not Path("out.nw").exists()
