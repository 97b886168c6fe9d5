"""Small ONNX models, and comparing what we make of them with ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import netwright as nw

onnxruntime.set_default_logger_severity(4)


def random(*shape, dtype=np.float32):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape).astype(dtype)


def value_info(name, shape, dtype=np.float32):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def make_graph(nodes, inputs, outputs, constants=None, **fields):
    """`inputs` maps names to arrays or to float32 shapes. An output given by name alone has no stated type."""
    return helper.make_graph(
        nodes,
        "graph",
        [
            value_info(name, given.shape, given.dtype) if isinstance(given, np.ndarray) else value_info(name, given)
            for name, given in inputs.items()
        ],
        [onnx.ValueInfoProto(name=output) if isinstance(output, str) else output for output in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()],
        **fields,
    )


def make_model(nodes, inputs, outputs, constants=None, *, opset=18, functions=(), **fields):
    domains = {node.domain for node in nodes} - {""}
    imports = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in sorted(domains))]
    graph = make_graph(nodes, inputs, outputs, constants, **fields)
    return helper.make_model(graph, opset_imports=imports, ir_version=10, functions=functions)


def one_node(op_type, opset, *operands, fed=(0,), outputs=1, **attributes):
    """A model of one node, and its feeds. Operands at the positions `fed` are inputs; None omits one."""
    names = ["" if operand is None else f"x{index}" for index, operand in enumerate(operands)]
    arrays = {name: np.asarray(operand) for name, operand in zip(names, operands, strict=True) if name}
    feeds = {names[index]: arrays.pop(names[index]) for index in fed}
    results = [f"y{index}" for index in range(outputs)]
    node = helper.make_node(op_type, names, results, **attributes)
    return make_model([node], feeds, results, arrays, opset=opset), feeds


def load(model, folder):
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return nw.load(path)


def run(network, feeds):
    return list(nw.compile(network, backends=["CpuRef"], optimize=False).run(feeds).values())


def assert_matches_onnxruntime(model, feeds, folder):
    """Returns the network, for further checks."""
    network = load(model, folder)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(folder / "model.onnx", options).run(None, feeds)
    for got, want in zip(run(network, feeds), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)
    return network


def layer_types(network):
    return [layer.type_name for layer in network.layers if layer.computes]


def refusals(network):
    stand_ins = (layer for layer in network.layers if layer.type_name == "StandIn")
    return [json.loads(layer.descriptor.parameters)["refusal"] for layer in stand_ins]
