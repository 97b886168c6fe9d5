"""Checks a freed dimension by running the network beside its original.

At the old size it must give the old results. A batch must also give, in its rows, the results of separate runs.

The runs go in step, and after each layer the freed network continues from the original's values. So rounding does not
build up, and the first layer that goes wrong is known. Where the original has no telling result (it is state or noise,
the layer cannot run, or the samples all give the same) new samples take its place, and later layers are still checked.
"""

import contextlib
import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np

import netwright.layers as L
from netwright.core import (
    Array,
    ConstantDescriptor,
    ConstTensor,
    INetwork,
    InputDescriptor,
    Layer,
    NetwrightError,
    OutputSlot,
    TensorInfo,
    ValidationError,
)
from netwright.core.graph.traversal import is_stateful
from netwright.layers.tensor.shape import MeasuringDescriptor
from netwright.strategies.comparison.values import Value, magnitude, symptom
from netwright.strategies.editing.dynamic_axis.dimension import FreedDimension
from netwright.strategies.editing.dynamic_axis.sample_runs import (
    Operands,
    SizedCopy,
    compile_bounded,
    run_layer,
    sample,
    workable_size,
)
from netwright.strategies.sample_inputs import with_first_sizes

Variant = Callable[[Operands], Operands]
"""Changes a layer's operands in the same way in every run."""

_TOLERANCE, _TINY = 1e-4, 0.1
_NOTHING = ConstTensor(np.zeros(0))


@attrs.frozen
class _Values:
    """One tensor in all the runs."""

    singles: Sequence[ConstTensor]
    """In each run of the original. It is one object throughout if the rows' data has no part in it."""
    batch: ConstTensor
    """In the run of the freed network on all those inputs at once."""
    diverged_at: Layer | None = None
    """Where it began to differ, if it follows from the batch's size, as row numbers do."""

    @property
    def is_data(self) -> bool:
        """Whether the tensor depends on the rows' data, and not only on constants and sizes."""
        return self.singles[0] is not self.singles[-1]


class EquivalenceCheck:
    """Compares a network with what it was. Create it before the dimension is freed, and call `run` afterwards."""

    def __init__(self, network: INetwork, freed: FreedDimension) -> None:
        self._network, self._freed = network, freed
        self._other = workable_size(network, {freed.name: freed.old})
        self._original = self._sized(freed.old)
        first = with_first_sizes(network, self._original.sizes)
        self._first_run = self._original if first == self._original.sizes else SizedCopy(network, first, self._other)
        """The original as a new model runs it. Only the sizes of growing variables differ."""
        self._before = {layer: (layer.descriptor, tuple(layer.sources)) for layer in network.layers}

    def run(self) -> None:
        """Raise a `ValidationError` that names the first layer that goes wrong."""
        if self._freed.was_one_row:
            self._check_outputs_are_not_interleaved()
        if self._freed.is_batch:
            try:
                self._compare(3 if self._freed.old == 1 else 2)
                return
            except NetwrightError:
                # Axis 0 may be time, say. Above a size of 1, the original can tell.
                if self._freed.old == 1 or self._had_independent_rows():
                    raise
        if any(map(self._has_changed, self._network.layers)):
            self._compare(1)

    def _sized(self, size: int) -> SizedCopy:
        return SizedCopy(self._network, {self._freed.name: size}, self._other)

    def _has_changed(self, layer: Layer) -> bool:
        is_same = self._before.get(layer) == (layer.descriptor, tuple(layer.sources))
        return layer.computes and (bool(layer.bodies) or not is_same)

    def _compare(self, count: int) -> None:
        """Compare `count` runs of the original with one on all their inputs. A count of 1 checks the old size."""
        freed_copies = self._sized(self._freed.old), self._sized(count * self._freed.old)
        sources = {layer: sources for layer, (_, sources) in self._before.items()}
        _LockstepRun(self._freed, count, self._original, *freed_copies, self._has_changed, sources).run()

    def _check_outputs_are_not_interleaved(self) -> None:
        """Refuse an output such as [time * batch], and blame the layer at which its rows became interleaved."""
        for output in self._network.outputs:
            layer, sources = output, [output.source()]
            while (tensor := next((each for each in sources if self._freed.interleaving(each) != 1), None)) is not None:
                layer, sources = tensor.layer, tensor.layer.connected_sources
            if layer is not output:
                raise self._freed.refusal(layer, f"the rows of the output {output.name!r} would be interleaved")

    def _had_independent_rows(self) -> bool:
        """Tell whether, when the original's inputs move up by a row, its outputs do the same along some axis."""
        network, old = self._first_run.network.copy(), self._freed.old
        feeds: list[dict[str, Array]] = [{}, {}, {}]
        for seed, (name, info) in enumerate(self._network.input_infos.items()):
            axes = self._freed.axes(info.shape)
            shape = [size * (2 if axis in axes else 1) for axis, size in enumerate(self._first_run.shape(info.shape))]
            default = None if axes else network.input_defaults.get(name)
            array = (default or sample(info, tuple(shape), seed)).array
            for feed, start in zip(feeds, (0, old, 1), strict=True):
                feed[name] = array.take(range(start, start + old), axes[0]) if axes else array
        results = []
        try:
            model = compile_bounded(network)
            network.release_weights()
            for feed in feeds:
                model.reset_state()
                results.append(model.run(feed))
        except NetwrightError:
            return False
        outputs = [(info, [each[name] for each in results]) for name, info in network.output_infos.items()]
        varying = [(info, arrays) for info, arrays in outputs if _difference(arrays[0], arrays[1], info)]
        return bool(varying) and all(_is_shifted_by_a_row(arrays, old, info) for info, arrays in varying)


