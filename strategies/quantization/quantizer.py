"""Turns a float network into an int8 one, from samples of its inputs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import Array, DataType, INetwork, InvalidArgumentError, Layer, OutputSlot, require
from netwright.core.graph.traversal import is_stateful
from netwright.core.origin import warn
from netwright.layers.tensor.shape import MeasuringDescriptor
from netwright.strategies.editing.lookup import checked_network
from netwright.strategies.execution.executor import Executor
from netwright.strategies.quantization import scoring
from netwright.strategies.quantization.budget import Budget, Metric
from netwright.strategies.quantization.calibration import Calibration, Progress, Samples
from netwright.strategies.quantization.conversion import Converter, real
from netwright.strategies.quantization.correction import correct_biases
from netwright.strategies.quantization.equalization import equalize
from netwright.strategies.quantization.preparation import prepared
from netwright.strategies.quantization.ranges import best_range
from netwright.strategies.quantization.report import QuantizationReport, QuantizationRow, layer_errors
from netwright.strategies.quantization.rounding import has_constant_weights
from netwright.strategies.quantization.statistics import TensorStatistics, measure
from netwright.strategies.quantization.targets import Target, has_integer_form, joins, only_selects
from netwright.strategies.rules.quantized import is_clamp
from netwright.strategies.toolkit.transformer import Transformer
from netwright.strategies.toolkit.visitor import visit

_HELD_OUT_PERIOD = 4
_MOST_JUDGED_SAMPLES, _CHECKED_SAMPLES = 256, 32
_LEAST_ROWS_FOR_A_MEAN = 16
"""In each sample. With fewer, as after a global pooling, one clipped sample would decide the correction."""
_ALARMING_ERROR = 0.3
_SUMS = L.BinaryOperation.ADD, L.BinaryOperation.SUBTRACT


class Quantizer(Transformer):
    """The `Transformer` behind `quantize`, which describes its arguments. It reads `calibration` when it is run.

    A subclass may override `precision` and `choose_range`, or add handlers. They get the layers of an optimized copy,
    and a handler's inputs may be quantized.
    """

    def __init__(
        self,
        calibration: Calibration,
        *,
        target: str | None = None,
        integer_io: bool = False,
        min_agreement: float | None = None,
        metric: Metric | None = None,
        max_drop: float | None = None,
        keep_float: Iterable[str] | str = (),
        progress: Progress | None = None,
    ) -> None:
        require(min_agreement is None or 0 < min_agreement <= 1, f"`min_agreement` is {min_agreement}; give 0 to 1")
        require((metric is None) == (max_drop is None), "`metric` and `max_drop` go together; give both or neither")
        require(max_drop is None or max_drop >= 0, f"`max_drop` is {max_drop}; give 0 or more")
        self._calibration, self._target, self._integer_io = calibration, Target.named(target), integer_io
        self._limits = min_agreement, metric, max_drop
        self._keep_float = {keep_float} if isinstance(keep_float, str) else set(keep_float)
        self._progress: Progress = progress or (lambda *_: None)
        self._result: INetwork | None = None

    def precision(self, layer: Layer) -> DataType:
        """Say what a layer should compute in: int8, int16 or float32. One that has no such form stays in float."""
        names = {layer.name, *(layer.provenance.layers if layer.provenance else ())}
        return DataType.FLOAT32 if names & self._keep_float else self._widened.get(layer, DataType.INT8)

    def choose_range(self, tensor: OutputSlot, statistics: TensorStatistics) -> tuple[float, float]:
        """Give the lowest and the highest value that a tensor can hold in int8. Others are clipped."""
        return best_range(tensor, statistics)

    def report(self) -> QuantizationReport:
        """Rank the layers of the latest result by the error that they cause. It runs the network for each of them."""
        require(self._result, "there is nothing to report yet; call `network.execute_strategy(quantizer)` first")
        assert self._result
        exact, rounded = self._outputs(self._exact, self._judged), self._outputs(self._result, self._judged)
        rows = [
            QuantizationRow(layer.name, layer.type_name, self._precisions.get(layer, DataType.FLOAT32), error)
            for layer, error in self._ranking().items()
        ]
        figures = scoring.relative_error(exact, rounded), scoring.agreement(exact, rounded)
        return QuantizationReport(rows, *figures, len(self._judged), self._limits[0] is not None)

    def traverse_network(self, network: INetwork, nested: bool, reverse: bool) -> Any:
        require(not reverse, f"{type(self).__name__} needs producers first; leave out `reverse`")
        for name in self._keep_float:
            network.layer(name)
        self._result, self._errors, self._widened = None, dict[Layer, float](), dict[Layer, DataType]()
        samples = fitted = judged = Samples.of(network, self._calibration, self._progress)
        if self._limits[0] is not None:
            fitted, judged = samples.split(_HELD_OUT_PERIOD)
            require(judged, f"`min_agreement` sets every {_HELD_OUT_PERIOD}th sample aside; give a hundred or more")
        self._exact, self._judged = prepared(network), judged.spread(_MOST_JUDGED_SAMPLES)
        self._float, self._checked = self._exact.copy(), fitted.spread(_CHECKED_SAMPLES)
        self._wanted = self._outputs(self._exact, self._checked)
        equalize(self._float, fitted, lambda layer: self.precision(layer) == DataType.INT8)
        self._tail = set() if self._integer_io else _tail(self._float)
        self._statistics = statistics = measure(self._float, fitted, self._progress)
        self._converter = Converter(
            statistics, self._target, lambda t: self.choose_range(t, statistics.tensors[t]), self._tail
        )
        result = self._build({})
        require(self._precisions or self._keep_float, "no layer can be quantized; give a network of float32 layers")
        self._candidates = [layer for layer in self._precisions if not _follows_its_input(layer)]
        if any(limit is not None for limit in self._limits):
            result = self._within(Budget(self._exact, samples, self._judged, *self._limits), result)
        else:
            self._warn_if_ruined(result)
        self._result = result
        return result

    def default(self, layer: Layer, *inputs: Any) -> Any:
        """Add the layer in its `precision`, converting its inputs as needed."""
        if layer.network is self._float and (data_type := self._integer_type(layer, inputs)):
            self._precisions[layer] = data_type
            results = self._converter.integer_layer(layer, inputs, data_type)
            return results[0] if len(results) == 1 else results
        if isinstance(layer.descriptor, MeasuringDescriptor):
            return super().default(layer, *inputs)
        return super().default(layer, *map(_as_before, layer.sources, inputs))

    @visit(L.InputDescriptor)
    def _input(self, layer: Layer) -> Any:
        if not self._becomes_integer(layer, layer.output):
            return self.default(layer)
        require(layer.name not in self._float.input_defaults, f"{layer} has a default, so drop `integer_io`")
        info = layer.output.info.with_type(DataType.INT8, self._converter.quantization(layer.output, DataType.INT8))
        return self.new_network.add_input(layer.name, info, layer.binding_id)

    @visit(L.OutputDescriptor)
    def _result_of(self, layer: Layer, value: OutputSlot) -> Any:
        if self._becomes_integer(layer, layer.source()):
            return self._converter.stored(value, layer.source(), DataType.INT8)
        return _as_before(layer.source(), value)

    def _becomes_integer(self, binding: Layer, tensor: OutputSlot) -> bool:
        if not (self._integer_io and binding.network is self._float and tensor.info.data_type is DataType.FLOAT32):
            return False
        require(self._is_finite(tensor), f"{binding} has infinite values, which int8 cannot hold; drop `integer_io`")
        return True

    def _integer_type(self, layer: Layer, inputs: Sequence[Any]) -> DataType | None:
        """Decide whether a layer computes in integers, and in which."""
        descriptor, pairs = layer.descriptor, zip(layer.sources, inputs, strict=False)
        floats = {old: new for old, new in pairs if old is not None and old.info.data_type.is_float}
        tensors = [*floats, *layer.outputs]
        if not (layer.computes and layer.sources and layer.sources[0] in floats and all(map(self._is_finite, tensors))):
            return None
        if (data_type := DataType.of(self.precision(layer))) is DataType.FLOAT32:
            return None
        require(data_type in (DataType.INT8, DataType.INT16), f"{layer} cannot be {data_type}; use int8 or int16")
        if _follows_its_input(layer) and inputs[0].info.quantization:
            data_type = inputs[0].info.data_type
        if not has_integer_form(layer, data_type):
            return None
        if descriptor.weighted_sum:
            return data_type if has_constant_weights(layer) else None
        if self._integer_io:
            return data_type
        if layer in self._tail and not _follows_its_input(layer):
            return None
        # Other layers are too cheap to be worth a conversion, or an error that swamps one of their inputs.
        computed = [new for old, new in floats.items() if old.const_tensor is None]
        in_float = [new for new in computed if not new.info.quantization]
        is_fed = len(in_float) < len(computed) and all(new.layer.binding_id is not None for new in in_float)
        is_sum = isinstance(descriptor, L.ElementwiseBinaryDescriptor) and descriptor.operation in _SUMS
        is_swamped = (is_sum or joins(descriptor)) and not self._converter.is_balanced(layer)
        return data_type if is_fed and not is_swamped else None

    def _is_finite(self, tensor: OutputSlot) -> bool:
        """Whether it is float32, and had only finite values."""
        if known := self._statistics.tensors.get(tensor):
            return bool(np.isfinite(known.span))
        values = tensor.constant
        return values is not None and values.dtype == np.float32 and bool(np.isfinite(values).all())

    def _build(self, widened: Mapping[Layer, DataType]) -> INetwork:
        """Make the quantized network, with some layers in more bits."""
        self._widened, self._precisions = dict(widened), dict[Layer, DataType]()
        result: INetwork = super().traverse_network(self._float, False, False)
        means, summed = {}, self._statistics.summed
        for layer in filter(has_constant_weights, self._precisions):
            known, new = self._statistics.tensors[layer.output], self.counterparts[layer.output].layer
            has_means = known.axis is not None and known.summed_rows >= _LEAST_ROWS_FOR_A_MEAN * len(summed)
            if has_means and type(new.descriptor) is type(layer.descriptor):  # or a handler has added to it
                means[new.name] = known.means
        # A layer's input depends on earlier runs if there is state, so it cannot be computed a layer at a time.
        if means and not any(map(is_stateful, result.layers)):
            correct_biases(result, means, summed, self._error, self._progress)
        return result

    def _within(self, budget: Budget, all_int8: INetwork) -> INetwork:
        """Find the fewest layers, from the worst down, that must be widened to meet the budget."""
        if budget.judge(all_int8).is_met:
            return all_int8
        ranked = list(self._ranking())
        weighted = [number for number, layer in enumerate(ranked) if layer.descriptor.weighted_sum]
        ladder = [(DataType.FLOAT32, weighted[-1] if weighted else len(ranked) - 1)]  # one must stay in integers
        for data_type, most in [(DataType.INT16, len(ranked))] * self._target.has_16_bits + ladder:
            best = self._build(dict.fromkeys(ranked[:most], data_type))
            if not (verdict := budget.judge(best)).is_met:
                continue
            too_few, precisions = 0, self._precisions
            while most - too_few > 1:
                self._progress("meeting the budget", len(ranked) - (most - too_few), len(ranked))
                middle = (too_few + most) // 2
                if budget.judge(network := self._build(dict.fromkeys(ranked[:middle], data_type))).is_met:
                    most, best, precisions = middle, network, self._precisions
                else:
                    too_few = middle
            self._precisions = precisions
            return best
        raise InvalidArgumentError(
            f"the budget cannot be met: with all but the most harmless layers in float, there is {verdict.figures}; "
            "ask for less, or use `quantize_weights`"
        )

    def _ranking(self) -> dict[Layer, float]:
        if not self._errors:
            self._errors = layer_errors(self._float, self._candidates, self._converter, self._judged, self._progress)
        return self._errors

    def _warn_if_ruined(self, result: INetwork) -> None:
        if not (error := self._error(result)) < _ALARMING_ERROR:
            warn(
                f"in int8 the outputs are off by {error:.0%}; `Quantizer.report` names the layers that cause it, and "
                "`min_agreement` or `metric` keeps them in float"
            )

    def _error(self, network: INetwork) -> float:
        return scoring.relative_error(self._wanted, self._outputs(network, self._checked))

    @staticmethod
    def _outputs(network: INetwork, samples: Samples) -> list[list[Array]]:
        return scoring.outputs_of(network.execute_strategy(Executor()), samples)


def _as_before(old: OutputSlot | None, new: Any) -> Any:
    """Dequantize a tensor, unless the one that it stands for was quantized too."""
    return new if old is not None and old.info.quantization else real(new)


def _tail(network: INetwork) -> set[Layer]:
    """Find the layers after the last products. Their results become floats anyway, and are better so from the start."""
    tail: set[Layer] = set()
    for layer in reversed(network.layers):
        is_product = layer.descriptor.weighted_sum or isinstance(layer.descriptor, L.BatchMatMulDescriptor)
        if not is_product and all(slot.layer in tail for tensor in layer.outputs for slot in tensor.consumers):
            tail.add(layer)
    return tail


def _follows_its_input(layer: Layer) -> bool:
    """Whether the layer needs no rounding, and so takes integers of any type as they come."""
    return only_selects(layer.descriptor) or is_clamp(layer)


def quantize(
    network: INetwork,
    calibration: Calibration,
    *,
    target: str | None = None,
    integer_io: bool = False,
    min_agreement: float | None = None,
    metric: Metric | None = None,
    max_drop: float | None = None,
    keep_float: Iterable[str] | str = (),
    progress: Progress | None = None,
) -> INetwork:
    """Make a new network that computes in int8, with scales that are fitted to samples of its inputs.

    Args:
        network: A float32 network. It is not changed.
        calibration: A hundred or more real inputs: an iterable of dicts as for `run`, or of arrays if there is one
            input, or a folder of .npy or .npz files. It is read once, and need not fit in memory.
        target: "onnx", "tflite", "tflite-micro" or "armnn", for that runtime's rounding and constraints. The default
            suits both ONNX and TFLite.
        integer_io: Whether the float inputs and outputs become int8 too.
        min_agreement: The least share of inputs on which the top class must stay. The worst layers get more bits
            until it does. A quarter of the samples is set aside to judge that.
        metric, max_drop: A budget of your own: a function that scores a compiled model, higher being better, and how
            far the score may fall below the float network's.
        keep_float: The names of layers that stay in float.
        progress: It is called with the name of a stage, the steps done in it, and their total or None.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> network = nw.trace(lambda x: L.fully_connected(x, rng.normal(size=(2, 8))), x=nw.TensorInfo((1, 8)))
        >>> quantized = nw.quantize(network, rng.normal(size=(100, 1, 8)))
        >>> [layer.type_name for layer in quantized.layers if layer.computes]
        ['Quantize', 'FullyConnected', 'Dequantize']
    """
    quantizer = Quantizer(
        calibration,
        target=target,
        integer_io=integer_io,
        min_agreement=min_agreement,
        metric=metric,
        max_drop=max_drop,
        keep_float=keep_float,
        progress=progress,
    )
    quantized: INetwork = checked_network(network).execute_strategy(quantizer)
    return quantized
