"""The functions that users call as `nw.load`, `nw.optimize` and so on. Each runs one or two strategies."""

import os
from collections.abc import Callable, Iterable, Mapping
from io import IOBase
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from netwright.core import BaseDescriptor, DimLike, INetwork, IRule, Layer, require
from netwright.core.files import PathLike
from netwright.core.limits import Limits
from netwright.core.progress import doing
from netwright.formats.common.input_shapes import as_shapes
from netwright.formats.common.memory import source_file
from netwright.formats.loading import read_file
from netwright.formats.pytorch import read_module
from netwright.formats.saving import save_network
from netwright.strategies import CompiledModel, Executor, Legalizer, Optimizer, Report, Validator, Visualizer
from netwright.strategies.comparison.comparer import Side, compare_sides
from netwright.strategies.comparison.result import Comparison
from netwright.strategies.drawing.colors import HasErrors
from netwright.strategies.editing.dimensions import with_sizes
from netwright.strategies.execution.executor import known_backends
from netwright.strategies.execution.observation import with_kept_outputs
from netwright.strategies.export import Export, Exporter
from netwright.strategies.profiling.cost import Cost
from netwright.strategies.profiling.cost_counter import CostCounter
from netwright.strategies.profiling.profiler import profile_model, without_provenance
from netwright.strategies.profiling.result import Profile
from netwright.strategies.sample_inputs import seeded_inputs
from netwright.strategies.weight_quantizer import WeightQuantizer

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = [
    "Comparison",
    "Cost",
    "Profile",
    "compare",
    "compile",
    "cost",
    "draw",
    "export",
    "from_torch",
    "legalize",
    "load",
    "optimize",
    "profile",
    "quantize_weights",
    "save",
    "validate",
]


def validate(network: INetwork) -> None:
    """Check a network and its bodies, and raise one `ValidationError` that lists every fault.

    Args:
        network: The network to check. It is not changed.
    """
    _network(network, "validate").execute_strategy(Validator(), nested=True)


def optimize(
    network: INetwork,
    rules: Iterable[IRule] | None = None,
    verify: bool = False,
    *,
    inputs: Mapping[str, Any] | None = None,
    report: Report | None = None,
) -> INetwork:
    """Return a simpler network with the same results. It suits any backend or format, and `network` is not changed.

    Args:
        network: A valid network.
        rules: The rules to apply until none has more to do. By default, `DEFAULT_RULES`.
        verify: Run each rewrite before and after on CpuRef, and raise `VerificationError` at a wrong one.
        inputs: With `verify`, the network's inputs to check on. By default, values are generated for each rewrite.
        report: A `Report` to fill with the rewrites that were applied.

    Example:
        >>> network = nw.INetwork()
        >>> x = network.add_input("x", nw.TensorInfo((4,)))
        >>> _ = network.add_output("y", L.relu(L.relu(x)))
        >>> [layer.type_name for layer in nw.optimize(network).layers]
        ['Input', 'Activation', 'Output']
    """
    optimizer = Optimizer(rules, verify, inputs=inputs, report=report)
    optimized: INetwork = _network(network, "optimize").execute_strategy(optimizer)
    return optimized


def quantize_weights(
    network: INetwork, bits: int = 8, *, block_size: int | None = None, keep_float: Iterable[str] | str = ()
) -> INetwork:
    """Return a network whose weights are packed integers. Its activations stay floats, so it needs no calibration.

    It takes the constants of products, convolutions and embedding tables, in bodies too, and leaves small ones.

    Args:
        network: A valid network, which is not changed.
        bits: 8 or 4. A convolution with fewer input channels than a block gets 8 bits by channel in any case.
        block_size: How many weights share a scale, as a multiple of 8. By default a channel's, or 32 with 4 bits.
        keep_float: The names of constants to leave as they are, or of layers that read them.

    Example:
        >>> network = nw.trace(lambda x: L.fully_connected(x, np.eye(64)), x=nw.TensorInfo((1, 64)))
        >>> float(nw.compile(nw.quantize_weights(network, bits=4))(np.ones((1, 64))).sum())
        64.0
    """
    quantizer = WeightQuantizer(bits, block_size=block_size, keep_float=keep_float)
    quantized: INetwork = _network(network, "quantize_weights").execute_strategy(quantizer)
    return quantized