@attrs.frozen
class _LockstepRun:
    """`count` runs of the original, in step with a run of the freed network at each of two sizes."""

    freed: FreedDimension
    count: int
    original: SizedCopy
    at_old_size: SizedCopy
    at_new_size: SizedCopy
    has_changed: Callable[[Layer], bool]
    old_sources: dict[Layer, tuple[OutputSlot | None, ...]]
    _values: dict[OutputSlot, _Values] = attrs.field(factory=dict, init=False)
    _seeds: Iterator[int] = attrs.field(factory=itertools.count, init=False)

    def run(self) -> None:
        readers = Counter(itertools.chain.from_iterable(self.old_sources.values()))
        for layer, sources in self.old_sources.items():
            self._values.update(zip(layer.outputs, self._visit(layer), strict=True))
            readers.subtract(sources)
            for tensor in (each for each in (*sources, *layer.outputs) if each is not None):
                if not readers[tensor]:
                    self._values.pop(tensor, None)

    def _visit(self, layer: Layer) -> list[_Values]:
        """Find a layer's outputs in every run: by running it if that tells something, or else as samples."""
        descriptor = layer.descriptor
        sources = [self._values[source] for source in self.old_sources[layer] if source is not None]
        if isinstance(descriptor, ConstantDescriptor):
            return [_Values([descriptor.tensor] * self.count, descriptor.tensor)]
        if isinstance(descriptor, InputDescriptor) and not self.freed.axes(descriptor.info.shape):
            if descriptor.default:
                return [_Values([descriptor.default] * self.count, descriptor.default)]
        elif not layer.outputs:
            if culprit := next((each.diverged_at for each in sources if each.is_data and each.diverged_at), None):
                raise self.freed.refusal(culprit, "its results depend on the size of the batch")
        elif layer.computes and not is_stateful(layer):
            if isinstance(descriptor, L.IfDescriptor) and not sources[0].diverged_at:
                self._step(layer, _negated_condition)
            if results := self._step(layer, list) or self._step(layer, functools.partial(_zero_indices, layer)):
                return results
        return [self._sampled_output(layer, slot) for slot in layer.outputs]

    def _step(self, layer: Layer, variant: Variant) -> list[_Values] | None:
        """Run a layer in every run, and compare. None means that the original tells nothing on these operands."""
        sources = [None if source is None else self._values[source] for source in self.old_sources[layer]]
        is_data = any(each.is_data for each in sources if each)
        is_data &= not isinstance(layer.descriptor, MeasuringDescriptor)
        original = self.original.layers[layer]
        operands = [variant([each.singles[run] if each else None for each in sources]) for run in range(self.count)]
        try:
            runs = [run_layer(original, each) for each in operands[: self.count if is_data else 1]]
        except Exception:  # a user's workload may raise anything
            return None
        singles = list(zip(*(runs if is_data else runs * self.count), strict=True))
        if layer not in self.at_new_size.layers:  # such as a shape that is now a parameter
            return [_Values(each, each[0]) for each in singles]
        if self.has_changed(layer):
            results = self._run_freed(layer, self.at_old_size, lambda values: values.singles[0], variant)
            for wanted, found in zip(runs[0], results, strict=True):
                if cause := _difference(wanted.array, found.array, wanted.info):
                    raise self.freed.refusal(layer, f"at that size, its result now {cause}")
        is_shared = all(each.batch is each.singles[0] for each in sources if each)
        if self.count == 1 or (is_shared and not any(self.freed.axes(slot.info.shape) for slot in layer.outputs)):
            return [_Values(each, each[0]) for each in singles]
        results = self._run_freed(layer, self.at_new_size, lambda values: values.batch, variant)
        diverged_at = next((each.diverged_at for each in sources if each and each.diverged_at), None)
        try:
            return [self._compared(*each, diverged_at) for each in zip(layer.outputs, singles, results, strict=True)]
        except ValidationError:
            if any(_amplifies_rounding(original, *each) for each in zip(operands, runs, strict=False)):
                return None
            raise

    def _run_freed(
        self, layer: Layer, copy: SizedCopy, pick: Callable[[_Values], ConstTensor], variant: Variant = list
    ) -> list[ConstTensor]:
        """Run a layer as it is in `copy`, after any new layers that feed it, on the values that `pick` chooses."""

        def value(tensor: OutputSlot) -> ConstTensor:
            if tensor in self._values:
                return pick(self._values[tensor])
            return tensor.const_tensor or self._run_freed(tensor.layer, copy, pick)[tensor.index]  # a new layer

        operands = variant([None if source is None else value(source) for source in layer.sources])
        try:
            return run_layer(copy.layers[layer], operands)
        except Exception as error:
            raise self.freed.refusal(layer, f"at a size of {copy.sizes[self.freed.name]}, {error}") from error

    def _compared(
        self, tensor: OutputSlot, singles: Sequence[ConstTensor], found: ConstTensor, diverged_at: Layer | None
    ) -> _Values:
        """Check the batch's result `found` against those of the separate runs, and return the values to go on from."""
        values, info = _Values(singles, found), found.info
        is_real = info.data_type.is_float or info.quantization is not None
        if (wanted := self._joined(tensor, singles, info.static_shape)) is not None:
            cause = _difference(wanted.array, found.array, info)
        else:
            cause = next(filter(None, (_difference(each.array, found.array, info) for each in singles)), None)
        if not cause:
            if wanted is not None and is_real and values.is_data and _are_indistinguishable(singles):
                return self._samples(tensor, info, singles[0].info.static_shape, info.static_shape)
            return _Values(singles, wanted or found)
        # Sizes, and indices that are made from them, rightly differ. What they pick must agree again.
        if not values.is_data or (diverged_at and not is_real):
            return _Values(singles, found, diverged_at or tensor.layer)
        size = self.count * self.freed.old
        raise self.freed.refusal(tensor.layer, f"a batch of {size} does not give the rows of separate runs: it {cause}")

    def _sampled_output(self, layer: Layer, tensor: OutputSlot) -> _Values:
        if layer not in self.at_new_size.layers:
            return _Values([_NOTHING] * self.count, _NOTHING)
        shapes = (copy.shape(tensor.info.shape) for copy in (self.at_old_size, self.at_new_size))
        return self._samples(tensor, tensor.info, *shapes)

    def _samples(
        self, tensor: OutputSlot, info: TensorInfo, shape: tuple[int, ...], batch_shape: tuple[int, ...]
    ) -> _Values:
        """Draw a different sample for each separate run, and join them for the batch. Equal shapes share one sample."""
        first = sample(info, shape, next(self._seeds))
        if shape == batch_shape:
            return _Values([first] * self.count, first)
        singles = [first, *(sample(info, shape, next(self._seeds)) for _ in range(self.count - 1))]
        if singles[-1] == first and not info.data_type.is_float:  # a few zeros and ones often agree
            singles[-1] = ConstTensor((first.array == 0).astype(first.array.dtype), info.quantization)
        return _Values(singles, self._joined(tensor, singles, batch_shape) or sample(info, batch_shape, 0))

    def _joined(self, tensor: OutputSlot, singles: Sequence[ConstTensor], shape: tuple[int, ...]) -> ConstTensor | None:
        """Join the results of separate runs as the rows of a tensor of `shape`. None if they do not make one."""
        single = singles[0].info.static_shape
        axis = next((axis for axis, (a, b) in enumerate(zip(single, shape, strict=False)) if a != b), None)
        if axis is None or shape != (*single[:axis], single[axis] * self.count, *single[axis + 1 :]):
            return None
        with contextlib.suppress(ValueError):  # sizes that depend on data
            outer = math.prod(self.at_old_size.shape((*single[:axis], self.freed.interleaving(tensor))))
            rows = np.stack([each.array.reshape(outer or 1, -1) for each in singles], axis=1)
            return ConstTensor(rows.reshape(shape), singles[0].info.quantization)
        return None


