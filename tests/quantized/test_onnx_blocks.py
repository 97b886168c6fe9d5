"""Weights in blocks: what ONNX Runtime gives, and that they stay packed and are written back as they came."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import netwright as nw
from netwright import layers as L
from support.onnx_models import layer_types, load, make_graph, make_model, one_node, random, refusals, run

MICROSOFT = "com.microsoft"


def integers(kind, *shape):
    dtype = np.dtype(getattr(ml_dtypes, kind, kind))
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(int(limits.min), int(limits.max) + 1, shape).astype(dtype)


def operators(path):
    """Each node's operator, attributes and constant operands."""
    graph = onnx.load(path).graph
    stored = {
        each.name: (each.data_type, list(each.dims), numpy_helper.to_array(each).tolist()) for each in graph.initializer
    }
    return [
        (node.op_type, {a.name: a.i for a in node.attribute}, [stored.get(name) for name in node.input])
        for node in graph.node
    ]


def check(model, feeds, folder, is_same=True, tolerance=1e-4):
    """Compare with ONNX Runtime as read, compiled, and after .nw, `optimize` and saving as ONNX again."""

    def expect(results):
        np.testing.assert_allclose(results[0], want, rtol=tolerance, atol=tolerance * np.abs(want).max(), strict=True)

    def peer(path):
        options = onnxruntime.SessionOptions()
        # Its fusion of DequantizeLinear and MatMul rounds the input to 8 bits, and is wrong for these sizes of int2.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(path, options).run(None, feeds)

    network = load(model, folder)
    (want,) = peer(folder / "model.onnx")
    expect(run(network, feeds))
    nw.save(network, folder / "kept.nw")
    network = nw.optimize(nw.load(folder / "kept.nw"))
    assert "DequantizePacked" in layer_types(network)
    nw.save(network, folder / "again.onnx")
    expect(peer(folder / "again.onnx"))
    assert operators(folder / "again.onnx") == operators(folder / "model.onnx") or not is_same
    return network


