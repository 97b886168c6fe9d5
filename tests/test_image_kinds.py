"""Each kind of image gives its true pixels, or is refused by cause."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import netwright as nw
from netwright.cli.tensor_files.images import read_image
from netwright.cli.tensor_files.values import Preparation
from support.image_files import save_png, save_tiff

DEEP = np.random.default_rng(0).integers(0, 65536, (6, 8, 4), np.uint16)
BYTES = (DEEP >> 8).astype(np.uint8)
PHOTOMETRIC, ORIENTATION, EXTRA_SAMPLES = 262, 274, 338
storages = pytest.mark.parametrize(("order", "deflate", "planar"), list(itertools.product("<>", *[(False, True)] * 2)))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(file, channels, data_type="float32", size=("h", "w")):
    return read_image(Path(file), "x", nw.TensorInfo((*size, channels), data_type), None, Preparation())


def on_white(values, white):
    colour, alpha = values[..., :-1] / white, values[..., -1:] / white
    return 255 * (colour * alpha + 1 - alpha)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bit_png(channels):
    values = DEEP[..., :channels]
    np.testing.assert_array_equal(read(save_png(values), channels, "uint16"), values)
    np.testing.assert_allclose(read("x.png", channels), values / 257, rtol=1e-6)
    if channels in (2, 4):
        np.testing.assert_allclose(read("x.png", channels - 1), on_white(values, 65535), rtol=1e-6)


def test_16_bit_colour_turns_grey_gains_alpha_and_is_resized():
    file = save_png(np.broadcast_to(np.array([40000, 20000, 1000]), (6, 8, 3)))
    assert read(file, 2, "uint16", (5, 7)).tolist() == [[[23814, 65535]] * 7] * 5  # 0.299 R + 0.587 G + 0.114 B


@pytest.mark.parametrize(("bits", "channels"), [(1, 1), (2, 1), (4, 1), (8, 1), (16, 1), (8, 3), (16, 3)])
@pytest.mark.parametrize("pixel", [0, 1])
def test_a_png_with_one_transparent_colour(bits, channels, pixel):
    values = DEEP[..., :channels] >> (16 - bits)
    values[0, 1] = values[0, 0] ^ 1  # nearly the same is not transparent
    is_clear = (values == values[0, pixel]).all(-1, keepdims=True)
    file, scaled = save_png(values, bits, values[0, pixel]), values * (255 / (2**bits - 1))
    np.testing.assert_allclose(read(file, channels), np.where(is_clear, 255, scaled), rtol=1e-6)
    np.testing.assert_allclose(read(file, channels + 1), np.dstack([scaled, ~is_clear * 255]), rtol=1e-6)


@pytest.mark.parametrize("name", ["x.png", "x.gif", "x.webp", "x.tif", "x.avif"])
def test_a_black_stroke_on_nothing(name):
    ink = np.zeros((6, 8, 4), np.uint8)
    ink[1:5, 3:5, 3] = 255
    Image.fromarray(ink).save(name, **({} if name == "x.tif" else {"lossless": True, "quality": 100}))
    np.testing.assert_array_equal(read(name, 1), 255 - ink[..., 3:])


def test_hidden_colours_do_not_bleed_when_resizing():
    Image.fromarray(np.uint8([[[255, 255], [0, 0]] * 4] * 6)).save("x.png")
    assert (read("x.png", 1, size=(5, 5)) == 255).all()


@storages
def test_tiffs_in_each_storage(order, deflate, planar):
    def saved(values, **tags):
        numbers = {"photometric": PHOTOMETRIC, "extra": EXTRA_SAMPLES}
        return save_tiff(values, order, deflate, planar, {numbers[name]: value for name, value in tags.items()})

    for channels in (1, 3):
        np.testing.assert_array_equal(read(saved(BYTES[..., :channels]), channels), BYTES[..., :channels])
    for channels in (4,) if planar else (2, 4):
        np.testing.assert_array_equal(read(saved(BYTES[..., :channels], extra=2), channels), BYTES[..., :channels])
    if planar:
        with pytest.raises(nw.FileError, match="alpha in a plane of its own"):
            read(saved(BYTES[..., :2], extra=2), 2)
    np.testing.assert_array_equal(read(saved(DEEP[..., :1]), 1, "uint16"), DEEP[..., :1])
    np.testing.assert_array_equal(read(saved(BYTES[..., :1], photometric=0), 1), 255 - BYTES[..., :1])
    for data_type in ("int8", "int16", "int32", "float32", *["uint32"] * (order == "<")):
        values = (DEEP[..., :1] * np.int64(65537) - 2**20).astype(data_type)
        np.testing.assert_array_equal(read(saved(values), 1, "float64"), values, err_msg=data_type)
    for values, tags in ((DEEP[..., :3], {}), (DEEP, {"extra": 2})):
        file, channels = saved(values, **tags), values.shape[-1]
        np.testing.assert_allclose(read(file, channels), values / 257, atol=1 if planar else 1e-4)
        if planar:
            with pytest.raises(nw.NetwrightError, match="only 8 of this file's 16 bits"):
                read(file, channels, "uint16")
    for values, white in ((BYTES, 255), (DEEP, 65535)):
        multiplied = np.dstack([values[..., :3] * (values[..., 3:] / white), values[..., 3]]).astype(values.dtype)
        np.testing.assert_allclose(read(saved(multiplied, extra=1), 3), on_white(values, white), atol=2.5)


@pytest.mark.parametrize("deflate", [False, True])
def test_16_bit_white_is_zero(deflate):
    file = save_tiff(DEEP[..., :1], deflate=deflate, tags={PHOTOMETRIC: 0})
    np.testing.assert_array_equal(read(file, 1, "uint16"), 65535 - DEEP[..., :1])


def test_12_bits_span_the_range():
    file = save_tiff(np.uint8([[[0xFF], [0xF5], [0x55]]]), tags={256: 2, 258: 12})
    assert read(file, 1).ravel().tolist() == [255, 85]


def test_other_colour_spaces_become_rgb():
    cyan_and_black = save_tiff(np.uint8([[[255, 0, 0, 0], [0, 0, 0, 255]]]), tags={PHOTOMETRIC: 5})
    assert read(cyan_and_black, 3).tolist() == [[[0, 255, 255], [0, 0, 0]]]
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save("x.jpg")
    np.testing.assert_allclose(read("x.jpg", 3)[0, 0], [0, 255, 255], atol=2)
    red_and_grey = save_tiff(np.uint8([[[76, 85, 255], [90, 128, 128]]]), tags={PHOTOMETRIC: 6, 530: [1, 1]})
    np.testing.assert_allclose(read(red_and_grey, 3), [[[255, 0, 0], [90, 90, 90]]], atol=2)
    white_and_black = save_tiff(np.uint8([[[255, 0, 0], [0, 0, 0]]]), tags={PHOTOMETRIC: 8})
    np.testing.assert_allclose(read(white_and_black, 3), [[[255] * 3, [0] * 3]], atol=2)


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize("values", [BYTES[..., :1], DEEP[..., :1], DEEP[..., :3]])
def test_a_tiff_is_turned_upright_once(values, deflate):
    file = save_tiff(values, deflate=deflate, tags={ORIENTATION: 6})
    np.testing.assert_array_equal(read(file, values.shape[-1], values.dtype), np.rot90(values, -1))


@pytest.mark.parametrize("name", ["x.gif", "x.png", "x.webp"])
def test_an_animation_gives_its_first_frame(name):
    first, second = (Image.fromarray(BYTES[..., index]) for index in (0, 1))
    first.save(name, save_all=True, append_images=[second], lossless=True)
    np.testing.assert_array_equal(read(name, 1), BYTES[..., :1])


def test_a_tiff_may_have_a_preview_but_no_second_page():
    page = Image.fromarray(BYTES[..., 0])
    page.save("x.tif", save_all=True, append_images=[page.reduce(2)])
    np.testing.assert_array_equal(read("x.tif", 1), BYTES[..., :1])
    page.save("x.tif", save_all=True, append_images=[page, page])
    with pytest.raises(nw.FileError, match="it has 3 pages"):
        read("x.tif", 1)


def test_16_bit_netpbm_colour_is_rounded_and_so_does_not_suit_uint16():
    Path("x.ppm").write_bytes(b"P6 8 6 65535\n" + DEEP[..., :3].astype(">u2").tobytes())
    np.testing.assert_allclose(read("x.ppm", 3), DEEP[..., :3] / 257, atol=0.5)
    with pytest.raises(nw.NetwrightError, match="only 8 of this file's 16 bits"):
        read("x.ppm", 3, "uint16")


@pytest.mark.parametrize(
    ("values", "tags", "cause"),
    [
        (BYTES, {PHOTOMETRIC: 5}, "the four inks of CMYK"),
        (BYTES, {EXTRA_SAMPLES: 0}, "neither colour nor alpha"),
        (np.float32(BYTES[..., :3]), {}, "colour in floats"),
        (np.float32(BYTES[..., :1]), {PHOTOMETRIC: 0}, "white as zero"),
    ],
)
def test_refusals(values, tags, cause):
    with pytest.raises(nw.NetwrightError, match=f"x.tif: .*{cause}"):
        read(save_tiff(values, tags=tags), 4)
