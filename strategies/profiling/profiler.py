"""Times each workload of a compiled model, and finds the user's layers behind it."""

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from netwright import layers as L
from netwright.core import BackendId, Family, INetwork, ITensorHandle, Layer, OutputSlot
from netwright.core.graph.specialization import specialized
from netwright.strategies.comparison.pairing import origins
from netwright.strategies.execution.arguments import bound_sizes, checked_inputs
from netwright.strategies.execution.edges import Edge, EdgeStrategy
from netwright.strategies.execution.model import CompiledModel
from netwright.strategies.execution.observation import UserLayers
from netwright.strategies.execution.steps import Step
from netwright.strategies.profiling.cost_counter import CostCounter
from netwright.strategies.profiling.result import Fallback, Profile, ProfileRow
from netwright.strategies.profiling.sizes import timing_inputs
from netwright.strategies.profiling.timing import durations, rewinder
from netwright.strategies.sample_inputs import with_first_sizes

_BUDGET_SECONDS = 0.25
_MOST_DEFAULT_RUNS = 100
_WORK = {Family.CONVOLUTION: 2, Family.MATRIX: 2, Family.MOVEMENT: 0, Family.CONVERSION: 0}
"""Which of some fused layers the time is spent on. Other families have 1."""

_Span = tuple[float, float]
"""When a step started in one run, and how long it took, in seconds."""


@attrs.define
class _Workload:
    """What was seen of one of the layers that the backends' lowering leaves."""

    layer: Layer
    backend: BackendId
    output_bytes: int = 0
    spans: list[_Span] = attrs.field(factory=list)


class _Stopwatch:
    """Times the steps of runs, as their observer. A workload lasts from the tensor before to its own first result."""

    def __init__(self) -> None:
        self.workloads: dict[Layer, _Workload] = {}
        self.transfers: dict[int, tuple[Step, list[_Span]]] = {}
        self._origin = self._since = 0.0

    def restart(self) -> None:
        self._origin = self._since = time.perf_counter()

    def __call__(self, tensor: OutputSlot, handle: ITensorHandle, backend: BackendId | None) -> None:
        span = self._lap()
        if backend is not None:
            if tensor.index == 0:
                seen = self.workloads.setdefault(tensor.layer, _Workload(tensor.layer, backend))
                seen.spans.append(span)
                seen.output_bytes = 0
            if tensor.is_used:
                size = tensor.info.nbytes if tensor.info.is_static else handle.read().nbytes
                self.workloads[tensor.layer].output_bytes += size
        self._since = time.perf_counter()

    def copied(self, step: Step) -> None:
        """Time a step that has carried a tensor between two memories."""
        span = self._lap()
        self.transfers.setdefault(id(step), (step, []))[1].append(span)
        self._since = time.perf_counter()

    def _lap(self) -> _Span:
        return self._since - self._origin, time.perf_counter() - self._since


def without_provenance(network: INetwork) -> INetwork:
    """Copy a network without its history of rewrites, so that a profile names its layers as they are now."""
    copy = network.copy()
    for layer in copy.layers:
        layer.provenance = None
    return copy


def profile_model(model: CompiledModel, inputs: Mapping[str, Any] | None, runs: int | None, seed: int) -> Profile:
    """Time whole runs of a model, and then as many that stop after each workload. The arguments are `nw.profile`'s."""
    network, stopwatch = model.assignment.network, _Stopwatch()
    given = timing_inputs(network, seed) if inputs is None else inputs
    arrays = checked_inputs(model.input_infos, given, model.input_defaults)
    rewind = rewinder(model)
    model.run(arrays)
    whole = durations(lambda: model.run(arrays), runs, _BUDGET_SECONDS, rewind)[: runs or _MOST_DEFAULT_RUNS]
    rewind()
    model.run_steps(arrays, None, _Stopwatch())  # workloads that run alone may have more to set up
    for _ in whole:
        rewind()
        stopwatch.restart()
        model.run_steps(arrays, None, stopwatch)
    shapes = {name: array.shape for name, array in arrays.items()}
    sized = specialized(network, with_first_sizes(network, bound_sizes(model.input_infos, shapes)), shapes)
    rows = _rows(list(stopwatch.workloads.values()), sized)
    sized.release_weights()
    edges = tuple(model.edges)
    transfers = [_transfer_row(step, spans, edges) for step, spans in stopwatch.transfers.values()]
    in_order = sorted([*rows, *transfers], key=lambda row: row.spans[0][0])
    return Profile(
        rows=tuple(attrs.evolve(row, scope=_scope(row.layers, model.user_layers)) for row in in_order),
        layer_scopes={name: scope for name, (scope, _) in model.user_layers.items()},
        edges=edges,
        fallbacks=tuple(_fallbacks(model, rows)),
        seconds=statistics.median(whole),
        runs=len(whole),
        threads=model.assignment.factories[0].options.threads,
        tensor_bytes=model.plan_for(tuple(shapes.values())).tensor_bytes,
    )