def legalize(
    network: INetwork,
    refusal: Callable[[Layer], str | None],
    decompositions: Mapping[type[BaseDescriptor], Callable[..., Any]] | None = None,
    *,
    exact: bool = False,
) -> INetwork:
    """Return a network with the same results and only the layers that you accept, as the writers make for a format.

    One `UnsupportedError` lists the layers that cannot be replaced.

    Args:
        network: A valid network. It is not changed.
        refusal: Given a layer that computes, it returns why that is not wanted, or None.
        decompositions: Your own, by descriptor class, to try before the stock ones. Each takes a descriptor and the
            layer's inputs, and builds the same results or returns None.
        exact: Use no stock decomposition that could change a quantized layer's integers, or what becomes of NaN,
            infinity, huge values or long sums.

    Example:
        >>> network = nw.INetwork()
        >>> _ = network.add_output("y", L.softmax(network.add_input("x", nw.TensorInfo((2, 3)))))
        >>> legal = nw.legalize(network, lambda layer: "we lack it" if layer.type_name == "Softmax" else None)
        >>> sorted({layer.type_name for layer in legal.layers if layer.computes})
        ['ElementwiseBinary', 'ElementwiseUnary', 'Reduce']
    """
    legal: INetwork = _network(network, "legalize").execute_strategy(Legalizer(refusal, decompositions, exact=exact))
    return legal


def save(network: INetwork, path: PathLike | IO[bytes] | IOBase, *, format: str | None = None, **options: Any) -> None:
    """Write a network to a file. If that fails, an old file stays whole.

    Args:
        network: A valid network.
        path: A path, or a binary file, which is left open and gets nothing if the network is refused.
        format: "nw", "onnx", "tflite", "armnn" or a registered one. By default, the suffix of the file's name.
        options: The writer's own: `opset` and `signed_weights` for ONNX, `channels_last` and `target` for TFLite,
            and `release` for `.armnn`.
    """
    save_network(_network(network, "save"), path, format, options)


@doing("Loading")
def load(
    path: "PathLike | bytes | bytearray | memoryview | IO[bytes] | IOBase | ModelProto",
    *,
    format: str | None = None,
    shapes: Mapping[str, Iterable[DimLike]] | None = None,
    signature: str | None = None,
    limits: Limits | None = None,
) -> INetwork:
    """Read a network from a file or from memory.

    Args:
        path: A path, bytes, an ONNX `ModelProto`, or a binary file, which is read from where it stands and left open.
        format: "nw", "onnx", "tflite", "armnn" or a registered one. By default, the suffix of the file's name tells
            it, or without one the content.
        shapes: Shapes that inputs have while the operators are read, such as `{"image": ("batch", 3, 224, 224)}`.
            None leaves an axis as the file has it.
        signature: One entry point of a model that has several. By default the first is loaded, with the rest in
            `network.other_signatures`.
        limits: The most that the file may ask for. By default, `Limits()`.
    """
    require(isinstance(signature, str | None), f"`signature` takes the name of one, not {signature!r:.80}")
    require(isinstance(limits, Limits | None), f"`limits` takes a Limits, as in Limits(rank=40), not {limits!r:.80}")
    wanted = as_shapes(shapes)
    return read_file(source_file(path), format, wanted, signature, limits)


def from_torch(module: Any, example_inputs: Any, dynamic_shapes: Any = None) -> INetwork:
    """Make a network of a PyTorch module, as it computes in `eval` mode, through PyTorch's ONNX exporter.

    Inputs are named after the parameters of `forward`, weights as in the `state_dict`, and scopes after the
    submodules. It needs the `torch` extra.

    Args:
        module: A `torch.nn.Module`. It is left as it was.
        example_inputs: A tensor, a tuple of arguments, or a dict of keyword arguments.
        dynamic_shapes: The sizes that may vary, as `torch.onnx.export` takes them, such as `{"x": {0: "batch"}}`.
            All others are fixed at those of the examples.
    """
    return read_module(module, example_inputs, dynamic_shapes)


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
    """Make a model that is ready to run. Later edits to the network do not affect it.

    Args:
        network: A valid network.
        backends: Each layer goes to the first of these that supports it. By default, CpuAcc and then CpuRef.
        threads: The most that one run keeps busy. By default, one for each core that the process may use.
        optimize: Apply the default rules first.
        keep: Names of tensors that become further outputs, so that they are neither optimized nor fused away.
        fast_math: Allow Winograd convolution, which is faster but rounds a little more.
        device: The number of an OpenCL device, or a part of its name. By default, the first GPU.
        import_memory: Whether a device works in the arrays given to `run`. True refuses unsuitable arrays. By
            default it does so where it can and that saves a copy.

    Example:
        >>> network = nw.INetwork()
        >>> _ = network.add_output("y", network.add_input("x", nw.TensorInfo(("n",))) * 2)
        >>> nw.compile(network).run({"x": [1, 2, 3]})["y"].tolist()
        [2.0, 4.0, 6.0]
    """
    source = with_kept_outputs(_network(network, "compile"), keep)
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


