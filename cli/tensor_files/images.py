"""Turns an image file into an input: upright, resized, and in the input's layout and type."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from netwright.cli.tensor_files.image_axes import likeliest_orders
from netwright.cli.tensor_files.values import Preparation, quantized, whole_range
from netwright.core import Array, DataType, Dim, FileError, TensorInfo, dims, require
from netwright.core.extras import how_to_install
from netwright.layers import DataLayout

if TYPE_CHECKING:
    from netwright.cli.tensor_files.image_decoding import Pixels

# Pillow's other formats include some that start a program, as EPS does.
_FORMATS = {
    "PNG": (".png",),
    "JPEG": (".jpg", ".jpeg", ".jfif"),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
}
_LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601's weights, which Pillow uses for bytes


def is_image(path: Path) -> bool:
    """Whether the suffix is that of an image format that is read."""
    return any(path.suffix.lower() in suffixes for suffixes in _FORMATS.values())


def read_image(path: Path, name: str, info: TensorInfo, layout: DataLayout | None, preparation: Preparation) -> Array:
    """Read an image for the input `name` of type `info`.

    `layout` settles a shape that suits both. A batch repeats the image.
    """
    image, subject = _decoded(path), f"{path}: the input {name!r} is {info}"
    is_row = info.rank == 1 or (info.rank == 2 and isinstance(info.shape[1], int) and _size(info.shape[0], 1) == 1)
    if is_row:
        order, sizes = "NHWC", _row_sizes(image, info, subject)
    else:
        order = _only_order(info, layout, subject)
        sizes = _sizes(image, dict(zip(order, info.shape, strict=True)))
    require(all(sizes.values()), f"{subject}, which has no room for a pixel")
    takes_16_bits = info.data_type is DataType.UINT16 and not info.quantization
    require(
        not (takes_16_bits and image.lost_bits),
        f"{subject}, but only 8 of this file's 16 bits can be decoded; save it as a 16-bit PNG, or give a .npy file",
    )
    require(
        not (image.other_channels and sizes["C"] in (2, 4)),
        f"{subject}, whose last channel is taken to be alpha, but the file has {image.other_channels}; "
        "give a .npy file",
    )
    pixels = _resized(_channels(image, sizes["C"]), sizes["H"], sizes["W"])
    if image.white and not takes_16_bits:
        pixels /= image.white / 255
    for flag, values in (("--mean", preparation.mean), ("--scale", preparation.scale)):
        require(
            len(values) in (0, 1, sizes["C"]),
            f"{path}: {flag} has {len(values)} values, but the input {name!r} has {sizes['C']} channel(s); "
            "give one value, or one for each",
        )
    real = (pixels - (preparation.mean or 0)) / (preparation.scale or 1)
    batch = np.broadcast_to(real, (sizes["N"], *real.shape))
    arranged = batch.transpose(["NHWC".index(axis) for axis in dict.fromkeys(order + "NC")])
    shape = (1, -1)[-info.rank :] if is_row else tuple(sizes[axis] for axis in order)
    return _stored(np.ascontiguousarray(arranged).reshape(shape), path, name, info, preparation)


def _decoded(path: Path) -> "Pixels":
    if find_spec("PIL") is None:
        raise FileError(f"{path}: reading images needs Pillow; {how_to_install('images')}")
    from netwright.cli.tensor_files.image_decoding import decode

    return decode(path, list(_FORMATS))


def _only_order(info: TensorInfo, layout: DataLayout | None, subject: str) -> str:
    orders = likeliest_orders(info.shape, layout)
    require(orders, f"{subject}, but an image needs rows, columns and 1 to 4 channels; give a .npy file")
    remedy = "give a .npy file" if info.is_static else "give its sizes with --dim or --shape"
    require(len(orders) == 1, f"{subject}, which could be {' or '.join(orders)}; {remedy}")
    return orders[0]


def _size(dim: Dim, otherwise: int) -> int:
    return dim if isinstance(dim, int) else otherwise


def _sizes(image: "Pixels", axes: dict[str, Dim]) -> dict[str, int]:
    own = {"N": 1, "H": image.height, "W": image.width, "C": image.colour.shape[-1]}
    if dims.same_shape((axes["H"],), (axes["W"],)):
        own["H"] = own["W"] = min(image.height, image.width)
    return {axis: _size(axes.get(axis, 1), size) for axis, size in own.items()}


def _row_sizes(image: "Pixels", info: TensorInfo, subject: str) -> dict[str, int]:
    """Return the sizes with which an image fills a row of features.

    A row does not say what to resize to, so the image has to fill it as it is.
    """
    area = image.width * image.height
    channels, rest = divmod(_size(info.shape[-1], area), area)
    require(
        channels in (1, 3) and not rest,
        f"{subject}, which has no rows and columns, and {image.width}x{image.height} pixels do not fill it; "
        "resize the image",
    )
    return {"N": 1, "H": image.height, "W": image.width, "C": channels}


def _channels(image: "Pixels", count: int) -> Array:
    """Convert to grey, grey and alpha, RGB or RGBA, by `count`, on the image's own scale. Bytes stay bytes."""
    from PIL import Image

    colour, white = image.colour, image.white or 255
    has_bytes, takes_alpha = image.white == 255, count in (2, 4)
    if image.alpha is not None and not takes_alpha:
        laid_on_white = white - (white - colour) * (image.alpha / white)
        colour = np.rint(laid_on_white).astype(np.uint8) if has_bytes else laid_on_white
    if count <= 2 and colour.shape[-1] == 3:
        colour = (np.asarray(Image.fromarray(colour).convert("L")) if has_bytes else colour @ _LUMA)[..., None]
    colour = np.broadcast_to(colour, (image.height, image.width, count - takes_alpha))
    if not takes_alpha:
        return colour
    opaque = np.full((image.height, image.width, 1), white, np.min_scalar_type(white))
    return np.concatenate([colour, opaque if image.alpha is None else image.alpha], -1)


def _resized(pixels: Array, height: int, width: int) -> Array:
    """Resize each channel by itself, or else alpha would weigh the colours."""
    from PIL import Image

    if pixels.shape[:2] == (height, width):
        return pixels.astype(np.float64)
    planes = np.moveaxis(pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32), -1, 0)
    resized = [Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR) for plane in planes]
    return np.stack([np.asarray(plane) for plane in resized], -1, dtype=np.float64)


def _stored(real: Array, path: Path, name: str, info: TensorInfo, preparation: Preparation) -> Array:
    kind = info.data_type
    if kind.is_float:
        return real.astype(kind.numpy)
    low, high = whole_range(kind)
    if info.quantization:
        if preparation.normalizes or preparation.quantize or kind.numpy.itemsize > 1:
            return quantized(real, info, path)
        real = real + low  # 8-bit models are quantized so that pixels span their type
    whole = np.rint(real)
    require(
        low <= whole.min() and whole.max() <= high,
        f"{path}: its values run from {whole.min():g} to {whole.max():g}, but the input {name!r} is {kind}, "
        f"which holds {low} to {high}; set --mean and --scale",
    )
    return whole.astype(kind.numpy)
