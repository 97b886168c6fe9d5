"""Compares two networks tensor by tensor, for `nw.compare`.

There are three runs: each side by itself, and the second again with each paired tensor replaced by the first side's.
In that last run every layer, fused or not, starts from the first side's values, so what differs is its own error.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import attrs

from netwright.core import Array, INetwork, Layer, OutputSlot, require
from netwright.core.progress import counting
from netwright.strategies.comparison.losses import Measurement, is_quantized, measure
from netwright.strategies.comparison.pairing import Pair, Pairing, origins
from netwright.strategies.comparison.result import Comparison, ComparisonRow
from netwright.strategies.comparison.values import Value, distance, magnitude, symptom
from netwright.strategies.execution.arguments import checked_inputs
from netwright.strategies.execution.executor import Executor
from netwright.strategies.execution.model import CompiledModel
from netwright.strategies.execution.observation import ObservedTensor


@attrs.define
class Side:
    """One of the two things compared: a network, and where to run it."""

    network: INetwork
    backends: Iterable[str] | None
    threads: int | None
    device: int | str | None = None

    def run(self, inputs: Mapping[str, Array], see: Callable[[ObservedTensor], None]) -> dict[str, Value]:
        """Run the network, show `see` each tensor, and return the outputs.

        Each run has a new model, so that state and random generators start alike.
        """
        executor = Executor(self.backends, self.threads, device=self.device)
        model: CompiledModel = self.network.execute_strategy(executor)
        started = {factory.backend_id for factory in executor.factories}
        self.backends = [name for name in executor.backends if name in started] or self.backends  # warn only once
        with counting("tensors") as count:

            def see_and_count(seen: ObservedTensor) -> None:
                see(seen)
                count.done += 1

            outputs = model.run_observed(inputs, see_and_count)
        return {name: Value(outputs[name], info) for name, info in self.network.output_infos.items()}

    def values(self, inputs: Mapping[str, Array]) -> tuple[dict[str, Value], dict[str, Value]]:
        """Run the network, and return the tensors that it computes and its outputs, both by name."""
        tensors: dict[str, Value] = {}

        def record(seen: ObservedTensor) -> None:
            tensors[seen.name] = Value(seen.read(), self.network.tensor(seen.name).info)

        return tensors, self.run(inputs, record)


def compare_sides(first: Side, second: Side, inputs: Mapping[str, Any], tolerance: float) -> Comparison:
    """Make the three runs, and a row for each paired tensor and output. `inputs` are those of the first side."""
    infos, second_infos = first.network.input_infos, second.network.input_infos
    arrays = checked_inputs(infos, inputs, first.network.input_defaults)
    left_out = second.network.input_defaults.keys() - infos.keys()
    second_infos = {name: info for name, info in second_infos.items() if name not in left_out}
    require(
        second_infos.keys() <= infos.keys() or len(infos) == len(second_infos),
        f"the first network takes {list(infos)} and the second {list(second_infos)}; give them the same inputs",
    )
    second_arrays = {
        name: Value(arrays[other], infos[other]).stored_as(second_infos[name])
        for name, other in _matched(second_infos, infos).items()
    }
    outputs = _matched(second.network.output_infos, first.network.output_infos)
    shares_backends = first.backends == second.backends
    expected, expected_outputs = first.values(arrays)
    if shares_backends:
        second.backends = first.backends
    found, found_outputs = second.values(second_arrays)
    wanted = {name: expected_outputs[other].beside(found_outputs[name].info) for name, other in outputs.items()}
    differ = any(symptom(wanted[name], found_outputs[name], tolerance) for name in outputs)
    pairs = Pairing(first.network, expected, second.network, found).pairs(differ)

    rerun = _IsolatedRun(first.network, second.network, pairs, found, tolerance)
    own_outputs = second.run(second_arrays, rerun.see)
    rows, paired = list(rerun.rows.values()), {pair.tensor.name for pair in pairs.values()}
    for name, other in outputs.items():
        tensor = second.network.outputs[name].source()
        pair = Pair(first.network.outputs[other].source(), wanted[name])
        row = rerun.row(other, tensor, pair, own_outputs[name], found_outputs[name], is_output=True)
        earlier = rerun.rows.get(tensor.name)
        if earlier is None or (row.diverges and not earlier.diverges):
            if earlier and earlier in rows and row.quantization and earlier.tensor == pair.tensor.name:
                rows[rows.index(earlier)] = attrs.evolve(earlier, symptom=row.symptom)
            else:
                rows.append(row)
        paired.add(pair.tensor.name)
    require(rows, "the networks have no tensor or output in common; give their outputs the same names")
    unpaired = (name for name in expected if name not in paired and first.network.tensor(name).layer.computes)
    return Comparison(tuple(rows), tuple(unpaired))


def _matched(names: Collection[str], others: Collection[str]) -> dict[str, str]:
    """Map `names` to `others`: by name, and then in order if equally many are left."""
    left, others_left = [name for name in names if name not in others], [name for name in others if name not in names]
    in_order = dict(zip(left, others_left, strict=True)) if len(left) == len(others_left) else {}
    return {name: in_order.get(name, name) for name in names if name in others or name in in_order}


class _IsolatedRun:
    """Watches the third run, in which each layer of the second side starts from the first side's values."""

    def __init__(
        self,
        first: INetwork,
        network: INetwork,
        pairs: Mapping[str, Pair],
        found: Mapping[str, Value],
        tolerance: float,
    ) -> None:
        self._network, self._pairs, self._found, self._tolerance = network, pairs, found, tolerance
        self._position = {layer: index for index, layer in enumerate(network.layers)}
        self._backends: dict[str, str | None] = {}
        self._originals = {pair.tensor.name for pair in pairs.values()}
        self._badly_stored: set[str] = set()
        self._is_quantized_version = is_quantized(network.layers) and not is_quantized(first.layers)
        self.rows: dict[str, ComparisonRow] = {}

    def see(self, seen: ObservedTensor) -> None:
        """Measure a paired tensor, and then overwrite it with the first side's value."""
        self._backends[seen.name] = seen.backend
        if (pair := self._pairs.get(seen.name)) is None:
            return
        tensor = self._network.tensor(seen.name)
        own = Value(seen.read(), tensor.info)
        row = self.row(pair.tensor.name, tensor, pair, own, self._found[seen.name])
        # A tensor is seen again when a backend restores its layout, which can go wrong too.
        if seen.name not in self.rows or (row.diverges and not self.rows[seen.name].diverges):
            self.rows[seen.name] = row
        if own.stored.shape == pair.expected.stored.shape:
            seen.write(pair.expected.stored_as(tensor.info))

    def row(
        self, name: str, tensor: OutputSlot, pair: Pair, own: Value, found: Value, *, is_output: bool = False
    ) -> ComparisonRow:
        """Make a tensor's row from its value on the first side, in this run (`own`) and in the plain one (`found`)."""
        group = sorted(_behind(tensor, self._pairs), key=self._position.__getitem__)
        sources = [source for layer in group for source in layer.connected_sources]
        is_lossy = is_quantized(group)
        measured = self._measured(tensor, pair, own, found) if is_lossy or self._is_quantized_version else None
        expected = measured.expected if measured else pair.expected
        if measured and is_lossy:
            is_sound = self._badly_stored.isdisjoint(source.name for source in sources)
            cause = measured.symptom(self._tolerance, inputs_are_sound=is_sound)
            if measured.storage_fault:
                self._badly_stored.add(tensor.name)
        else:
            cause = symptom(pair.expected, own, self._tolerance, [source.info for source in sources])
        if measured and is_output:
            cause = cause or measured.output_symptom(self._tolerance)
        return ComparisonRow(
            tensor=name,
            layers=tuple(layer.name for layer in group),
            origins=tuple(dict.fromkeys(origin for layer in group for origin in origins(layer))),
            rules=tuple(dict.fromkeys(layer.provenance.rule for layer in group if layer.provenance)),
            backend=self._backends.get(tensor.name),
            own_error=distance(expected, own),
            inherited_error=distance(own, found),
            total_error=distance(expected, found),
            magnitude=magnitude(expected),
            symptom=cause,
            quantization=measured.loss if measured else None,
        )

    def _measured(self, tensor: OutputSlot, pair: Pair, own: Value, found: Value) -> Measurement | None:
        """Measure what quantization has cost a tensor, unless the first side does not compute it in floats."""
        expected = pair.expected.stored
        if not (pair.expected.info.data_type.is_float and expected.size):
            return None
        if not expected.shape == own.stored.shape == found.stored.shape:
            return None
        if is_quantized(_behind(pair.tensor, self._originals)):
            return None
        return measure(pair.tensor, tensor, pair.expected, own, found, self._tolerance)


def _behind(tensor: OutputSlot, paired: Collection[str]) -> set[Layer]:
    """Collect the layers behind `tensor`, back to the `paired` tensors."""
    group, pending = set(), [tensor.layer]
    while pending:
        if (layer := pending.pop()).computes and layer not in group:
            group.add(layer)
            pending += [source.layer for source in layer.connected_sources if source.name not in paired]
    return group
