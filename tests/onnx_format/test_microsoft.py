"""The fused operators of `com.microsoft`, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import netwright as nw
from support.onnx_models import load, make_model, one_node, refusals, run, value_info

B, S, P, HEADS, SIZE = 2, 5, 7, 3, 16
WIDE = HEADS * SIZE
NAMES = {B: "batch", S: "new", P: "past", P + S: "total"}
"""The sizes of inputs that get names."""
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def ints(values):
    return np.array(values, np.int32)


def marks(*shape):
    return RNG.integers(0, 2, shape, np.int32)


class Fixed:
    """An operand that is a constant of the model. The others are its inputs."""

    def __init__(self, array):
        self.array = np.asarray(array)


def model_of(op_type, operands, outputs=1, named=False, **attributes):
    names = ["" if operand is None else f"x{index}" for index, operand in enumerate(operands)]
    given = {name: operand for name, operand in zip(names, operands, strict=True) if name}
    constants = {name: each.array for name, each in given.items() if isinstance(each, Fixed)}
    feeds = {name: np.asarray(each) for name, each in given.items() if name not in constants}
    results = [f"y{index}" for index in range(outputs)]
    node = helper.make_node(op_type, names, results, domain="com.microsoft", **attributes)
    model = make_model([node], feeds, [*results[:3], *(value_info(name, None) for name in results[3:])], constants)
    for input in model.graph.input if named else ():
        for dim in input.type.tensor_type.shape.dim[-4:]:
            if dim.dim_value in NAMES:
                dim.dim_param = NAMES[dim.dim_value]
    return model, feeds


def expected_of(model, feeds):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def assert_close(results, expected):
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-5, strict=True)


X, BIAS = normal(B, S, WIDE), Fixed(normal(3 * WIDE))
WEIGHTS = Fixed(normal(WIDE, 3 * WIDE) / 6)
STACKED, SCORES = normal(2, B, HEADS, P, SIZE), normal(1, HEADS, S, P + S)
LEFT_PADDED = ints([[0, 0, 1, 1, 1], [1] * S])
TABLES = Fixed(normal(20, SIZE // 2)), Fixed(normal(20, SIZE // 2))
HALF_TABLES = Fixed(normal(20, SIZE // 4)), Fixed(normal(20, SIZE // 4))
PLACES = RNG.integers(0, 20, (B, S))


def attention(*rest, **attributes):
    return "Attention", [X, WEIGHTS, BIAS, *rest], {"num_heads": HEADS, **attributes}


def quantized_attention(scale, zero_point, mask=None, past=None, **attributes):
    input, weights = RNG.integers(0, 256, X.shape, np.uint8), RNG.integers(-60, 60, (WIDE, 3 * WIDE), np.int8)
    operands = [input, Fixed(weights), BIAS, np.float32(0.01), Fixed(scale), mask, np.uint8(120), zero_point, past]
    return "QAttention", operands, {"num_heads": HEADS, **attributes}


def multi_head(*rest, keys=S, queries=S, **attributes):
    operands = [normal(B, queries, WIDE), normal(B, keys, WIDE), normal(B, keys, WIDE), *rest]
    return "MultiHeadAttention", operands, {"num_heads": HEADS, **attributes}


def grouped(lengths, new, past, *rest, total=None, packed=False, shares=False, **attributes):
    """Six query heads and three of keys. Each item ends at its length, and `past` is the size of the cache."""
    batch = len(lengths)
    operands = [normal(batch, new, count * WIDE) for count in ((4,) if packed else (2, 1, 1))] + [None] * 2 * packed
    if shares:
        operands[1:] = [normal(batch, 0, WIDE)] * 2
    operands += [None if past is None else normal(batch, HEADS, past, SIZE) for _ in range(2)]
    operands += [ints(lengths) - 1, np.int32(total or max(lengths)), *rest]
    return "GroupQueryAttention", operands, {"num_heads": 2 * HEADS, "kv_num_heads": HEADS, "outputs": 3, **attributes}


def embedding(segments=True, mask=None, places=None, **attributes):
    ids = [RNG.integers(0, 9, (B, S), np.int32), marks(B, S) if segments else None]
    tables = [Fixed(normal(9, 8)), Fixed(normal(20, 8)), Fixed(normal(2, 8)) if segments else None]
    return "EmbedLayerNormalization", [*ids, *tables, Fixed(normal(8)), Fixed(normal(8)), mask, places], attributes


def quantized_embedding():
    stored = [Fixed(RNG.integers(0, 256, shape, np.uint8)) for shape in ((9, 8), (20, 8), (2, 8), 8, 8)]
    scales, zero_points = (
        map(Fixed, np.float32([0.02, 0.01, 0.03, 0.04, 0.05])),
        map(Fixed, np.uint8([9, 99, 128, 3, 7])),
    )
    operands = [RNG.integers(0, 9, (B, S), np.int32), marks(B, S), *stored, marks(B, S), *scales, *zero_points]
    return "QEmbedLayerNormalization", operands, {"outputs": 2}


def convolution(activation, *parameters, addend=None, group=1):
    attributes = {"activation": activation, "pads": [1, 1, 1, 1], "group": group}
    attributes |= {"activation_params": parameters} if parameters else {}
    return "FusedConv", [normal(B, 4, S, P), Fixed(normal(4, 4 // group, 3, 3)), Fixed(normal(4)), addend], attributes


def gemm(activation, **attributes):
    return "FusedGemm", [normal(S, 4), Fixed(normal(4, 4)), Fixed(normal(4))], {"activation": activation, **attributes}


PAST = normal(B, HEADS, P, SIZE), normal(B, HEADS, P, SIZE)
LOWEST = float(np.finfo(np.float32).min)
CASES = {
    "attention": attention(scale=0.4),
    "attention_ends": attention(ints([3, 0])),
    "attention_ends_and_starts": attention(ints([4, 5, 1, 2])),
    "attention_marks": attention(marks(B, S), mask_filter_value=-2.0),
    "attention_marks_for_each_query": attention(marks(B, S, S), mask_filter_value=LOWEST),
    "attention_causal": attention(unidirectional=1, outputs=2),
    "attention_causal_left_padded": attention(LEFT_PADDED, unidirectional=1, mask_filter_value=LOWEST),
    "attention_causal_past": attention(None, STACKED, unidirectional=1, outputs=2),
    "attention_past_and_marks": attention(marks(B, P + S) | ints([1] + [0] * 11), STACKED, unidirectional=1, outputs=2),
    "attention_bias": attention(ints([3, 5]), None, SCORES[..., :S]),
    "attention_narrow_values": attention(qkv_hidden_sizes=[60, 60, 24]),
    "quantized_attention": quantized_attention(np.float32(0.004), Fixed(np.int8(3)), ints([3, 5])),
    "quantized_attention_by_column": quantized_attention(
        np.abs(normal(3 * WIDE)) / 200, Fixed(np.zeros(3 * WIDE, np.int8)), past=STACKED, unidirectional=1, outputs=2
    ),
    "multi_head_cross": multi_head(BIAS, keys=P, scale=0.1),
    "multi_head_lengths": multi_head(None, ints([2, 6]), keys=P),
    "multi_head_offsets": multi_head(None, ints([2, 6, 0, 5, 10, 0, 7, 14]), keys=P),
    "multi_head_past": multi_head(BIAS, marks(B, P + S), SCORES, *PAST, outputs=3),
    "multi_head_causal_past": multi_head(None, None, None, *PAST, unidirectional=1, outputs=3),
    "multi_head_causal_cross": multi_head(keys=P, unidirectional=1),
    "multi_head_causal_one_query": multi_head(keys=P, queries=1, unidirectional=1),
    "multi_head_scores": multi_head(None, marks(B, S), unidirectional=1, outputs=4),
    "multi_head_cached_cross": ("MultiHeadAttention", [X, *PAST, BIAS], {"num_heads": HEADS}),
    "grouped_prompt": grouped([S, S], S, None, scale=0.3),
    "grouped_padded_prompt": grouped([3, S], S, 0),
    "grouped_padded_prompt_in_window": grouped([2, S], S, 0, local_window_size=2),
    "grouped_prompt_with_room": grouped([S, S], S, P, *TABLES, do_rotary=1),
    "grouped_token": grouped([P + 1, 4], 1, P, *TABLES, do_rotary=1, packed=True),
    "grouped_token_with_room": grouped([3, 6], 1, P, *TABLES, do_rotary=1, rotary_interleaved=1),
    "grouped_later_prompt": grouped([P + S], S, P, *TABLES, do_rotary=1, softcap=0.7),
    "grouped_window": grouped([P + S], S, P, local_window_size=3),
    "grouped_positions": grouped([P + 1, 4], 1, P, *TABLES, PLACES[:, :1], do_rotary=1),
    "grouped_positions_of_prompt": grouped([S, S], S, 0, *TABLES, PLACES % 9, do_rotary=1),
    "grouped_bias": grouped([P + S], S, P, None, None, None, SCORES[:, :1], softcap=2.0),
    "grouped_bias_with_room": grouped([S, S], S, P, None, None, None, normal(B, 6, S, S)),
    "grouped_smooth": grouped([S, S], S, 0, smooth_softmax=1),
    "grouped_sinks": grouped([P + 1, 4], 1, P, *[None] * 4, Fixed(normal(6)), local_window_size=4),
    "grouped_shared_cache_prompt": grouped([S, S], S, S, *TABLES, do_rotary=1, shares=True),
    "grouped_shared_cache_token": grouped([P, 4], 1, P, *TABLES, do_rotary=1, shares=True, local_window_size=3),
    "grouped_not_causal": grouped([3, S], S, 0, causal=0),
    "rotary": ("RotaryEmbedding", [X, PLACES, *TABLES], {}),
    "rotary_offset": ("RotaryEmbedding", [X, np.array([4]), *TABLES], {"interleaved": 1}),
    "rotary_heads": ("RotaryEmbedding", [normal(B, HEADS, S, SIZE), PLACES, *TABLES], {}),
    "rotary_part": ("RotaryEmbedding", [X, PLACES, *HALF_TABLES], {"num_heads": HEADS, "rotary_embedding_dim": 8}),
    "embedding": embedding(mask=marks(B, S), outputs=3, epsilon=0.1),
    "embedding_without_segments": embedding(segments=False, outputs=2),
    "embedding_positions": embedding(places=ints(PLACES[:1]), outputs=2),
    "quantized_embedding": quantized_embedding(),
    "convolution_relu_and_sum": convolution("Relu", addend=normal(B, 4, S, P)),
    "convolution_clip": convolution("Clip", -0.5, 2.0, group=4),
    "convolution_leaky": convolution("LeakyRelu", 0.3, group=2),
    "convolution_hard_sigmoid": convolution("HardSigmoid", 0.1, 0.4),
    "gemm_tanh": gemm("Tanh", transB=1, alpha=0.5, beta=2.0),
    "gemm_selu": gemm("Selu", activation_alpha=1.2, activation_gamma=0.7),
    "gemm_hard_sigmoid": gemm("HardSigmoid", activation_alpha=0.3, activation_beta=0.4),
    "transpose_matmul": ("TransposeMatMul", [X, X], {"transB": 1, "alpha": 0.1}),
}


@pytest.mark.parametrize("named", [False, True], ids=["fixed", "named"])
@pytest.mark.parametrize("name", CASES)
def test_operator_matches_onnxruntime(name, named, tmp_path):
    op_type, operands, attributes = CASES[name]
    model, feeds = model_of(op_type, operands, named=named, **attributes)
    assert_close(run(load(model, tmp_path), feeds), expected_of(model, feeds))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["attention_causal_left_padded", "multi_head_past", "grouped_sinks", "rotary_part"])
def test_operator_runs_on_cpuacc_alone(name, tmp_path):
    op_type, operands, attributes = CASES[name]
    model, feeds = model_of(op_type, operands, named=True, **attributes)
    if op_type == "GroupQueryAttention":  # or else the cache's size depends on data
        model.graph.initializer.append(numpy_helper.from_array(feeds.pop("x6"), "x6"))
        model.graph.input.remove(next(each for each in model.graph.input if each.name == "x6"))
    assert_close(nw.compile(load(model, tmp_path), ["CpuAcc"]).run(feeds).values(), expected_of(model, feeds))


@pytest.mark.slow
def test_decoder_that_takes_its_lengths_from_a_mask_runs_on_cpuacc_alone(tmp_path):
    attributes = {"num_heads": 2 * HEADS, "kv_num_heads": HEADS, "do_rotary": 1, "domain": "com.microsoft"}
    nodes = [
        helper.make_node("ReduceSum", ["mask", "one"], ["counts"]),
        helper.make_node("Sub", ["counts", "one"], ["ends"]),
        helper.make_node("Cast", ["ends"], ["lengths"], to=TensorProto.INT32),
        helper.make_node("Shape", ["mask"], ["shape"]),
        helper.make_node("Gather", ["shape", "axis"], ["width"]),
        helper.make_node("Cast", ["width"], ["total"], to=TensorProto.INT32),
        helper.make_node(
            "GroupQueryAttention", ["x", "", "", "k", "v", "lengths", "total", "cos", "sin"], "yKV", **attributes
        ),
    ]
    cache = "batch", HEADS, "past", SIZE
    constants = {"one": np.array([1]), "axis": np.int64(1), "cos": TABLES[0].array, "sin": TABLES[1].array}
    model = make_model(nodes, {"x": ("batch", "new", 4 * WIDE), "k": cache, "v": cache}, "yKV", constants)
    model.graph.input.append(value_info("mask", ("batch", "total"), np.int64))
    compiled = nw.compile(load(model, tmp_path), ["CpuAcc"])
    keys = values = normal(1, HEADS, 0, SIZE)
    for new in (4, 1, 1, 3):
        feeds = {"x": normal(1, new, 4 * WIDE), "k": keys, "v": values, "mask": np.ones((1, keys.shape[2] + new), int)}
        _, keys, values = expected = expected_of(model, feeds)
        assert_close(compiled.run(feeds).values(), expected)


@pytest.mark.parametrize("count", [2, 3])
def test_packed_heads_give_what_separate_ones_do(count, tmp_path):
    """ONNX Runtime has this variant only on GPUs."""
    op_type, operands, attributes = multi_head(BIAS)
    packed = np.stack([each.reshape(B, S, HEADS, SIZE) for each in operands[3 - count : 3]], 3)
    given = [packed, None, None, BIAS] if count == 3 else [operands[0], packed, None, BIAS]
    model, feeds = model_of(op_type, given, **attributes)
    assert_close(run(load(model, tmp_path), feeds), expected_of(*model_of(op_type, operands, **attributes)))


def standard(op_type, *operands, **attributes):
    return expected_of(*one_node(op_type, 21, *operands, **attributes))[0]


def test_operators_of_diffusion_models_give_what_standard_ones_do(tmp_path):
    """ONNX Runtime has these only on GPUs."""

    def check(expected, op_type, *operands, **attributes):
        model, feeds = model_of(op_type, operands, len(expected), named=True, **attributes)
        assert_close(run(load(model, tmp_path), feeds), expected)

    def channels_last(op_type, image, *rest, **attributes):
        return np.moveaxis(standard(op_type, np.moveaxis(image, -1, 1), *rest, **attributes), 1, -1)

    image, weights, skip, (gamma, beta, bias) = normal(B, S, P, 6), normal(6, 3, 1, 3), normal(B, 6), normal(3, 6)
    window = {"pads": [1, 0, 2, 1], "strides": [2, 1], "group": 2}
    convolved = channels_last("Conv", image, np.moveaxis(weights, -1, 1), bias, **window)
    check([convolved], "NhwcConv", image, Fixed(weights), Fixed(bias), **window)

    total, scales = image + skip[:, None, None] + bias, (Fixed(gamma), Fixed(beta))
    plain = channels_last("GroupNormalization", total, gamma, beta, num_groups=3)
    check([plain / (1 + np.exp(-plain)), total], "SkipGroupNorm", image, *scales, skip, bias, groups=3, activation=1)
    planes = np.moveaxis(total, -1, 1)
    check([np.moveaxis(plain, -1, 1)], "GroupNorm", planes, *scales, groups=3, activation=0, channels_last=0)

    rows = image[0] + bias
    check([rows[..., :3] * standard("Gelu", rows[..., 3:])], "BiasSplitGelu", image[0], bias)
    check([rows + image[1]], "BiasAdd", image[0], bias, image[1])


@pytest.mark.parametrize("name", ["attention_past_and_marks", "grouped_sinks", "rotary", "embedding"])
def test_float16_is_near_float32(name, tmp_path):
    def halved(operand):
        if isinstance(operand, Fixed):
            return Fixed(halved(operand.array))
        return operand.astype(np.float16) if operand is not None and operand.dtype == np.float32 else operand

    op_type, operands, attributes = CASES[name]
    model, feeds = model_of(op_type, list(map(halved, operands)), **attributes)
    result, expected = run(load(model, tmp_path), feeds)[0], expected_of(*model_of(op_type, operands, **attributes))[0]
    np.testing.assert_allclose(result, expected.astype(np.float16), atol=0.02, strict=True)


@pytest.mark.parametrize(("lengths", "total"), [([P + 2], P + 2), ([P + 1], P), ([0], 2)])
def test_length_that_the_cache_cannot_have_fails_the_run(lengths, total, tmp_path):
    op_type, operands, attributes = grouped(lengths, 1, P, total=total)
    model, feeds = model_of(op_type, operands, **attributes)
    with pytest.raises(nw.NetwrightError, match="index"):
        run(load(model, tmp_path), feeds)


@pytest.mark.parametrize(
    ("case", "variant"),
    [
        (attention(do_rotary=1), "do_rotary=1"),
        (attention(marks(B, 1, S, S)), "a mask of rank 4"),
        (attention(from_a_later_release=1), "the attribute 'from_a_later_release'"),
        (multi_head(None, None, None, *PAST, np.int32(3)), "input 8, 'x8'"),
        (grouped([S], S, 0, k_quant_type="PER_TENSOR"), "k_quant_type='PER_TENSOR'"),
        (gemm("ScaledTanh"), "activation='ScaledTanh'"),
    ],
)
def test_other_variant_is_refused_by_name(case, variant, tmp_path):
    model, _ = model_of(case[0], case[1], **case[2])
    assert refusals(load(model, tmp_path)) == [f"Netwright lacks {case[0]} with {variant}"]