def _difference(wanted: Array, found: Array, info: TensorInfo) -> str | None:
    """Describe how `found` differs from `wanted` beyond rounding, or return None."""
    is_float = info.data_type.is_float
    if is_float and wanted.itemsize >= 4 and 0 < (unit := magnitude(Value(wanted, info))) < _TINY:
        # A tolerance is a share of at least 1, which would hide any mistake among tiny values.
        first, second = (Value(each.astype(np.float64) / unit, info) for each in (wanted, found))
        return symptom(first, second, _TOLERANCE) and "has other values"
    return symptom(Value(wanted, info), Value(found, info), _TOLERANCE if is_float else 0)


def _are_indistinguishable(singles: Sequence[ConstTensor]) -> bool:
    """Tell whether the runs can no longer be told apart, as after a threshold that no sample passes, or a NaN."""
    first, last = singles[0], singles[-1]
    return bool(np.isnan(first.array).any()) or not _difference(first.array, last.array, first.info)


def _amplifies_rounding(layer: Layer, operands: Operands, results: Sequence[ConstTensor]) -> bool:
    """Tell whether the operands' last bits decide the results, as in a chaotic recurrence. A batch rounds otherwise."""

    def nudged(tensor: ConstTensor) -> ConstTensor:
        array = tensor.array
        return ConstTensor((array * (1 + 1e-6)).astype(array.dtype)) if tensor.info.data_type.is_float else tensor

    others = run_layer(layer, [each and nudged(each) for each in operands])
    return any(_difference(a.array, b.array, a.info) for a, b in zip(results, others, strict=True))


def _is_shifted_by_a_row(results: Sequence[Array], rows: int, info: TensorInfo) -> bool:
    """Tell whether, along some axis, the third result is the first two joined, from their second row on."""
    first, second, moved = results
    for axis, size in enumerate(first.shape if first.shape == second.shape else ()):
        wanted = np.concatenate([first, second], axis).take(range(size // rows, size // rows + size), axis)
        if size % rows == 0 and not _difference(wanted, moved, info):
            return True
    return False


def _negated_condition(operands: Operands) -> Operands:
    """Make an If take its other branch."""
    condition, *others = operands
    return [condition and ConstTensor(~condition.array), *others]


def _zero_indices(layer: Layer, operands: Operands) -> Operands:
    """Replace indices, which samples can put out of range, with zeros."""
    pairs = zip(layer.inputs, operands, strict=True)
    return [ConstTensor(each.array * 0) if each and slot.name == "indices" else each for slot, each in pairs]
