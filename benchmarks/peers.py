"""Netwright's time divided by that of other runtimes, and its share of the processor's multiply-add peak.

ONNX files go to ONNX Runtime and OpenVINO, and TFLite files to LiteRT. By default, a ResNet-50 with seeded weights.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import attrs
import numpy as np
import onnx
from measuring import finish
from onnx import helper, numpy_helper

import netwright as nw
from netwright.backends.cpu import KernelSpec, host_target
from netwright.backends.cpu.runtime.launch import Launch
from netwright.backends.cpu.runtime.program import Program
from netwright.cli.arguments import dimension_sizes
from netwright.strategies.profiling.timing import durations
from netwright.strategies.sample_inputs import sample_inputs, sample_shapes

# As a share of an output's largest value. Integers must be equal.
FLOAT_TOLERANCE = 1e-3


@attrs.frozen
class MultiplyAdds(KernelSpec):
    """Independent multiply-adds on registers: enough at a time to hide their latency."""

    rounds: int
    sums: int

    @property
    def cost(self):
        return self.rounds * self.sums

    def emit(self, k):
        data = k.buffer(0)
        for _ in k.tasks(1):
            factor, sums = data.load(), [k.variable((data + n * k.lanes).load()) for n in range(self.sums)]
            for _ in k.range(0, self.rounds):
                for each in sums:
                    each.value = factor.multiply_add(factor, each.value)
            for n, each in enumerate(sums):
                (data + n * k.lanes).store(each.value)


def peak_of_a_core():
    """In operations a second."""
    target = host_target()
    spec = MultiplyAdds(rounds=1_000_000, sums=target.registers * 3 // 4)
    program = Program([Launch(spec, [np.zeros(spec.sums * target.lanes, np.float32)], target)])
    # Back to back: after other work, the core takes milliseconds to reach its full rate.
    return 2 * spec.cost * target.lanes / min(durations(program.execute, None, budget=0.08))


def onnx_runtime(path, inputs, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def open_vino(path, inputs, threads):
    sys.modules["openvino_telemetry"] = None  # otherwise the import sends usage statistics
    import openvino

    # Where the processor has bfloat16, OpenVINO would compute in that.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    model = openvino.compile_model(path, "CPU", settings)
    return lambda: model(inputs).to_tuple()


def lite_rt(path, inputs, threads, kernels="AUTO"):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=OpResolverType[kernels])
    arrays = dict(zip((each["index"] for each in interpreter.get_input_details()), inputs.values(), strict=True))
    results = [each["index"] for each in interpreter.get_output_details()]
    for index, array in arrays.items():
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()

    def invoke():
        for pair in arrays.items():
            interpreter.set_tensor(*pair)
        interpreter.invoke()
        return list(map(interpreter.get_tensor, results))

    return invoke


PEERS = {".onnx": {"ONNX Runtime": onnx_runtime, "OpenVINO": open_vino}, ".tflite": {"LiteRT": lite_rt}}


def write_resnet50(path):
    """As exporters write it: NCHW, with the batch normalizations folded."""
    rng, nodes, weights = np.random.default_rng(0), [], []

    def node(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def constant(*shape):
        array = rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:])))
        weights.append(numpy_helper.from_array(array, f"w{len(weights)}"))
        return weights[-1].name

    def conv(x, before, after, size=1, stride=1):
        kernels = constant(after, before, size, size)
        return node("Conv", x, kernels, constant(after), strides=[stride] * 2, pads=[size // 2] * 4)

    x = node("MaxPool", node("Relu", conv("image", 3, 64, 7, 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    channels = 64
    for width, strides in (64, [1] * 3), (128, [2] + [1] * 3), (256, [2] + [1] * 5), (512, [2] + [1] * 2):
        for stride in strides:
            y = node("Relu", conv(node("Relu", conv(x, channels, width)), width, width, 3, stride))
            shortcut = x if channels == 4 * width else conv(x, channels, 4 * width, 1, stride)
            x, channels = node("Relu", node("Add", conv(y, width, 4 * width), shortcut)), 4 * width
    x = node("Gemm", node("Flatten", node("GlobalAveragePool", x)), constant(1000, channels), transB=1)
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, (1, 3, 224, 224))
    logits = helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, (1, 1000))
    graph = helper.make_graph(nodes, "resnet50", [image], [logits], weights)
    onnx.save(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def agree(ours, theirs):
    tolerance = FLOAT_TOLERANCE if theirs.dtype.kind == "f" else 0
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    allowed = tolerance * np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=0, atol=allowed, equal_nan=True)


def turn(run):
    time.sleep(0.1)  # the threads of the runtime before spin for a while
    return statistics.median(durations(run, None, budget=0.05))


def seeded_inputs(infos, dims):
    """`dims` are NAME=SIZE, and may name the sizes of other models."""
    own = {dim for info in infos.values() for dim in info.shape}
    sizes = {name: size for name, size in dimension_sizes(dims).items() if name in own}
    return sample_inputs(infos, sample_shapes(infos, sizes, {}), seed=0)


def misses_of(path, options):
    start = time.perf_counter()
    model = nw.compile(nw.load(path), threads=options.threads)
    inputs = seeded_inputs(model.input_infos, options.dim)
    results = model.run(inputs).values()
    first = time.perf_counter() - start
    peers = {name: make(path, inputs, options.threads) for name, make in PEERS[path.suffix].items()}
    turns, peak = [], 0
    for _ in range(options.rounds):
        turns.append([turn(run) for run in (lambda: model.run(inputs), *peers.values())])
        peak = max(peak, peak_of_a_core())  # in the same rounds, since the clock's speed drifts
    turns = np.array(turns)
    seconds = np.median(turns, axis=0)
    rate = sum(row.operations for row in nw.profile(model, inputs, runs=1).rows) / seconds[0]
    print(
        f"{path.name}: {seconds[0] * 1e3:.3f} ms, {rate / 1e9:.1f} GFLOP/s, {rate / peak / options.threads:.0%} of "
        f"a float32 peak of {peak / 1e9:.0f} a core, first result in {first:.1f} s"
    )
    for column, (name, run) in enumerate(peers.items(), start=1):
        ratio = np.median(turns[:, 0] / turns[:, column])
        print(f"  {ratio:.2f} of the time of {name} ({seconds[column] * 1e3:.3f} ms)", flush=True)
        if ratio > options.at_most:
            yield f"{path.name} takes {ratio:.2f} of the time of {name}"
        # LiteRT's fast kernels round otherwise than its reference ones, which are the ones that we follow.
        expected = (lite_rt(path, inputs, 1, "BUILTIN_REF") if name == "LiteRT" else run)()
        if not all(agree(*pair) for pair in zip(results, expected, strict=True)):
            yield f"{path.name} gives other results than {name}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help=".onnx or .tflite files")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9, help="the turns that each runtime gets")
    parser.add_argument("--dim", action="append", default=[], metavar="NAME=SIZE", help="a symbolic size")
    parser.add_argument("--at-most", type=float, default=1.0, help="the target for each ratio")
    options = parser.parse_args()
    if min(options.threads, options.rounds) < 1 or any(path.suffix not in PEERS for path in options.models):
        parser.error("models are .onnx or .tflite files, and --threads and --rounds are at least 1")
    print(f"{host_target().cpu}, {options.threads} thread(s)")
    with tempfile.TemporaryDirectory() as folder:
        paths = options.models or [write_resnet50(Path(folder) / "resnet50.onnx")]
        try:
            finish([miss for path in paths for miss in misses_of(path, options)])
        except nw.NetwrightError as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
