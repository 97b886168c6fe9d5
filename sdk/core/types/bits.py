"""Packs integers of 2, 4 or 8 bits into bytes, lowest bits first, and unpacks them. Both work along the last axis."""

import numpy as np
from numpy.typing import NDArray


def pack_bits(values: NDArray[np.integer], bits: int) -> NDArray[np.uint8]:
    """Pack the low `bits` of each integer. Zeros fill a row's last byte."""
    fields, each = values.astype(np.uint8), 8 // bits
    data = np.zeros((*values.shape[:-1], -(-values.shape[-1] // each)), np.uint8)
    for place in range(each):
        part = fields[..., place::each]
        data[..., : part.shape[-1]] |= (part & (2**bits - 1)) << (place * bits)
    return data


def unpack_bits(data: NDArray[np.uint8], bits: int, count: int, is_signed: bool = False) -> NDArray[np.integer]:
    """Unpack the first `count` integers of each row, as int8 or uint8."""
    each = 8 // bits
    tops = np.empty((*data.shape[:-1], count), np.uint8)
    # Each value moves to the top of a byte, so that the shift back extends its sign.
    for place in range(each):
        part = tops[..., place::each]
        np.multiply(data[..., : part.shape[-1]], 1 << (8 - bits * (place + 1)), out=part)
    values: NDArray[np.integer] = tops.view(np.int8) if is_signed else tops
    values >>= 8 - bits
    return values