def export(
    network: INetwork,
    path: PathLike,
    *,
    triple: str | None = None,
    cpu: str | None = None,
    optimize: bool = True,
    fast_math: bool = True,
) -> Export:
    """Write CpuAcc's kernels and weights for a network as an object file, with a C header beside it.

    Args:
        network: A valid network of fixed shapes, all of whose layers CpuAcc runs. It is not changed.
        path: The `.o` file. The names in the header start with its name.
        triple: The architecture and system, such as "x86_64-linux-gnu", "aarch64-linux-gnu" or
            "armv7-linux-gnueabihf". By default this machine's.
        cpu: The processor, as Clang names it, such as "cortex-a76". By default this machine's, or with `triple` the
            architecture's baseline.
        optimize, fast_math: As for `compile`.
    """
    exporter = Exporter(path, triple=triple, cpu=cpu, optimize=optimize, fast_math=fast_math)
    written: Export = _network(network, "export").execute_strategy(exporter)
    return written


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
    """Run two networks, or one on two lists of backends, and find the first layer at which their results part.

    Args:
        first: A network or a file. It runs as it is, on `backends`.
        second: Another, to run on `against`. By default, `first` as `compile` would run it.
        inputs: The arrays that both are given. By default they are drawn from `seed`.
        backends: Those of the first side.
        against: Those of the second side. By default `backends` with a `second`, and CpuAcc and CpuRef without.
        tolerance: The error that each layer may have beyond rounding, as a share of its largest value.
        seed: For the inputs that are drawn.
        threads: As for `compile`.
        optimize: Whether to optimize the second side. By default, only when there is no `second`.
        device: As for `compile`. Both sides use it.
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
    sides = Side(network, backends, threads, device), Side(other, against, threads, device)
    comparison = compare_sides(*sides, inputs, tolerance)
    for private in (each for each in (network, other) if each is not first and each is not second):
        private.release_weights()
    return comparison


@doing("Profiling")
def cost(network: INetwork, *, sizes: Mapping[str, int] | None = None) -> Cost:
    """Count the multiply-adds, the parameters and the peak memory of activations, without a run or reading weights.

    Args:
        network: The network to count. It is not changed.
        sizes: Numbers for named sizes, as in `{"batch": 1}`. A figure that depends on others is an expression.

    Example:
        >>> network = nw.trace(lambda x: L.fully_connected(x, np.ones((4, 8))), x=nw.TensorInfo(("batch", 8)))
        >>> nw.cost(network)
        Cost(macs=32*batch, parameters=32, peak_bytes=48*batch)
        >>> nw.cost(network, sizes={"batch": 10}).macs
        320
    """
    sized = with_sizes(network, {} if sizes is None else sizes)
    result: Cost = sized.execute_strategy(CostCounter())
    if sized is not network:
        sized.release_weights()
    return result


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
    """Time each layer of a model. These are ordinary runs, so they advance the state of a model that has any.

    Args:
        model: A compiled model, or a network or a file to compile.
        inputs: The arrays to run on. By default they are drawn from `seed`, with a batch of 1. Other sizes that vary
            get a usual value, such as 224 for the sides of an image, and a warning.
        runs: How many to time. By default, a faster model is run more often.
        seed: For the inputs that are drawn.
        backends: As for `compile`, if `model` is not compiled yet.
        threads: Likewise.
        device: Likewise.
    """
    require(runs is None or (isinstance(runs, int) and runs > 0), f"`runs` must be a positive integer, not {runs!r}")
    if isinstance(model, CompiledModel):
        require(
            backends is None and threads is None and device is None,
            "the model is compiled; give `backends`, `threads` and `device` to `compile`",
        )
    else:
        private = without_provenance(_loaded(model))
        model = compile(private, backends, threads, device=device)
        private.release_weights()
    return profile_model(model, inputs, runs, seed)


def draw(
    network: INetwork,
    path: PathLike,
    *,
    color_by: CompiledModel | Profile | Comparison | Report | HasErrors | Mapping[str, float] | None = None,
    before: INetwork | None = None,
    depth: int | None = None,
) -> None:
    """Write a picture of a network, valid or not.

    Args:
        network: The network to draw, with its bodies.
        path: A `.html` page to explore, an `.svg`, or Graphviz's `.dot`.
        color_by: What colours stand for: the backends of a compiled model, the times of a profile, the errors of a
            comparison or of a quantization report, the rules of a report, or a dict's number for each layer's name.
            By default, families of layers.
        before: An earlier network to draw beside this one. Without `color_by`, colours then show what changed.
        depth: How many levels of scopes to show, the last as closed boxes; 0 ignores scopes. By default SVG and DOT
            have all open, and the page chooses a first view.
    """
    _network(network, "draw").execute_strategy(Visualizer(_path(path), color_by=color_by, before=before, depth=depth))


def _loaded(value: INetwork | PathLike) -> INetwork:
    return value if isinstance(value, INetwork) else load(value)


def _network(value: INetwork, function: str) -> INetwork:
    require(isinstance(value, INetwork), f"`{function}` takes an INetwork, not {value!r:.80}; `load` reads one")
    return value


def _path(value: PathLike) -> Path:
    require(isinstance(value, str | os.PathLike), f"expected the path of a file, not {value!r:.80}")
    return Path(value)
