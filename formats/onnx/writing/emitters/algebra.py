"""Sums of products, and determinants."""

import string

from netwright import layers as L
from netwright.core import Dim
from netwright.formats.converting import Refusal
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits


def _sized(term: list[str], value: Value) -> list[tuple[str, Dim]]:
    return list(zip(term, value.info.shape, strict=True))


@emits(L.EinsumDescriptor)
def einsum(graph: Graph, descriptor: L.EinsumDescriptor, *inputs: Value) -> Value:
    """Every axis gets a letter, since ONNX wants each `...` to stand for equally many."""
    terms, output = descriptor.labels([each.info.rank for each in inputs])
    # ONNX does not broadcast, so an axis of size 1 that meets a longer one is left out.
    long = {label for term, x in zip(terms, inputs, strict=True) for label, size in _sized(term, x) if size != 1}
    operands = []
    for term, each in zip(terms, inputs, strict=True):
        units = [axis for axis, (label, size) in enumerate(_sized(term, each)) if size == 1 and label in long]
        operands.append(graph.squeeze(each, units))
        term[:] = [label for axis, label in enumerate(term) if axis not in units]
    labels = dict.fromkeys(label for term in terms for label in term)
    spare = (letter for letter in string.ascii_letters if letter not in labels)
    letters = {label: label if label.isalpha() else next(spare, "") for label in labels}
    if not all(letters.values()):
        raise Refusal("it has more axes than there are letters; merge some")
    *left, right = ("".join(letters[label] for label in term) for term in (*terms, output))
    return graph.op("Einsum", *operands, equation=f"{','.join(left)}->{right}")


@emits(L.DeterminantDescriptor)
def determinant(graph: Graph, descriptor: L.DeterminantDescriptor, input: Value) -> Value:
    return graph.op("Det", input)
