"""An image as an input: upright, resized, and in the input's layout and type."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from netwright.core import Array, DataType, Dim, FileError, TensorInfo, dims, require
from netwright.core.extras import how_to_install
from netwright.core.files import reading
from netwright.formats.tensor_files.image_axes import likeliest_orders
from netwright.formats.tensor_files.values import Preparation, quantized, whole_range
from netwright.layers import DataLayout

if TYPE_CHECKING:
    from PIL.Image import Image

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
_BANDS = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_16_TO_8_BITS = 257


def is_image(path: Path) -> bool:
    return any(path.suffix.lower() in suffixes for suffixes in _FORMATS.values())


def read_image(path: Path, name: str, info: TensorInfo, layout: DataLayout | None, preparation: Preparation) -> Array:
    """`layout` settles a shape that suits both. A batch repeats the image."""
    image, is_16_bit = _opened(path)
    is_row = info.rank == 1 or (info.rank == 2 and isinstance(info.shape[1], int) and _size(info.shape[0], 1) == 1)
    if is_row:
        order, sizes = "NHWC", _row_sizes(image, info, f"{path}: the input {name!r} is {info}")
    else:
        order = _only_order(info, layout, f"{path}: the input {name!r} is {info}")
        sizes = _sizes(image, dict(zip(order, info.shape, strict=True)))
    require(all(sizes.values()), f"{path}: the input {name!r} is {info}, which has no room for a pixel")
    pixels = _pixels(image, sizes["H"], sizes["W"], sizes["C"])
    if is_16_bit and (info.data_type is not DataType.UINT16 or info.quantization):
        pixels[..., : 3 if sizes["C"] > 2 else 1] /= _16_TO_8_BITS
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


def _opened(path: Path) -> tuple["Image", bool]:
    """The upright image, and whether its values have 16 bits."""
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError as error:
        raise FileError(f"{path}: reading images needs Pillow; {how_to_install('images')}") from error
    Image.init()
    with reading(path), path.open("rb") as file:
        try:
            image = Image.open(file, formats=[each for each in _FORMATS if each in Image.OPEN])
            image.load()
            is_16_bit = image.mode.startswith("I;16") or (image.mode == "I" and image.format != "TIFF")
            upright = ImageOps.exif_transpose(image)
            if image.mode.startswith(("I", "F")):
                return Image.fromarray(np.asarray(upright, np.float32)), is_16_bit
            return upright.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA"), False
        except Exception as error:  # the decoders raise many kinds
            cause = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
            raise FileError(f"{path}: cannot be read as an image ({cause}); save it again as PNG or JPEG") from error


def _only_order(info: TensorInfo, layout: DataLayout | None, subject: str) -> str:
    orders = likeliest_orders(info.shape, layout)
    require(orders, f"{subject}, but an image needs rows, columns and 1 to 4 channels; give a .npy file")
    remedy = "give a .npy file" if info.is_static else "give its sizes with --dim or --shape"
    require(len(orders) == 1, f"{subject}, which could be {' or '.join(orders)}; {remedy}")
    return orders[0]


def _size(dim: Dim, otherwise: int) -> int:
    return dim if isinstance(dim, int) else otherwise


def _sizes(image: "Image", axes: dict[str, Dim]) -> dict[str, int]:
    own = {"N": 1, "H": image.height, "W": image.width, "C": 3 if image.mode == "RGBA" else 1}
    if dims.same_shape((axes["H"],), (axes["W"],)):
        own["H"] = own["W"] = min(image.size)
    return {axis: _size(axes.get(axis, 1), size) for axis, size in own.items()}


def _row_sizes(image: "Image", info: TensorInfo, subject: str) -> dict[str, int]:
    """A row of features does not say what to resize to, so the image has to fill it as it is."""
    area = image.width * image.height
    channels, rest = divmod(_size(info.shape[-1], area), area)
    require(
        channels in (1, 3) and not rest,
        f"{subject}, which has no rows and columns, and {image.width}x{image.height} pixels do not fill it; "
        "resize the image",
    )
    return {"N": 1, "H": image.height, "W": image.width, "C": channels}


def _pixels(image: "Image", height: int, width: int, channels: int) -> Array:
    """[height, width, channels]. Bands are resized one by one, or else alpha would weigh the colours."""
    from PIL.Image import Resampling

    if image.mode == "F":
        grey = np.asarray(image.resize((width, height), Resampling.BILINEAR))
        planes = [np.full_like(grey, 255) if band == "A" else grey for band in _BANDS[channels]]
    else:
        bands = image.convert(_BANDS[channels]).split()
        planes = [np.asarray(band.resize((width, height), Resampling.BILINEAR)) for band in bands]
    return np.stack(planes, -1, dtype=np.float64)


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
