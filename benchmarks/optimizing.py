"""Race `nw.optimize` against `onnxscript.optimizer` on a chain of Mul, Identity, Relu and Add."""

import argparse
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import onnxscript.optimizer
from measuring import fastest, finish, timed
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import netwright as nw

LEAST_SPEEDUP = 10
SHAPE = (1, 8)
# The factor and the addend. Both tools drop a product by one and a sum with zero.
VARIANTS = {"x * 1 + 0": (1.0, 0.0), "x * 0.999 + 0.01": (0.999, 0.01)}


def chain(size, factor, addend):
    steps = [("Mul", "factor"), ("Identity",), ("Relu",), ("Add", "addend")] * (size // 4)
    nodes = [helper.make_node(op, [f"t{n}", *rest], [f"t{n + 1}"]) for n, (op, *rest) in enumerate(steps)]
    first, last = (helper.make_tensor_value_info(f"t{n}", onnx.TensorProto.FLOAT, SHAPE) for n in (0, len(steps)))
    values = {"factor": factor, "addend": addend}
    constants = [numpy_helper.from_array(np.array(value, np.float32), name) for name, value in values.items()]
    graph = helper.make_graph(nodes, "chain", [first], [last], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def check_results(model, network):
    inputs = {"t0": np.random.default_rng(0).standard_normal(SHAPE, np.float32)}
    (expected,) = ReferenceEvaluator(model).run(None, inputs)
    (result,) = nw.compile(network, ["CpuRef"], optimize=False).run(inputs).values()
    np.testing.assert_allclose(result, expected, rtol=1e-4)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    misses = []
    print(f"onnxscript {version('onnxscript')}, {arguments.layers:,} nodes")
    print(f"{'chain':18}{'onnxscript':>11}{'left':>6}{'load':>9}{'optimize':>10}{'left':>6}{'ratio':>8}")
    for name, constants in VARIANTS.items():
        model = chain(arguments.layers, *constants)
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, path := Path(folder, "chain.onnx"))
            loading, network = fastest(arguments.repeats, nw.load, path), nw.load(path)
        ours, optimized = fastest(arguments.repeats, nw.optimize, network), nw.optimize(network)
        check_results(model, optimized)
        runs = [timed(onnxscript.optimizer.optimize, model) for _ in range(arguments.repeats)]
        theirs, their_nodes = min(seconds for seconds, _ in runs), len(runs[0][1].graph.node)
        layers = sum(layer.computes for layer in optimized.layers)
        print(f"{name:18}{theirs:10.3f}s{their_nodes:6}{loading:8.3f}s{ours:9.3f}s{layers:6}{theirs / ours:8.1f}")
        if theirs < LEAST_SPEEDUP * ours:
            misses.append(f"optimizing {name} is {theirs / ours:.1f} times as fast, under {LEAST_SPEEDUP}")
    finish(misses)


if __name__ == "__main__":
    main()
