"""Decodes the true pixels of an image file. Pillow does the work, and this makes up for what it drops or mistakes."""

import sys
from pathlib import Path
from typing import IO, Any

import attrs
import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from netwright.core import Array, FileError
from netwright.core.files import reading

_SAVE_AGAIN = "save it again as PNG, or give a .npy file"
_WHITE_IS_ZERO, _YCBCR = 0, 6  # values of a TIFF's PhotometricInterpretation
_SIGNED = 2  # of its SampleFormat
_SEPARATE_PLANES = 2  # of its PlanarConfiguration
_PREVIEW_OR_MASK = 0b101  # bits of its NewSubfileType
_UNSPECIFIED = 0  # of its ExtraSamples
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


@attrs.frozen
class Pixels:
    """The values of a decoded image, turned upright."""

    colour: Array
    """[height, width, 1 or 3]: grey or RGB, not multiplied by alpha."""
    alpha: Array | None = None
    """[height, width, 1], from 0 for transparent to `white` for opaque."""
    white: int | None = 255
    """None if the values are measurements, such as floats, and so have no scale."""
    lost_bits: bool = False
    """Whether the file has more than the 8 bits for each value that could be decoded."""
    other_channels: str = ""
    """What the file has in place of colour and alpha, if anything."""

    @property
    def height(self) -> int:
        """The number of rows."""
        return int(self.colour.shape[0])

    @property
    def width(self) -> int:
        """The number of columns."""
        return int(self.colour.shape[1])


def decode(path: Path, formats: list[str]) -> Pixels:
    """Decode an image file. `formats` are Pillow's names of those to try."""
    Image.init()
    with reading(path), path.open("rb") as file:
        try:
            return _pixels(file, _format_of(file, formats))
        except Exception as error:  # the decoders raise many kinds
            raise FileError(f"{path}: cannot be read as an image ({error}); {_SAVE_AGAIN}") from error


def _format_of(file: IO[bytes], formats: list[str]) -> str:
    start = file.read(16)
    for name in formats:
        if name in Image.OPEN and (accepts := Image.OPEN[name][1]) and accepts(start):
            return name
    raise ValueError("its format is unknown")


def _opened(file: IO[bytes], kind: str) -> Any:
    try:
        image = Image.open(file, formats=[kind])
    except UnidentifiedImageError:
        examples = ", such as colour in floats or a stack of channels" if kind == "TIFF" else ""
        raise ValueError(f"it is damaged, or is a kind of {kind} that Pillow cannot decode{examples}") from None
    tags = getattr(image, "tag_v2", {})
    if tags.get(Tag.PlanarConfiguration) == _SEPARATE_PLANES or tags.get(Tag.PhotometricInterpretation) == _YCBCR:
        # Pillow uses libtiff only for compressed files, and its own decoder mistakes these.
        usual, TiffImagePlugin.READ_LIBTIFF = TiffImagePlugin.READ_LIBTIFF, True
        try:
            return Image.open(file, formats=[kind])
        finally:
            TiffImagePlugin.READ_LIBTIFF = usual
    return image


def _pixels(file: IO[bytes], kind: str) -> Pixels:
    image = _opened(file, kind)
    tags = dict(getattr(image, "tag_v2", {}))
    if kind == "TIFF":
        _require_one_page(_opened(file, kind))
        if image.mode in ("LA", "PA") and tags.get(Tag.PlanarConfiguration) == _SEPARATE_PLANES:
            raise ValueError("it has alpha in a plane of its own, which Pillow loses unless the image is RGB")
    raw_mode = _raw_mode(image) if kind in ("PNG", "TIFF") else ""
    is_deep_colour = image.mode in ("RGB", "RGBA") and raw_mode.partition(";")[2].startswith("16")
    if image.mode.startswith(("I", "F")) or (image.mode == "L" and _SIGNED in tags.get(Tag.SampleFormat, ())):
        pixels = _deep_grey(image, raw_mode, tags)
    elif is_deep_colour and tags.get(Tag.PlanarConfiguration) != _SEPARATE_PLANES:
        pixels = _deep_colour(file, kind, raw_mode)
    else:
        is_deep_netpbm = kind == "PPM" and image.mode == "RGB" and image.tile[0].codec_name != "raw"
        lost_bits = ";16" in raw_mode or (is_deep_netpbm and image.tile[0].args[-1] > 255)
        pixels = attrs.evolve(_eight_bits(image, raw_mode), lost_bits=lost_bits)
    if (key := image.info.get("transparency")) is not None and pixels.white != 255:
        pixels = attrs.evolve(pixels, alpha=(pixels.colour != key).any(-1, keepdims=True) * 65535.0)
    if _UNSPECIFIED in tags.get(Tag.ExtraSamples, ()):
        return attrs.evolve(pixels, other_channels="a channel that is neither colour nor alpha")
    return attrs.evolve(pixels, other_channels="the four inks of CMYK" if image.mode == "CMYK" else "")


