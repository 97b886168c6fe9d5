"""Files to damage, and the verdict on how a reader takes a damaged one."""

import random
import traceback
import warnings
from contextlib import suppress

import numpy as np
import onnx
from flatbuffers import flexbuffers
from onnx import helper, numpy_helper

import netwright as nw
from netwright.core.limits import OverLimit
from netwright.formats.loading import _read_within
from netwright.strategies.serialization.codec import encode_metadata
from netwright.testing import layer_cases
from support import tflite_models
from support.mutations import mutated

SUFFIXES = (".nw", ".onnx", ".tflite", ".armnn")
_LARGEST_SEED = 8192


def write_seeds(folder, suffix, step=1):
    """Every `step`th layer case that the format can hold, and files with what no writer makes."""
    for index, case in enumerate(list(layer_cases())[::step]):
        network = case.network(case.symbolic and index % 3 == 0)
        if index % 10 == 0:
            network.metadata |= {"tflite.file.labels.txt": b"cat\ndog\n", "notes": [1, "two"]}
        with suppress(nw.UnsupportedError), warnings.catch_warnings(action="ignore", category=nw.RoundingWarning):
            nw.save(network, folder / f"case{index}{suffix}")
    if suffix == ".onnx":
        _write_onnx_storage(folder)
    if suffix == ".tflite":
        _write_tflite_storage(folder)


def seeds_in(folder, suffix):
    """The small files. Those written by hand are repeated, to make a tenth of all."""
    paths = [path for path in sorted(folder.glob(f"*{suffix}")) if path.stat().st_size <= _LARGEST_SEED]
    by_hand = [path for path in paths if not path.name.startswith("case")]
    return [path.read_bytes() for path in paths + by_hand * (len(paths) // 10 // max(len(by_hand), 1))]


def mutation(seeds, suffix, seed, number):
    generator = random.Random(f"{suffix} {seed} {number}")
    return mutated(generator.choice(seeds), suffix, generator)


def verdict(path):
    """Either "loaded" or "refused", or else what went wrong."""
    try:
        try:
            network = nw.load(path)
        except nw.NetwrightError as error:
            _check_refusal(path, error)
            return "refused"
        nw.validate(network)
        encode_metadata(network.metadata, "the network")
        names = [network.name, *(each.name for layer in network.layers for each in (layer, *layer.outputs))]
        assert all(isinstance(name, str) for name in names), "a name is not text"
        str(network)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"{error!r:.200} at {place.filename}:{place.lineno}"
    return "loaded"


def _check_refusal(path, error):
    """Running out of memory or stack, or falling through to the last resort of `load`, is a failure too."""
    assert path.name in str(error), f"the file is not named in: {error}"
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_last_resort = frame.f_code is _read_within.__code__
    if is_last_resort and not isinstance(error.__cause__, nw.FileError | nw.UnsupportedError | OverLimit | None):
        raise error.__cause__
    while error := error.__context__:
        if isinstance(error, MemoryError):
            raise error


def _write_onnx_storage(folder):
    """A function, a sparse tensor, external data, a sequence, and a shape that is folded while loading."""
    node, weights = helper.make_node, numpy_helper.from_array(np.ones(4, np.float32), "w")
    (folder / "weights.bin").write_bytes(weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, "weights.bin", 0, 16)
    weights.ClearField("raw_data")
    stored = [numpy_helper.from_array(np.array(value), name) for name, value in {"two": [2], "zero": 0}.items()]
    sparse = helper.make_sparse_tensor(numpy_helper.from_array(np.ones(1, np.float32), "s"), stored[0], [4])
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    function = helper.make_function("local", "F", ["a", "b"], ["c"], [node("Add", ["a", "b"], ["c"])], opsets)
    nodes = [
        node("F", ["x", "w"], ["t"], domain="local"),
        node("F", ["t", "s"], ["u"], domain="local"),
        node("ConstantOfShape", ["two"], ["twos"], value=numpy_helper.from_array(np.array([2.0], np.float32))),
        node("Cast", ["twos"], ["shape"], to=onnx.TensorProto.INT64),
        node("Reshape", ["u", "shape"], ["v"]),
        node("SplitToSequence", ["v"], ["rows"]),
        node("SequenceAt", ["rows", "zero"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, 1, shape) for name, shape in {"x": [4], "y": [1, 2]}.items())
    graph = helper.make_graph(nodes, "storage", [x], [y], [weights, *stored], sparse_initializer=[sparse])
    model = helper.make_model(graph, opset_imports=opsets, functions=[function])
    (folder / "storage.onnx").write_bytes(model.SerializeToString())


def _write_tflite_storage(folder):
    """A sparse tensor, a variable, and a custom operator with options."""
    graph, table = tflite_models.Graph(), tflite_models.table
    segments, indices = (table("Int32Vector", values=values) for values in ([0, 1, 2], [0, 2]))
    columns = table("DimensionMetadata", format=1, array_segments_type=1, array_indices_type=1)
    columns.arraySegments, columns.arrayIndices = segments, indices
    levels = [table("DimensionMetadata", dense_size=2), columns]
    sparsity = table("SparsityParameters", traversal_order=[0, 1], dim_metadata=levels)
    sparse = graph.constant(np.ones(2, np.float32), shape=(2, 3), sparsity=sparsity)
    total = graph.op("ADD", [graph.input(np.ones((2, 3), np.float32)), graph.op("DENSIFY", [sparse])])
    options = flexbuffers.Dumps({"sizes": [1, 2, 3], "mode": "fast", "inner": {"a": 0.5}})
    result = graph.op("Acme", [total, graph.variable((2, 3))], graph.tensor((2, 3)), custom=options)
    tflite_models.write(folder, graph.returning(result)).replace(folder / "storage.tflite")
