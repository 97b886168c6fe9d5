"""Checks for `convert --verify` that a written file gives the network's results, read back and in its runtime."""

import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

import netwright as nw
from netwright.cli.frame import DivergenceError, advising
from netwright.cli.printing import say
from netwright.cli.reports.models import Check, OutputCheck
from netwright.cli.runtimes import RUNTIMES, Arrays, Runs, Runtime, repeated
from netwright.core.files import writing
from netwright.core.graph.traversal import is_stateful
from netwright.core.progress import doing
from netwright.formats.registry import writer_for
from netwright.strategies.comparison.outputs import differences
from netwright.strategies.editing.names import growing_names
from netwright.strategies.execution.arguments import bound_sizes, checked_inputs

_RUNS_WITH_STATE = 3


@attrs.frozen
class _Trial:
    """What a written file is given, and what it has to return."""

    inputs: Arrays
    state: Arrays
    """The first values of the inputs that stand for variables."""
    expected: Runs


def verify_conversion(
    network: nw.INetwork, inputs: Arrays, target: Path, options: Mapping[str, Any]
) -> Iterator[Check]:
    """Write a trial file beside `target`, yield each check, and then raise unless its results agree with the network's.

    The target itself is left alone, since it may be the only copy of the model; the trial has the same bytes.
    """
    with advising("--verify has to run the model; leave it out to convert anyway.", True):
        expected = _expected(network, inputs)
    count = len(expected)
    with writing(target), tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as folder:
        path = Path(folder, target.name)
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # the real save repeats them
                network.execute_strategy(writer := writer_for(path, **options))
        except (nw.UnsupportedError, nw.FileError) as error:
            raise type(error)(str(error).replace(str(path), str(target))) from error
        read_back = nw.load(path)
        trial = _as_written(network, inputs, expected, writer, read_back)
        still_carried = {name: array for name, array in trial.state.items() if name in read_back.input_infos}
        results = _on_reference(read_back, trial.inputs, still_carried, count, network.outputs.names)
        checks = [
            Check("Netwright", nw.__version__, count, _worst(network, trial.expected, results, by_other_kernels=False))
        ]
        yield checks[-1]
        if runtime := _judge(target, network):
            try:
                with doing(f"Running in {runtime.name}"):
                    results = runtime.results(path, trial.inputs, trial.state, count)
            except nw.UnsupportedError as error:
                raise _refusal(target, str(error).replace(str(path), str(target))) from None
            outputs = _worst(network, trial.expected, results, by_other_kernels=True)
            checks.append(Check(runtime.name, str(runtime.version()), count, outputs))
            yield checks[-1]
    if network.other_signatures:
        say(f"Not run: the signatures {list(network.other_signatures)}; --signature picks one to verify alone")
    if any(output.differs for check in checks for output in check.outputs):
        remedy = "convert without --verify, and `netwright compare` finds the first layer that differs"
        raise _refusal(target, f"its results would differ; {remedy}")


def _expected(network: nw.INetwork, inputs: Arrays) -> Runs:
    """Run the network, and one with state several times."""
    count = _RUNS_WITH_STATE if any(map(is_stateful, network.layers)) else 1
    try:
        return _on_reference(network, inputs, {}, count, network.outputs.names)
    except nw.NetwrightError:
        if not growing_names(network):
            raise
    first = _on_reference(network, inputs, {}, 1, network.outputs.names)
    say("Only a first run is verified, since the same inputs do not fit the variables once they have grown")
    return first


@doing("Running")
def _on_reference(network: nw.INetwork, inputs: Arrays, state: Arrays, count: int, order: Sequence[str]) -> Runs:
    """Run a network on CpuRef. The outputs named in `order` come first, since an `.armnn` file has its own order."""
    model = nw.compile(network, ["CpuRef"], optimize=False)
    names = list(dict.fromkeys([*order, *model.output_names]))

    def run(given: Arrays) -> list[nw.Array]:
        results = model.run(given)
        return [results[name] for name in names]

    return repeated(run, inputs, state, count)


def _as_written(
    network: nw.INetwork, inputs: Arrays, expected: Runs, writer: nw.IStrategy, read_back: nw.INetwork
) -> _Trial:
    """Adapt the inputs and the expected outputs to the writer's changes: permuted axes, and state as inputs."""
    infos = network.input_infos
    arrays = checked_inputs(infos, inputs, network.input_defaults)
    sizes = bound_sizes(infos, {name: array.shape for name, array in arrays.items()})
    if frozen := [name for name in inputs if name not in read_back.input_infos]:
        raise nw.InvalidArgumentError(f"the input {frozen[0]!r} keeps its default in this format; give it no --input")
    given = {name: arrays[name].astype(info.data_type.numpy) for name, info in infos.items() if name in inputs}
    outputs = [dict(zip(network.output_infos, run, strict=True)) for run in expected]
    return _Trial(
        _permuted(given, getattr(writer, "input_permutations", {})),
        {each.input: each.first_value(sizes) for each in getattr(writer, "carried", ())},
        [list(_permuted(run, getattr(writer, "output_permutations", {})).values()) for run in outputs],
    )


def _permuted(arrays: Arrays, permutations: Mapping[str, tuple[int, ...]]) -> dict[str, nw.Array]:
    return {name: each.transpose(permutations[name]) if name in permutations else each for name, each in arrays.items()}


def _judge(target: Path, network: nw.INetwork) -> Runtime | None:
    """Return the format's runtime if it can be asked, or else say why only Netwright judges."""
    runtime, suffix = RUNTIMES.get(target.suffix.lower()), target.suffix.lower()
    types = {info.data_type for info in (*network.input_infos.values(), *network.output_infos.values())}
    if runtime and runtime.version() and nw.DataType.BFLOAT16 not in types:
        return runtime
    if runtime:
        cause = "takes no bfloat16 arrays" if runtime.version() else f"is not installed; pip install {runtime.package}"
        say(f"Only Netwright judges, since {runtime.name} {cause}")
    elif suffix != ".nw":
        say(f"Only Netwright judges, since it cannot call the runtime of {suffix} files")
    return None


def _worst(network: nw.INetwork, expected: Runs, found: Runs, *, by_other_kernels: bool) -> list[OutputCheck]:
    """Find each output's worst run."""
    by_run = [differences(network, *pair, by_other_kernels) for pair in zip(expected, found, strict=True)]
    worst = [max(runs, key=lambda each: (each.is_too_large, each.error)) for runs in zip(*by_run, strict=True)]
    return [OutputCheck(each.name, each.error, each.allowed, each.is_too_large) for each in worst]


def _refusal(target: Path, cause: str) -> DivergenceError:
    return DivergenceError(f"{target} was not written, as {cause}")
