"""Small TFLite models, and comparing what we make of them with LiteRT's reference kernels.

graph = Graph()
x = graph.input(random(1, 4))                                   # the array is also what it is run on
y = graph.op("ADD", [x, random(4)], Add=dict(fused_activation_function=1))   # arrays become constants
assert_matches_litert(tmp_path, graph.returning(y))
"""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import netwright as nw


def random(*shape, dtype=np.float32):
    """Normal floats, or integers from the whole range of a narrow type."""
    generator = np.random.default_rng([len(shape), *shape])
    if np.dtype(dtype).kind == "f":
        return generator.standard_normal(shape).astype(dtype)
    low, high = max(np.iinfo(dtype).min + 1, -32767), min(np.iinfo(dtype).max, 32767)
    return generator.integers(low, high, shape, endpoint=True).astype(dtype)


def ints(*values):
    return np.array(values, np.int32)


def table(kind, **fields):
    """A table of the schema, from fields in the schema's own spelling."""
    result = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        first, *others = name.split("_")
        name = first + "".join(map(str.capitalize, others))
        assert hasattr(result, name), f"{kind} has no field {name}"
        setattr(result, name, value)
    return result


class Graph:
    """A subgraph. Its tensors are Python ints; None is an input that is left out."""

    def __init__(self, name="main"):
        self.table = table("SubGraph", name=name, tensors=[], inputs=[], outputs=[], operators=[])
        self.feeds, self.data, self.codes = [], {}, []

    def tensor(self, shape=(), dtype=np.float32, q=None, name=None, **fields):
        """`q` is (scale, zero point) or (scales, zero points, axis). `dtype` may be a name such as "RESOURCE"."""
        index = len(self.table.tensors)
        if q:
            scales = np.ravel(q[0]).tolist()
            points = np.broadcast_to(q[1], len(scales)).tolist()
            axis = q[2] if len(q) > 2 else 0
            fields["quantization"] = table(
                "QuantizationParameters", scale=scales, zero_point=points, quantized_dimension=axis
            )
        kind = getattr(schema.TensorType, dtype if isinstance(dtype, str) else np.dtype(dtype).name.upper())
        name = f"t{index}" if name is None else name
        self.table.tensors.append(table("Tensor", shape=list(shape), type=kind, name=name, **fields))
        return index

    def input(self, array, q=None, **fields):
        self.feeds.append(np.asarray(array))
        self.table.inputs.append(self.tensor(np.shape(array), self.feeds[-1].dtype, q, **fields))
        return self.table.inputs[-1]

    def constant(self, array, q=None, **fields):
        index = self.tensor(**{"shape": array.shape, "dtype": array.dtype, "q": q, **fields})
        self.data[index] = np.frombuffer(array.tobytes(), np.uint8)
        return index

    def variable(self, shape, dtype=np.float32, q=None):
        return self.tensor(shape, dtype, q, is_variable=True)

    def op(self, name, inputs, outputs=None, *, custom=None, intermediates=None, version=1, **options):
        """Add an operator, and return `outputs`: a tensor or a list, by default one typed like the first input.

        Options are given under their table's name, as in `Conv2D=dict(stride_w=1)`. `custom` is the bytes of
        a custom operator's options.
        """
        inputs = [-1 if i is None else i if type(i) is int else self.constant(np.asarray(i)) for i in inputs]
        if outputs is None:
            outputs, first = self.tensor(), self.table.tensors[inputs[0]]
            self.table.tensors[outputs].type, self.table.tensors[outputs].quantization = first.type, first.quantization
        operator = table("Operator", inputs=inputs, outputs=np.ravel(outputs).tolist(), intermediates=intermediates)
        for kind, fields in options.items():
            kind += "Options"
            union = "Options" if hasattr(schema.BuiltinOptions, kind) else "Options2"
            setattr(operator, f"builtin{union}Type", getattr(getattr(schema, f"Builtin{union}"), kind))
            setattr(operator, f"builtin{union}", table(kind, **fields))
        number = getattr(schema.BuiltinOperator, name if custom is None else "CUSTOM")
        code = table("OperatorCode", builtin_code=number, deprecated_builtin_code=min(number, 127), version=version)
        if custom is not None:
            code.customCode, operator.customOptions = name, list(custom)
        self.codes.append(code)
        self.table.operators.append(operator)
        return outputs

    def returning(self, *outputs):
        self.table.outputs = list(outputs)
        return self


def make_model(*graphs, **fields):
    model = table("Model", version=3, buffers=[table("Buffer")], operator_codes=[], **fields)
    model.subgraphs = [graph.table for graph in graphs]
    for graph in graphs:
        for index, data in graph.data.items():
            graph.table.tensors[index].buffer = len(model.buffers)
            model.buffers.append(table("Buffer", data=data))
        for operator, code in zip(graph.table.operators, graph.codes, strict=True):
            operator.opcodeIndex = len(model.operatorCodes)
            model.operatorCodes.append(code)
    return model


def write(folder, model, *more_graphs):
    """Save a model, or the model of these graphs, under a new name."""
    builder = flatbuffers.Builder()
    model = make_model(model, *more_graphs) if isinstance(model, Graph) else model
    builder.Finish(model.Pack(builder), b"TFL3")
    path = folder / f"model{len(list(folder.iterdir()))}.tflite"
    path.write_bytes(builder.Output())
    return path


def run_litert(path, *runs):
    """For each list of input arrays, the list of outputs. State carries over."""
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    for detail, array in zip(interpreter.get_input_details(), runs[0], strict=True):
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    results = []
    for feeds in runs:
        for detail, array in zip(interpreter.get_input_details(), feeds, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        results.append([interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()])
    return results


def run_netwright(path, *runs, optimize=False):
    model = nw.compile(nw.load(path), backends=["CpuRef"], optimize=optimize)
    return [list(model.run(dict(zip(model.input_names, feeds, strict=True))).values()) for feeds in runs]


def assert_matches_litert(folder, *graphs, runs=1, feeds=None, steps=0, tolerance=1e-5):
    """Floats agree within `tolerance` and integers within `steps`, in each of `runs`. Returns the file's path."""
    path, all_feeds = write(folder, *graphs), [graphs[0].feeds if feeds is None else feeds] * runs
    for ours, theirs in zip(run_netwright(path, *all_feeds), run_litert(path, *all_feeds), strict=True):
        for actual, expected in zip(ours, theirs, strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            rtol, atol = (tolerance, tolerance) if expected.dtype.kind == "f" else (0, steps)
            np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol)
    return path
