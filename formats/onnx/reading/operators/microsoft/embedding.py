"""Converts EmbedLayerNormalization, the first step of BERT, and its quantized form."""

from collections.abc import Callable

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot, require
from netwright.formats.onnx.reading.affine import Affine
from netwright.formats.onnx.reading.node import Node, converts
from netwright.formats.onnx.reading.operators.microsoft.signatures import DOMAIN, refuse_others
from netwright.layers.checks import require_rank
from netwright.layers.tensor.shorthands import positions

_WORDS, _POSITIONS, _SEGMENTS, _GAMMA, _BETA, _MASK = range(2, 8)


@converts("EmbedLayerNormalization", domain=DOMAIN)
def embed_layer_normalization(node: Node) -> list[OutputSlot]:
    refuse_others(node, 9, ("epsilon", "mask_index_type"))
    return _embedded(node, node.optional(8), lambda values, _: values)


@converts("QEmbedLayerNormalization", domain=DOMAIN)
def quantized_embed_layer_normalization(node: Node) -> list[OutputSlot]:
    refuse_others(node, 18, ("epsilon",))

    def dequantized(values: OutputSlot, index: int) -> OutputSlot:
        return Affine(node.input(index + 6), node.input(index + 11)).dequantized(values, DataType.FLOAT32)

    return _embedded(node, None, dequantized)


def _embedded(node: Node, places: OutputSlot | None, real: Callable[[OutputSlot, int], OutputSlot]) -> list[OutputSlot]:
    """Return the result, each item's length and the sum. `real` gives the floats for values from the input `index`."""
    words, segments = node.input(0), node.optional(1)
    require_rank("input_ids", words.info, 2, "[batch, sequence]")
    require(
        (segments is None) == (node.optional(_SEGMENTS) is None), "it needs both segments and their table, or neither"
    )

    def looked_up(table: int, rows: OutputSlot) -> OutputSlot:
        return real(L.gather(node.input(table), rows), table)

    total = looked_up(_WORDS, words) + looked_up(_POSITIONS, positions(words, 1) if places is None else places)
    if segments is not None:
        total += looked_up(_SEGMENTS, segments)
    gamma, beta = (real(node.input(index), index) for index in (_GAMMA, _BETA))
    output = L.layer_normalization(total, gamma, beta, epsilon=node.real("epsilon", 1e-12))
    if not (node.uses_output(1) or node.uses_output(2)):
        return [output]
    if (mask := node.optional(_MASK)) is None:
        return [output, L.fill(L.shape_of(words)[:1], np.int32(0)), total]
    return [output, L.reduce_sum(L.cast(L.equal(mask, 1), DataType.INT32), 1), total]
