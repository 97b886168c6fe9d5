"""Runs the float network on the samples, and sums up what each tensor holds. Memory does not grow with their number."""

from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np

from netwright.core import Array, DataType, INetwork, InvalidArgumentError, Layer, OutputSlot, Trait
from netwright.strategies.execution.executor import Executor
from netwright.strategies.quantization.calibration import Progress, Samples
from netwright.strategies.quantization.rounding import InputMoments, has_constant_weights

_KEPT_VALUES = 2**17
_MOST_SAMPLES_KEPT_FROM = 256
# The bias correction holds one tensor of each of its samples at a time.
_MOST_CORRECTION_SAMPLES, _MOST_CORRECTION_ELEMENTS = 128, 2**26


class TensorStatistics:
    """What one float tensor has held, as rows with a value for each channel."""

    def __init__(self, axis: int | None) -> None:
        self.axis = axis
        """That of the channels. Without one, all the values are of one channel."""
        self.lows: Array = np.zeros(1, np.float32)
        self.highs: Array = np.zeros(1, np.float32)
        """The extremes of each channel, widened to hold zero."""
        self._kept: list[tuple[Array, Array]] = []
        self._sums: Array = np.zeros(1)
        self.summed_rows = 0

    @property
    def span(self) -> float:
        """The distance between the extremes. It is not finite if a value was not."""
        return float(self.highs.max()) - float(self.lows.min())

    @property
    def means(self) -> Array:
        """Each channel's mean over the samples of the bias correction."""
        return self._sums / max(self.summed_rows, 1)

    def kept(self) -> tuple[Array, Array]:
        """Some of the rows, and for each the number of rows that it stands for. Loud samples count for less."""
        if not self._kept:
            return np.zeros((0, 1), np.float32), np.zeros(0)
        energies = np.array([np.average(np.square(r, dtype=float).mean(1), weights=w) for r, w in self._kept])
        weights = [each / loudness for (_, each), loudness in zip(self._kept, excess(energies), strict=True)]
        return np.concatenate([rows for rows, _ in self._kept]), np.concatenate(weights)

    def add(self, array: Array, kept_values: int, is_summed: bool, rng: np.random.Generator) -> None:
        """Take in the tensor of one sample."""
        if not array.size:
            return
        rows = array.reshape(-1, 1) if self.axis is None else np.moveaxis(array, self.axis, -1)
        others, count = tuple(range(rows.ndim - 1)), array.size // rows.shape[-1]
        low, high = rows.min(others), rows.max(others)
        self.lows, self.highs = np.minimum(self.lows, low), np.maximum(self.highs, high)
        if is_summed:
            self._sums, self.summed_rows = self._sums + rows.sum(others), self.summed_rows + count
        if count <= (wanted := -(-kept_values // rows.shape[-1])):
            self._kept.append((rows.reshape(count, -1).copy(), np.ones(count)))
        elif wanted:
            some = rows[np.unravel_index(rng.integers(count, size=wanted), rows.shape[:-1])]
            # Rare values decide a range, and random rows would miss them.
            self._kept.append((np.vstack([some, low, high]), np.array([count / wanted] * wanted + [1, 1])))


def excess(energies: Array) -> Array:
    """How many times each sample's energy is the usual one, and at least 1.

    Dividing by it keeps one wild sample from setting the scales for all the others.
    """
    usual = np.median(energies[energies > 0]) if energies.any() else 1
    return np.asarray(np.maximum(energies / usual, 1))


@attrs.frozen
class Statistics:
    """All that is known of a network from its samples."""

    tensors: Mapping[OutputSlot, TensorStatistics]
    moments: Mapping[Layer, InputMoments]
    summed: Samples
    """The samples behind each tensor's `means`."""


def measure(network: INetwork, samples: Samples, progress: Progress) -> Statistics:
    """Gather the statistics of every float32 tensor outside bodies, and of each weighted sum's input."""
    tensors = {slot: TensorStatistics(channel_axis(slot)) for slot in _computed_floats(network)}
    weighted = [layer for layer in network.layers if has_constant_weights(layer) and layer.source() in tensors]
    period = -(-len(samples) // _MOST_SAMPLES_KEPT_FROM)
    kept_from = -(-len(samples) // period)
    moments = {layer: found for layer in weighted if (found := InputMoments.of(layer, kept_from))}
    rng, summed, largest = np.random.default_rng(0), 0, 0
    for number, arrays in enumerate(values_of(network, list(tensors), samples)):
        largest += max(each.size for each in arrays.values()) if arrays else 0
        is_summed = number < _MOST_CORRECTION_SAMPLES and (number == 0 or largest <= _MOST_CORRECTION_ELEMENTS)
        summed, is_kept = summed + is_summed, number % period == 0
        with np.errstate(all="ignore"):
            for slot, statistics in tensors.items():
                statistics.add(arrays[slot], is_kept * -(-_KEPT_VALUES // kept_from), is_summed, rng)
        if bad := next((layer for layer in weighted if not np.isfinite(tensors[layer.output].span)), None):
            raise InvalidArgumentError(
                f"{bad} gives NaN or infinity on a calibration sample; check the samples, and the layer's weights"
            )
        for layer in moments if is_kept else ():
            moments[layer].add(arrays[layer.source()], rng)
        progress("calibrating", number + 1, len(samples))
    return Statistics(tensors, moments, samples.first(summed))


def values_of(network: INetwork, tensors: Sequence[OutputSlot], samples: Samples) -> Iterator[dict[OutputSlot, Array]]:
    """Run the network, and give the values of these tensors for each sample."""
    copy = network.copy()
    names = [copy.add_output(copy.unique_name(f"seen {n}"), copy.tensor(t.name)).name for n, t in enumerate(tensors)]
    model = copy.execute_strategy(Executor(threads=1))
    for sample in samples:
        results = model.run(sample)
        yield {tensor: results[name] for tensor, name in zip(tensors, names, strict=True)}


def channel_axis(tensor: OutputSlot) -> int | None:
    """Find the axis of a tensor's channels, from a weighted sum beside it or shortly before it."""
    rank, layers = tensor.info.rank, [tensor.layer, *(slot.layer for slot in tensor.consumers if not slot.index)]
    while layers[0].descriptor.traits & (Trait.ELEMENTWISE | Trait.HAS_LAYOUT) and len(layers) < 16:
        if layers[0].descriptor.weighted_sum or layers[0].source().info.rank != rank:
            break
        layers.insert(0, layers[0].source().layer)
    own = [tensor.layer, *layers]
    axis = next((facts.channel_axis % rank for layer in own if (facts := layer.descriptor.weighted_sum)), None)
    return axis if axis is not None and isinstance(tensor.info.shape[axis], int) else None


def _computed_floats(network: INetwork) -> Iterator[OutputSlot]:
    slots = (slot for layer in network.layers for slot in layer.outputs)
    return (slot for slot in slots if slot.info.data_type is DataType.FLOAT32 and slot.const_tensor is None)
