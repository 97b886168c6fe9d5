"""Decides whether the new layers' results on one trial are those of the old layers."""

import functools
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from netwright.core import Array, DataType, INetwork, NetwrightError
from netwright.strategies.execution.executor import Executor
from netwright.strategies.execution.model import CompiledModel
from netwright.strategies.verification.tolerance import ROUNDING, Loss, discrepancy
from netwright.strategies.verification.trials import Arrays, Trial, perturbed, redrawn

_PERTURBATIONS = 3
# Small results are gathered over several runs, so that their usual size does not depend on the tensor's.
_ORDINARY_ELEMENTS, _MOST_ORDINARY_RUNS = 4096, 512


def on_cpuref(network: INetwork) -> CompiledModel:
    """Compile a network for CpuRef exactly as it stands, with nothing optimized or folded."""
    model: CompiledModel = network.execute_strategy(Executor(["CpuRef"], folds_shapes=False))
    return model


class Oracle:
    """Runs the old layers at fixed shapes, and judges other results against theirs.

    `tolerance` is the rule's. `constrain` makes generated inputs safe for the layers.
    """

    def __init__(self, network: INetwork, tolerance: float, constrain: Callable[[Arrays], Arrays] = dict) -> None:
        self.model, self.constrain = on_cpuref(network), constrain
        self._network, self._tolerance = network, tolerance
        self._ordinary: Arrays | None = None
        kinds = {info.data_type for info in network.input_infos.values()}
        self._rounding = max((ROUNDING.get(kind, 0) for kind in kinds), default=0)
        self._has_16_bits = not kinds.isdisjoint({DataType.FLOAT16, DataType.BFLOAT16})
        self.is_coarse = tolerance > 0 or self._has_16_bits
        """Whether the results are too imprecise to be compared far from ordinary values."""

    def symptom(self, trial: Trial, old: Arrays, new: Arrays) -> str | None:
        """Describe how the `new` results differ from the `old` beyond rounding, or return None.

        A difference gets a second look. Where extreme inputs are too much for the type, only a new overflow counts.
        Otherwise the old layers run again on slightly moved inputs, to show how much they amplify rounding.
        """
        if not self._difference(trial, old, new, []):
            return None
        size = trial.size or 1
        if size != 1 and ((size > 1 and self.is_coarse) or self._leaves_range(trial.inputs)):
            return self._difference(trial, old, {name: _only_overflows(old[name], new[name]) for name in old}, [])
        # A few units in the last place. A tiny value has those of an ordinary one, once it is added to that.
        step = self._rounding / (64 * size if size < 1 else 2 if self._has_16_bits else 8)
        moved = (perturbed(self._network, trial.inputs, step, seed) for seed in range(_PERTURBATIONS if step else 0))
        return self._difference(trial, old, new, [self.model.run(each) for each in moved])

    def _difference(self, trial: Trial, old: Arrays, new: Arrays, others: list[Arrays]) -> str | None:
        """Describe the first output that differs. `others` are the old layers' results on perturbed inputs."""
        is_tiny = (trial.size or 1) < 1
        for name, info in self.model.output_infos.items():
            compare = functools.partial(
                discrepancy, old[name], new[name], info, perturbed=[each[name] for each in others]
            )
            found = compare()
            if found and (self._tolerance or is_tiny):
                ordinary = old if trial.size is None else self._ordinary_results(trial.inputs, old)
                found = compare(loss=Loss.of(ordinary[name], info, self._tolerance, rounds=is_tiny))
            if found:
                return f"{name!r} {found}"
        return None

    def _ordinary_results(self, valid: Arrays, results: Arrays) -> Arrays:
        """Gather elements of each output on standard normal inputs, or `results` if the layers do not take those."""
        if self._ordinary is None:
            rng, fewest = np.random.default_rng(0), min(max(array.size, 1) for array in results.values())
            runs: list[Arrays] = []
            for _ in range(min(_MOST_ORDINARY_RUNS, -(-_ORDINARY_ELEMENTS // fewest))):
                with suppress(NetwrightError):
                    runs.append(self.model.run(self.constrain(redrawn(self._network.input_infos, valid, 1, rng))))
            self._ordinary = {name: np.concatenate([run[name] for run in runs or [results]], None) for name in results}
        return self._ordinary

    def _leaves_range(self, inputs: Arrays) -> bool:
        """Tell whether a value in the old layers overflows, or is too small to keep its digits."""
        exposed = self._network.copy()
        tensors = [slot for layer in exposed.layers if layer.computes for slot in layer.outputs]
        for tensor in (each for each in tensors if each.info.data_type.is_float):
            exposed.add_output(exposed.unique_name(f"inside {len(exposed.outputs)}"), tensor)
        return any(map(_is_out_of_range, on_cpuref(exposed).run(inputs).values()))


def _is_out_of_range(array: Array) -> bool:
    if not DataType.of(array.dtype).is_float:
        return False
    sizes = np.abs(array.astype(np.float64))
    smallest = np.finfo(array.dtype if array.dtype.kind == "f" else np.float32).smallest_normal
    return not np.all(np.isfinite(sizes) & ((sizes == 0) | (sizes >= smallest)))


def _only_overflows(old: Array, new: Array) -> Array:
    """Return `old`, except where it is finite and `new` is not."""
    return np.where(np.isfinite(old) & ~np.isfinite(new), new, old) if old.shape == new.shape else new