def _rows(workloads: Sequence[_Workload], network: INetwork) -> tuple[ProfileRow, ...]:
    """Group the workloads by the user's layers and backend, and share out the operations among the rows.

    `network` is what the backends were given. A transpose that a backend added is a row of its own.
    """
    layers = [layer for layer in network.layers if layer.computes]
    transposing = {name for layer in layers if _transposes(layer) for name in origins(layer)}
    groups: dict[object, list[_Workload]] = defaultdict(list)
    for each in workloads:
        is_layout = _transposes(each.layer) and transposing.isdisjoint(origins(each.layer))
        groups[each.layer if is_layout else (origins(each.layer), each.backend)].append(each)
    rows = [_row(group, is_layout=isinstance(key, Layer)) for key, group in groups.items()]
    # A layer that runs in parts has its arithmetic in the slowest of them.
    slowest_last = sorted(range(len(rows)), key=lambda index: (not rows[index].is_layout, rows[index].seconds))
    row_of = {name: index for index in slowest_last for name in rows[index].layers}
    counts: Counter[int] = Counter()
    for layer, cost in zip(layers, network.execute_strategy(CostCounter()).rows, strict=True):
        homes = Counter(row_of[name] for name in origins(layer) if name in row_of)
        if homes and isinstance(cost.macs, int):
            counts[homes.most_common(1)[0][0]] += 2 * cost.macs
    return tuple(attrs.evolve(row, operations=counts[index]) for index, row in enumerate(rows))


def _scope(names: Sequence[str], layers: UserLayers) -> str:
    """Choose the one scope in which a row counts: that of the first of its layers that do the most work."""
    known = [layers[name] for name in names if name in layers]
    if not known:  # an input, or a layer that a backend has added
        return ""
    return max(known, key=lambda each: _WORK.get(each[1], 1))[0]


def _row(group: Sequence[_Workload], is_layout: bool) -> ProfileRow:
    weights = {source for each in group for source in each.layer.connected_sources if source.const_tensor is not None}
    runs = zip(*(each.spans for each in group), strict=False)
    return ProfileRow(
        layers=origins(group[0].layer),
        workloads=tuple(each.layer.type_name for each in group),
        backend=group[0].backend,
        is_layout=is_layout,
        seconds=statistics.median(sum(length for _, length in run) for run in runs),
        operations=0,
        output_bytes=sum(each.output_bytes for each in group),
        weight_bytes=sum(each.info.nbytes for each in weights),
        spans=tuple(each.spans[-1] for each in group),
    )


def _transfer_row(step: Step, spans: Sequence[_Span], edges: Sequence[Edge]) -> ProfileRow:
    """Describe a step that carries a tensor to or from a backend's memory. `edges` tell if it only imports an array."""
    (source,), ((tensor, target_memory),) = step.inputs, step.outputs
    imported = {(edge.source is None, edge.tensor) for edge in edges if edge.strategy is EdgeStrategy.IMPORTED}
    is_imported_input = source == (tensor, None) and (True, tensor.layer.name) in imported
    is_imported = is_imported_input or (target_memory is None and (False, step.layer.name) in imported)
    return ProfileRow(
        layers=origins(step.layer if step.layer.computes else tensor.layer),
        workloads=("MemImport" if is_imported else "MemCopy",),
        backend=step.factory.backend_id,
        is_layout=False,
        is_transfer=True,
        seconds=statistics.median(length for _, length in spans),
        operations=0,
        output_bytes=tensor.info.nbytes if tensor.info.is_static and not is_imported else 0,
        weight_bytes=0,
        spans=(spans[-1],),
    )


def _transposes(layer: Layer) -> bool:
    return isinstance(layer.descriptor, L.TransposeDescriptor)


def _fallbacks(model: CompiledModel, rows: Sequence[ProfileRow]) -> Iterator[Fallback]:
    """Yield the layers that fell back, except those that planning folded away. Layers in bodies go by their paths."""
    names = {layer.name: origins(layer) for layer in model.assignment.network.layers if layer.computes}
    ran = {name for row in rows for name in row.layers}
    for path, reasons in model.refusals.items():
        if path not in names or ran.intersection(names[path]):
            yield Fallback(names.get(path, (path,)), model.placement[path], dict(reasons))