def n_bits(bits=4, depth=64, block=16, points=None, groups=None, bias=False, dtype=np.float32, **attributes):
    blocks = -(-depth // block)
    values = integers("uint8", 5, blocks * block) >> (8 - bits)
    values[:, depth:] = 0
    data = (values.reshape(5, blocks, -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)
    if points == "packed":
        points = integers("uint8", 5, -(-blocks * bits // 8))
        points[:, -1] >>= -blocks * bits % 8
    elif points == "real":
        points = (random(5, blocks) + 2 ** (bits - 1)).astype(dtype)
    operands = [random(2, 3, depth, dtype=dtype), data, random(5, blocks, dtype=dtype), points, groups]
    operands += [random(5, dtype=dtype)] * bias
    while operands[-1] is None:
        operands.pop()
    attributes |= {"K": depth, "N": 5, "bits": bits, "block_size": block}
    return one_node("MatMulNBits", 17, *operands, domain=MICROSOFT, **attributes)


@pytest.mark.parametrize(
    "options",
    [
        *({"bits": bits, "points": points} for bits in (2, 4, 8) for points in (None, "packed")),
        {"depth": 37, "points": "packed", "bias": True},
        {"depth": 20, "block": 32, "accuracy_level": 1},
        {"points": "real"},
    ],
    ids=str,
)
def test_matmul_n_bits(options, tmp_path):
    check(*n_bits(**options), tmp_path)


def test_matmul_n_bits_in_float16(tmp_path):
    check(*n_bits(dtype=np.float16, points="packed"), tmp_path, tolerance=2e-3)


def test_groups_that_are_not_neighbours(tmp_path):
    groups = np.random.default_rng(0).permutation(np.arange(64, dtype=np.int32) // 16)
    check(*n_bits(groups=groups), tmp_path, is_same=False)
    assert "g_idx" in refusals(load(n_bits(groups=np.zeros(64, np.int32))[0], tmp_path))[0]


def test_weights_of_the_wrong_size_are_a_fault_of_the_file(tmp_path):
    model, _ = n_bits()
    next(each for each in model.graph.node[0].attribute if each.name == "N").i = 6
    with pytest.raises(nw.FileError, match="B has 160 bytes, but needs 192"):
        load(model, tmp_path)


@pytest.mark.parametrize("has_points", [False, True])
@pytest.mark.parametrize(
    ("kind", "bits", "gather_axis", "quantize_axis"),
    [("uint8", 2, 0, 1), ("uint8", 4, 0, 1), ("uint8", 8, 0, 1), ("int4", 4, 0, 1), ("uint4", 4, 1, 0)],
)
def test_gather_block_quantized(kind, bits, gather_axis, quantize_axis, has_points, tmp_path):
    attributes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis, "block_size": 16}
    if kind == "uint8":
        data, scales, points = integers(kind, 7, 8 * bits), random(7, 4), integers(kind, 7, bits // 2)
        attributes["bits"] = bits
    else:
        data, scales, points = (
            each.T if gather_axis else each for each in (integers(kind, 7, 37), random(7, 3), integers(kind, 7, 3))
        )
    operands = [data, np.array([[6, 0], [-2, 3]]), scales, points][: 3 + has_points]
    check(
        *one_node(
            "GatherBlockQuantized", 17 if kind == "uint8" else 21, *operands, fed=(1,), domain=MICROSOFT, **attributes
        ),
        tmp_path,
    )


def test_a_table_that_is_the_weights_of_a_product_too(tmp_path):
    constants = {"w": integers("uint8", 7, 2, 8), "s": random(7, 2), "rows": np.array([7, 16])}
    sizes = {"domain": MICROSOFT, "bits": 4, "block_size": 16}
    nodes = [
        helper.make_node("Reshape", ["w", "rows"], ["table"]),
        helper.make_node("GatherBlockQuantized", ["table", "x", "s"], ["h"], **sizes),
        helper.make_node("MatMulNBits", ["h", "w", "s"], ["y"], K=32, N=7, **sizes),
    ]
    feeds = {"x": np.array([3, 1])}
    check(make_model(nodes, feeds, ["y"], constants), feeds, tmp_path, is_same=False)
    assert [each[0] for each in operators(tmp_path / "again.onnx")] == ["GatherBlockQuantized", "MatMulNBits"]


def dequantized_product(kind, scales, has_points, **attributes):
    constants = {"w": integers(kind, 37, 5), "s": random(*scales)} | (
        {"z": integers(kind, *scales)} if has_points else {}
    )
    nodes = [
        helper.make_node("DequantizeLinear", list(constants), ["real"], **attributes),
        helper.make_node("MatMul", ["x", "real"], ["y"]),
    ]
    feeds = {"x": random(3, 37)}
    return make_model(nodes, feeds, ["y"], constants, opset=25 if kind.endswith("2") else 21), feeds


@pytest.mark.parametrize("has_points", [False, True])
@pytest.mark.parametrize(
    ("kind", "scales", "attributes"),
    [
        *((kind, (3, 5), {"axis": 0, "block_size": 16}) for kind in ("int4", "uint4", "int8", "uint8", "int2")),
        ("int4", (37, 2), {"axis": 1, "block_size": 3}),
        ("int4", (5,), {"axis": 1}),
        ("uint4", (), {}),
    ],
    ids=str,
)
def test_dequantize_linear(kind, scales, attributes, has_points, tmp_path):
    check(*dequantized_product(kind, scales, has_points, **attributes), tmp_path)


def test_narrow_weights_that_the_branches_of_an_if_share(tmp_path):
    model, feeds = dequantized_product("int4", (3, 5), True, axis=0, block_size=16)
    (want,) = run(load(model, tmp_path), feeds)
    branch = make_graph(model.graph.node, {}, ["y"])
    model.graph.input.append(helper.make_tensor_value_info("flag", onnx.TensorProto.BOOL, []))
    model.graph.output[0].name = "result"
    del model.graph.node[:]
    model.graph.node.append(helper.make_node("If", ["flag"], ["result"], then_branch=branch, else_branch=branch))
    np.testing.assert_array_equal(run(load(model, tmp_path), feeds | {"flag": np.array(True)})[0], want)


@pytest.mark.parametrize("points", [1, 0.5])
def test_blocks_along_two_axes_are_written(points, tmp_path):
    values, scales, network = integers("int4", 6, 8).astype(np.int8), random(2, 2), nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((6, 8)))
    network.add_output("y", x * L.packed_weights(network, values, scales, points, bits=4))
    nw.save(network, tmp_path / "model.onnx")
    (got,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": np.ones((6, 8), np.float32)})
    np.testing.assert_allclose(got, (values - points) * np.kron(scales, np.ones((3, 4))), rtol=1e-6)


@pytest.mark.parametrize("block", [32, 64])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_built_weights_are_right_at_onnx_runtimes_default_settings(bits, block, tmp_path):
    values, scales, network = integers(f"int{bits}", 6, 64).astype(np.int8), random(6, 64 // block), nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((3, 64)))
    network.add_output("y", L.fully_connected(x, L.packed_weights(network, values, scales, bits=bits)))
    nw.save(network, tmp_path / "model.onnx")
    assert "DequantizeLinear" in [each[0] for each in operators(tmp_path / "model.onnx")]
    (got,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": random(3, 64)})
    want = random(3, 64) @ (values * scales.repeat(block, 1)).T
    np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())
