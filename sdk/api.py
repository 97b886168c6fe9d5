"""The functions of the front door. Each runs one or two strategies."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from netwright.core import DimLike, INetwork, IRule, require
from netwright.core.files import PathLike
from netwright.core.limits import Limits
from netwright.core.progress import doing
from netwright.formats import writer_for
from netwright.formats.common.input_shapes import as_shapes
from netwright.formats.loading import read_file
from netwright.strategies import CompiledModel, Executor, Optimizer, Report, Validator, Visualizer
from netwright.strategies.comparison.comparer import Side, compared
from netwright.strategies.comparison.inputs import seeded_inputs
from netwright.strategies.comparison.result import Comparison
from netwright.strategies.execution.executor import known_backends
from netwright.strategies.execution.watching import keeping
from netwright.strategies.profiling.profiler import as_first_built, profiled
from netwright.strategies.profiling.result import Profile

__all__ = ["Comparison", "Profile", "compare", "compile", "draw", "load", "optimize", "profile", "save", "validate"]


def validate(network: INetwork) -> None:
    """Raise one `ValidationError` that lists every fault of `network`, if it has any."""
    _network(network, "validate").execute_strategy(Validator(), nested=True)


def optimize(
    network: INetwork,
    rules: Iterable[IRule] | None = None,
    verify: bool = False,
    *,
    inputs: Mapping[str, Any] | None = None,
    report: Report | None = None,
) -> INetwork:
    """A new, portable network with the same results. `rules` replaces the default set.

    With `verify`, each rewrite is run before and after on CpuRef, on generated values or on those that `inputs`
    lead to, and a wrong one raises `VerificationError`. A `report` is filled with what fired.
    """
    optimizer = Optimizer(rules, verify, inputs=inputs, report=report)
    optimized: INetwork = _network(network, "optimize").execute_strategy(optimizer)
    return optimized


def save(network: INetwork, path: PathLike, **options: Any) -> None:
    """Write `network` in the format that the suffix names. If that fails, an old file stays whole.

    `options` are the writer's: `opset` and `signed_weights` for ONNX, `channels_last` for TFLite, and `release` for
    `.armnn`.
    """
    _network(network, "save").execute_strategy(writer_for(_path(path), **options))


@doing("Loading")
def load(
    path: PathLike,
    *,
    shapes: Mapping[str, Iterable[DimLike]] | None = None,
    signature: str | None = None,
    limits: Limits | None = None,
) -> INetwork:
    """Read a network in the format that the suffix names. A file that is over the `limits` is refused.

    `shapes` gives inputs their shapes while the operators are read, as in `shapes={"image": ("batch", 3, 224, 224)}`;
    None leaves an axis as the file has it. `signature` picks one entry point of a model that has several. By default
    the first is loaded, with the rest in `network.other_signatures`.
    """
    require(isinstance(signature, str | None), f"`signature` takes the name of one, not {signature!r:.80}")
    require(isinstance(limits, Limits | None), f"`limits` takes a Limits, as in Limits(rank=40), not {limits!r:.80}")
    return read_file(_path(path), as_shapes(shapes), signature, limits)


def compile(
    network: INetwork,
    backends: Iterable[str] | None = None,
    threads: int | None = None,
    optimize: bool = True,
    *,
    keep: Iterable[str] = (),
    fast_math: bool = True,
    device: int | str | None = None,
    import_memory: bool | None = None,
) -> CompiledModel:
    """Make `network` ready to run. Each layer goes to the first of `backends` that supports it.

    The default is CpuAcc, then CpuRef, with a thread for each core that the process may use.
    The tensors named in `keep` are neither optimized nor fused away: they become further outputs.
    `fast_math` allows Winograd convolution, which is faster but rounds a little more.
    `device` is the number of an OpenCL device, or a part of its name; by default the first GPU is used.
    With `import_memory`, a device works in the arrays given to `run`, and refuses unsuitable ones. By default it does
    so where it can and that saves a copy, and with False never.
    """
    source = keeping(_network(network, "compile"), keep)
    executor = Executor(
        backends,
        threads,
        fast_math=fast_math,
        device=device,
        import_memory=import_memory,
        folds_shapes=optimize,
        source=source if optimize else None,
    )
    final: INetwork = source.execute_strategy(Optimizer()) if optimize else source
    model: CompiledModel = final.execute_strategy(executor)
    for private in {source, final} - {network}:
        private.release_weights()
    return model


@doing("Comparing")
def compare(
    first: INetwork | PathLike,
    second: INetwork | PathLike | None = None,
    inputs: Mapping[str, Any] | None = None,
    *,
    backends: Iterable[str] = ("CpuRef",),
    against: Iterable[str] | None = None,
    tolerance: float = 0.0,
    seed: int = 0,
    threads: int | None = None,
    optimize: bool | None = None,
    device: int | str | None = None,
) -> Comparison:
    """Run two networks or files, or one on two lists of backends, and find the first layer at which they part.

    `first` runs as it is on `backends`. `second` runs on `against`, by default the same list. Without `second`,
    `first` takes its place as `compile` would run it: optimized unless `optimize` is False, and by default on CpuAcc
    and CpuRef. Without `inputs`, they are drawn from `seed`. `tolerance` allows each layer an error beyond
    rounding, as a share of its largest value. Both sides use `device`, which is as for `compile`.
    """
    require(tolerance >= 0, f"`tolerance` is a share of a tensor's largest value, 0 or more, not {tolerance!r}")
    require(not isinstance(second, Mapping), "give the inputs by keyword: compare(network, inputs={...})")
    network = _loaded(first)
    other = network if second is None else _loaded(second)
    if optimize or (optimize is None and second is None):
        other = other.execute_strategy(Optimizer())
    if inputs is None:
        inputs = seeded_inputs(network, seed)
    backends = known_backends(backends)
    against = backends if against is None and second is not None else known_backends(against)
    return compared(Side(network, backends, threads, device), Side(other, against, threads, device), inputs, tolerance)


@doing("Profiling")
def profile(
    model: CompiledModel | INetwork | PathLike,
    inputs: Mapping[str, Any] | None = None,
    *,
    runs: int | None = None,
    seed: int = 0,
    backends: Iterable[str] | None = None,
    threads: int | None = None,
    device: int | str | None = None,
) -> Profile:
    """Time each layer of a compiled model, or of a network or file compiled for `backends`, `threads` and `device`.

    Without `inputs`, they are drawn from `seed`. Without `runs`, a faster model is run more often.
    These are ordinary runs, so they advance the state of a model that has any.
    """
    require(runs is None or (isinstance(runs, int) and runs > 0), f"`runs` must be a positive integer, not {runs!r}")
    if isinstance(model, CompiledModel):
        require(
            backends is None and threads is None and device is None,
            "the model is compiled; give `backends`, `threads` and `device` to `compile`",
        )
    else:
        model = compile(as_first_built(_loaded(model)), backends, threads, device=device)
    return profiled(model, inputs, runs, seed)


def draw(
    network: INetwork,
    path: PathLike,
    *,
    color_by: CompiledModel | Profile | Comparison | Report | None = None,
    before: INetwork | None = None,
) -> None:
    """Write a picture of `network`, as the suffix says: a `.html` page to explore, `.svg`, or Graphviz's `.dot`.

    Colours stand for families of layers, or with `color_by` for the backends of a compiled model, the times of a
    profile, the errors of a comparison or the rules of a report. `before` is an earlier network to draw beside
    this one; without `color_by`, colours then show what changed.
    """
    _network(network, "draw").execute_strategy(Visualizer(_path(path), color_by=color_by, before=before))


def _loaded(value: INetwork | PathLike) -> INetwork:
    return value if isinstance(value, INetwork) else load(value)


def _network(value: INetwork, function: str) -> INetwork:
    require(isinstance(value, INetwork), f"`{function}` takes an INetwork, not {value!r:.80}; `load` reads one")
    return value


def _path(value: PathLike) -> Path:
    require(isinstance(value, str | os.PathLike), f"expected the path of a file, not {value!r:.80}")
    return Path(value)
