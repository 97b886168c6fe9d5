"""Builds rotary position embeddings from other layers."""

from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from netwright.core import Array, DataType, Operand, OutputSlot, require
from netwright.core.types.tensor import as_const_tensor
from netwright.layers.builders import builder
from netwright.layers.checks import require_broadcasts_to, require_float
from netwright.layers.math.binary import add, multiply
from netwright.layers.math.unary import cos, sin
from netwright.layers.tensor import shorthands
from netwright.layers.tensor.concat import concat
from netwright.layers.tensor.gather import gather
from netwright.layers.tensor.reshape import expand_dims

__all__ = ["rotary_embedding"]


@builder
def rotary_embedding(
    input: OutputSlot,
    positions: Operand | None = None,
    *,
    base: float = 10000.0,
    size: int | None = None,
    frequencies: ArrayLike | None = None,
    interleaved: bool = False,
    name: str | None = None,
) -> OutputSlot:
    """Turn pairs of features by angles that grow with the position, as transformers do with queries and keys.

    Pair `i` is turned by `position * base ** (-2 * i / size)`. It adds several layers, of which the last has `name`.

    Args:
        input: [batch, heads, sequence, features], or any shape that ends in those two axes.
        positions: Numbers [sequence], or [batch, sequence] where the items differ. By default 0, 1, 2 and so on.
        base: What models' configurations call `rope_theta`.
        size: How many of the first features are turned. By default, all.
        frequencies: The angle of each pair at position 1, in place of `base` and `size`, for models that scale them.
        interleaved: Pair neighbouring features, as GPT-J does. By default `i` is paired with `i + size / 2`, as in
            Hugging Face's Llama.

    Example:
        >>> network = nw.trace(lambda x: L.rotary_embedding(x, [np.pi / 2]), x=nw.TensorInfo((1, 2)))
        >>> nw.compile(network, ["CpuRef"]).run({"x": [[3, 4]]})["output"].round().tolist()
        [[-4.0, 3.0]]
    """
    require(isinstance(input, OutputSlot), f"the input must be an output slot, not {input!r:.80}")
    require_float("input", input.info)
    is_sequence = input.ndim >= 2 and isinstance(input.shape[-1], int)
    require(is_sequence, f"'input' is {input.info}, but must end in [sequence, a fixed size]")
    features = input.shape[-1]
    require(isinstance(interleaved, bool | np.bool_), f"`interleaved` is True or False, not {interleaved!r:.80}")
    speeds = _frequencies(features if size is None else size, base) if frequencies is None else _given(frequencies)
    pairs = speeds.size
    require(2 * pairs <= features, f"{features} features cannot make {pairs} pairs")
    places = _places(input, positions)
    # A pair (a, b) becomes (a cos - b sin, b cos + a sin), and the sine's sign comes from that of a's angle.
    angles = places * (np.stack([-speeds, speeds], 1 if interleaved else 0).ravel())
    turned = input[..., : 2 * pairs] if 2 * pairs < features else input
    if interleaved:
        partners = gather(turned, np.arange(2 * pairs) ^ 1, -1)
    else:
        partners = concat([turned[..., pairs:], turned[..., :pairs]], -1)
    cosines, sines = (shorthands.typed_like(each(angles), input) for each in (cos, sin))
    if turned is input:
        return add(multiply(turned, cosines), multiply(partners, sines), name=name)
    return concat([turned * cosines + partners * sines, input[..., 2 * pairs :]], -1, name=name)


def _frequencies(size: int, base: float) -> Array:
    require(isinstance(size, Integral) and size > 0 and size % 2 == 0, f"{size!r:.80} features cannot be paired")
    require(isinstance(base, Real) and base > 0, f"`base` must be a positive number, not {base!r:.80}")
    return np.power(float(base), -np.arange(0, size, 2) / size)


def _given(frequencies: ArrayLike) -> Array:
    speeds = as_const_tensor(frequencies).array
    require(speeds.ndim == 1 and speeds.size, "`frequencies` is a vector, with a number for each pair")
    return speeds.astype(np.float64)


def _places(input: OutputSlot, positions: Operand | None) -> OutputSlot:
    """The positions as floats of 32 bits or more, shaped to broadcast against the input."""
    given = shorthands.positions(input, -2) if positions is None else positions
    places = given if isinstance(given, OutputSlot) else input.network.add_constant(given)
    fits = 1 <= places.ndim <= min(2, input.ndim - 1)
    require(fits, f"'positions' is {places.info}, but must be [sequence] or [batch, sequence]")
    places = expand_dims(places, 1 if places.ndim == 1 else [*range(1, input.ndim - 2), -1])
    require_broadcasts_to("positions", places.info, input.shape)
    return places.astype(np.float64 if input.info.data_type is DataType.FLOAT64 else np.float32)