def _require_one_page(tiff: Any) -> None:
    """Refuse a TIFF with several pages.

    Previews, masks and the smaller levels of a pyramid belong to the first page.
    """
    width, pages = tiff.width, 1
    for index in range(1, tiff.n_frames):
        tiff.seek(index)
        pages += tiff.width >= width and not tiff.tag_v2.get(Tag.NewSubfileType, 0) & _PREVIEW_OR_MASK
    if pages > 1:
        raise ValueError(f"it has {pages} pages, and an input takes one")


def _raw_mode(image: Any) -> str:
    """Return Pillow's name for how the file stores a pixel: "RGB;16B" is three big-endian 16-bit values."""
    arguments = image.tile[0].args
    return str(arguments if isinstance(arguments, str) else arguments[0])


def _upright(image: Any, raw_mode: str | None = None) -> Image.Image:
    """Decode the image and turn it upright, with `raw_mode` in place of its own if one is given."""
    if raw_mode:
        image.tile = [
            tile._replace(args=raw_mode if isinstance(tile.args, str) else (raw_mode, *tile.args[1:]))
            for tile in image.tile
        ]
    return ImageOps.exif_transpose(image)


def _eight_bits(image: Any, raw_mode: str) -> Pixels:
    if raw_mode in ("L;2", "L;4") and "transparency" in image.info:
        levels = 2 ** int(raw_mode[-1])  # Pillow stretches the pixels to 255, but may leave the transparent value
        image.info["transparency"] = image.info["transparency"] % levels * 255 // (levels - 1)
    values = np.asarray(_upright(image).convert("LA" if image.mode in ("1", "L", "LA", "La") else "RGBA"))
    # Many programs leave a BMP's fourth byte at 0, though its header calls it alpha.
    is_opaque = values[..., -1].min() == 255 or (image.format == "BMP" and not values[..., -1].any())
    return Pixels(values[..., :-1], None if is_opaque else values[..., -1:])


def _deep_grey(image: Any, raw_mode: str, tags: dict[int, Any]) -> Pixels:
    """Decode grey of more than 8 bits, or of signed numbers."""
    # libtiff hands over the machine's byte order, which Pillow would swap again.
    native = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}.get(raw_mode)
    values = np.asarray(_upright(image, native if getattr(image, "use_load_libtiff", False) else None))[..., None]
    bits, is_signed = tags.get(Tag.BitsPerSample, (16,))[0], _SIGNED in tags.get(Tag.SampleFormat, ())
    is_inverted = tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
    if image.mode != "F" and bits <= 16 and not is_signed:
        white = 2**bits - 1
        return Pixels(white - values if is_inverted else values, white=white)
    if is_inverted:
        raise ValueError("it has floats with white as zero, and so no value for black")
    if image.mode != "F":  # Pillow takes all bytes as unsigned, and all 32-bit integers as signed
        values = values.view(f"{'i' if is_signed else 'u'}{values.itemsize}")
    return Pixels(values, white=None)


def _deep_colour(file: IO[bytes], kind: str, raw_mode: str) -> Pixels:
    """Decode 16-bit colour, in two passes.

    Pillow keeps the high byte of each 16-bit colour. Told the other byte order, it gives the low one.
    """

    def bytes_as(mode: str) -> Array:
        return np.asarray(_upright(_opened(file, kind), mode), np.uint16)

    if raw_mode == "LA;16B":
        both = bytes_as("RGBA")
        values = both[..., ::2] << 8 | both[..., 1::2]
    else:
        stored = raw_mode.replace("RGBa", "RGBA")  # Pillow would divide each byte by its alpha
        values = bytes_as(stored) << 8 | bytes_as(stored[:-1] + _OTHER_BYTE_ORDER[stored[-1]])
    if values.shape[-1] == 3:
        return Pixels(values, white=65535)
    colour, alpha = values[..., :-1], values[..., -1:]
    if raw_mode.startswith("RGBa"):
        colour = np.minimum(colour * 65535.0 / np.maximum(alpha, 1), 65535)
    return Pixels(colour, alpha, white=65535)
