"""Measures how far a quantized network's outputs are from the float one's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from netwright.backends.reference.quantized import quantize
from netwright.core import Array, ConstTensor, Rounding
from netwright.strategies.execution.model import CompiledModel

Outputs = Sequence[Sequence[Array]]
"""For each sample, the real values of each output."""
_RIVALS = 4
_MOST_ROWS = 2048


def outputs_of(model: CompiledModel, samples: Iterable[Mapping[str, Any]]) -> list[list[Array]]:
    """Run a model from its initial state on real inputs, which are quantized if it takes them so."""
    return list(each_outputs(model, samples))


def each_outputs(model: CompiledModel, samples: Iterable[Mapping[str, Any]]) -> Iterator[list[Array]]:
    """Like `outputs_of`, a sample at a time."""
    model.reset_state()
    for sample in samples:
        inputs = dict(sample)
        for name, info in model.input_infos.items():
            if info.quantization and inputs[name].dtype.kind == "f":
                inputs[name] = quantize(inputs[name], info, Rounding.HALF_EVEN)
        results = model.run(inputs).items()
        yield [ConstTensor(array, model.output_infos[name].quantization).dequantized() for name, array in results]


def relative_error(exact: Outputs, rounded: Outputs) -> float:
    """The RMS error of the worst output over all samples, relative to its own RMS. Another shape is all wrong."""
    worst = 0.0
    for wanted, found in zip(zip(*exact, strict=True), zip(*rounded, strict=True), strict=True):
        signal = noise = 0.0
        for a, b in zip(wanted, found, strict=True):
            finite = np.isfinite(a)
            values = a[finite].astype(np.float64)
            signal += np.square(values).sum()
            noise += np.square(values - (b[finite] if a.shape == b.shape else 0)).sum()
        worst = max(worst, float(np.sqrt(noise / signal)) if signal else float(noise > 0))
    return worst


def class_rows(outputs: Sequence[Array]) -> Array | None:
    """One sample's scores as rows, with a column for each class. None if the first output cannot be scores.

    The classes lie along the last axis that has several entries.
    """
    scores = np.squeeze(outputs[0]) if outputs else np.zeros(())
    return scores.reshape(-1, scores.shape[-1]) if scores.ndim and scores.size and scores.dtype.kind == "f" else None


def row_count(outputs: Outputs) -> int:
    """How many rows of scores there are in all, and at least 1."""
    return sum(len(rows) for rows in map(class_rows, outputs) if rows is not None) or 1


def agreement(exact: Iterable[Sequence[Array]], rounded: Iterable[Sequence[Array]]) -> float | None:
    """The share of rows whose top class stays, or None if there are no classes."""
    same = count = 0
    for wanted, found in zip(map(class_rows, exact), map(class_rows, rounded), strict=True):
        if wanted is not None:
            count += len(wanted)
            if found is not None and found.shape == wanted.shape:
                same += int(np.sum(wanted.argmax(1) == found.argmax(1)))
    return same / count if count else None


def margins(outputs: Iterable[Sequence[Array]], ranked_by: Iterable[Sequence[Array]] | None = None) -> Array:
    """For some rows, the lead of the top class over each of the next few. `ranked_by` says which classes those are."""
    leads = []
    pairs = ((each, each) for each in outputs) if ranked_by is None else zip(outputs, ranked_by, strict=True)
    for scores, ranking in (map(class_rows, pair) for pair in pairs):
        if scores is not None and ranking is not None and scores.shape == ranking.shape:
            some = slice(None, None, -(-len(scores) // 16))
            order = np.argsort(-ranking[some], 1)[:, np.minimum(np.arange(1 + _RIVALS), scores.shape[1] - 1)]
            top = np.take_along_axis(scores[some], order, 1)
            leads.append(top[:, :1] - top[:, 1:])
    rows = np.concatenate(leads) if leads else np.zeros((0, _RIVALS))
    return rows[:: max(-(-len(rows) // _MOST_ROWS), 1)]


def expected_agreement(all_margins: Array, exact: Outputs, rounded: Outputs) -> float:
    """Estimate the agreement on new data more finely than counting can on a few samples.

    Each change that quantizing made to a held-out row's margins is tried on the float margins of all the samples.
    One standard error is taken off, since a search picks the network whose estimate was lucky.
    """
    before, after = margins(exact), margins(rounded, exact)
    if not len(before) or after.shape != before.shape:
        return 0.0
    shares = np.array([(all_margins >= loss).all(1).mean() for loss in before - after])
    return float(shares.mean() - shares.std() / np.sqrt(len(shares)))
