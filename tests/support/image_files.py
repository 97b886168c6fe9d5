"""PNG and TIFF files of the kinds that Pillow cannot write, made from the formats' specifications."""

import struct
import zlib
from pathlib import Path

import numpy as np


def save_png(values, bits=16, transparent=None):
    """`values` is [height, width, 1 to 4]. `transparent` is the one colour that the file marks so."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, channels = values.shape
    digits = values.reshape(height, -1, 1) >> np.arange(bits)[::-1] & 1
    rows = np.packbits(digits.reshape(height, -1), axis=1)
    header = struct.pack(">IIBBBBB", width, height, bits, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    key = b"" if transparent is None else chunk(b"tRNS", np.array(transparent, ">u2").tobytes())
    data = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
    Path("x.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + key + data + chunk(b"IEND", b""))
    return "x.png"


def save_tiff(values, order="<", deflate=False, planar=False, tags=()):
    """`values` is [height, width, samples]. `tags` adds to the usual ones, by number."""
    height, width, samples = values.shape
    stored = values.astype(values.dtype.newbyteorder(order))
    strips = [plane.tobytes() for plane in (np.moveaxis(stored, -1, 0) if planar else [stored])]
    strips = [zlib.compress(strip) if deflate else strip for strip in strips]
    sizes = [len(strip) for strip in strips]
    fields = {
        256: width,
        257: height,
        258: [values.itemsize * 8] * samples,
        259: 8 if deflate else 1,
        262: 2 if samples > 2 else 1,
        273: 8 + np.cumsum([0, *sizes[:-1]]),
        277: samples,
        278: height,
        279: sizes,
        284: 2 if planar else 1,
        339: [" uif".index(values.dtype.kind)] * samples,
    } | dict(tags)
    body, entries = b"".join(strips) + bytes(sum(sizes) % 2), b""
    for tag, value in sorted(fields.items()):
        shorts = np.array(value, f"{order}u2").tobytes()
        place = shorts.ljust(4, b"\0") if len(shorts) <= 4 else struct.pack(f"{order}I", 8 + len(body))
        entries += struct.pack(f"{order}HHI", tag, 3, len(shorts) // 2) + place
        body += shorts
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    Path("x.tif").write_bytes(header + body + struct.pack(f"{order}H", len(fields)) + entries + bytes(4))
    return "x.tif"
