"""`nw.cost` against arithmetic and published figures."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.networks import start

INT8 = nw.Quantization(0.1, 0)


def ones(*shape, dtype=np.float32):
    return np.broadcast_to(np.ones((), dtype), shape)


def cost_of(function, *shape, data_type="float32"):
    return nw.cost(nw.trace(function, nw.TensorInfo(shape, data_type)))


def dense(x, features, **options):
    return L.fully_connected(x, ones(features, x.shape[-1]), **options)


def resnet50(x):
    def unit(x, channels, size, stride=1):
        x = L.convolution2d(x, ones(channels, size, size, x.shape[-1]), strides=stride, padding=size // 2)
        return L.batch_normalization(x, *(ones(channels) for _ in range(4)))

    x = L.max_pooling2d(L.relu(unit(x, 64, 7, 2)), 3, strides=2, padding=1)
    for width, blocks, stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for block in range(blocks):
            y = L.relu(unit(L.relu(unit(x, width, 1)), width, 3, 1 if block else stride))
            x = L.relu(unit(y, 4 * width, 1) + (x if block else unit(x, 4 * width, 1, stride)))
    return dense(x.mean((1, 2)), 1000, bias=ones(1000))


def test_resnet50_has_its_published_figures_at_named_sizes_too():
    network = nw.trace(resnet50, nw.TensorInfo(("batch", "height", "width", 3)))
    symbolic, usual = nw.cost(network), nw.cost(network, sizes={"batch": 1, "height": 224, "width": 224})
    assert (round(usual.macs / 1e9, 3), usual.parameters) == (4.089, 25_557_032)  # torchvision's table
    assert usual.peak_bytes == 3 * 56 * 56 * 256 * 4  # the first Add
    assert len(str(symbolic.peak_bytes)) > 400 and not symbolic.unknown_at
    for sizes in [{"batch": 3, "height": 97, "width": 250}, {"batch": 1, "height": 1, "width": 1}]:
        sized = nw.cost(network, sizes=sizes)
        assert nw.dims.substitute(2 * symbolic.macs, sizes) == 2 * sized.macs
        assert nw.dims.substitute(symbolic.peak_bytes + 1, sizes) == sized.peak_bytes + 1
    assert max(map(len, str(symbolic).splitlines())) < 300 and "give numbers" in symbolic.summary


def lstm(x):
    gates = ("input", "forget", "cell", "output")
    weights = {f"input_to_{gate}_weights": ones(5, 4) for gate in gates}
    weights |= {f"recurrent_to_{gate}_weights": ones(5, 2) for gate in gates}
    weights |= {f"cell_to_{gate}_weights": ones(5) for gate in ("input", "forget", "output")}
    weights["projection_weights"] = ones(2, 5)
    descriptor = L.LstmDescriptor()
    return x.network.add_layer(descriptor, [x, *map(weights.get, descriptor.input_slots.names[1:])]).outputs[0]


@pytest.mark.parametrize(
    ("build", "shape", "macs"),
    [
        (lstm, (2, 3, 4), 6 * (4 * 5 * 4 + 4 * 5 * 2 + 2 * 5)),
        (lambda x: L.rnn(x, ones(5, 4), ones(5, 5))[0], (2, 3, 4), 6 * 5 * 9),
        (lambda x: L.attention(x, ones(2, 2, 7, 4), ones(2, 2, 7, 3)), (2, 6, 5, 4), 2 * 6 * 5 * 7 * (4 + 3)),
        (lambda x: L.einsum("ab,bc,cd->ad", x, ones(3, 5), ones(5, 7)), (2, 3), 2 * 3 * 5 + 2 * 5 * 7),
        (lambda x: L.einsum("...b,...b->...", x, ones(4, 1, 3)), (2, 3), 4 * 2 * 3),
        (lambda x: L.einsum("ab->a", x), (2, 3), 0),
        (lambda x: x @ ones(5, 3, 4), (2, 3), 5 * 2 * 3 * 4),
        (lambda x: L.transpose_convolution2d(x, ones(6, 3, 3, 2), strides=2, groups=2), (1, 5, 5, 4), 25 * 4 * 9 * 3),
        (lambda x: L.deformable_convolution(x, ones(6, 2, 2, 4), ones(1, 4, 4, 8)), (1, 5, 5, 4), 16 * 6 * 4 * 4),
        (lambda x: L.convolution3d(x, ones(6, 2, 2, 2, 4)), (1, 3, 3, 3, 4), 8 * 6 * 8 * 4),
        (lambda x: L.integer_matmul(x.astype("uint8"), ones(3, 5, dtype="int8")), (2, 3), 2 * 3 * 5),
        (lambda x: L.grouped_matmul(x, ones(8, 5, 3), ones(4, 2, dtype="int32")), (4, 3), 4 * 2 * 5 * 3),
    ],
)
def test_multiply_adds_follow_from_the_definition(build, shape, macs):
    assert cost_of(build, *shape).macs == macs


@pytest.mark.parametrize(
    ("build", "parameters", "size"),
    [
        (lambda x: dense(x * 0.5, 1, bias=ones(1)), 33, 132),
        (lambda x: L.gather(x, np.arange(40) % 32, axis=1), 0, 0),
        (lambda x: L.where(np.arange(32) < 4, x, 0.0), 0, 0),
        (lambda x: L.batch_normalization(x, *(ones(32) for _ in range(4))), 64, 256),
        (lambda x: x @ L.dequantize(x.network.add_constant(nw.ConstTensor(ones(32, 2, dtype="int8"), INT8))), 64, 64),
        (lambda x: L.integer_matmul(x.astype("int8"), ones(32, 2, dtype="int8"), None, np.int8([1, 2])), 64, 64),
        (lambda x: x * L.dequantize_packed(x.network.add_constant(np.zeros(36, "uint8")), "q4_0", (2, 32)), 64, 36),
    ],
)
def test_only_weights_are_parameters(build, parameters, size):
    cost = cost_of(build, 1, 32)
    assert (cost.parameters, cost.parameter_bytes) == (parameters, size)


def test_shared_weights_count_once_and_are_not_read():
    def refuse(_):
        raise AssertionError("the weights were read")

    array = nw.ConstTensor(np.ones((8, 8), np.float32)).array
    network, x = start(1, 8)
    for scope, view in [("a/first", array), ("a/second", array), ("tied", array.T)]:
        with network.scope(scope):
            x = L.fully_connected(x, nw.ConstTensor(view, check=refuse), name="dense")
    network.add_output("y", x)
    cost = nw.cost(network)
    assert [row.parameters for row in cost.rows] == [64] * 3 and cost.parameters == 64
    assert {scope: (row.macs, row.parameters) for scope, row in cost.scopes.items()} == {
        **{"a": (128, 64), "a/first": (64, 64), "a/second": (64, 64), "tied": (64, 64)}
    }
    assert cost.table(1).split("\n")[1].split() == ["64", "64", "32", "64", "FullyConnected", "a/first/dense"]
    assert [line.split()[-1] for line in cost.scope_table(depth=1).split("\n")] == ["scope", "a", "tied"]


def test_tensors_live_to_their_last_reader_and_outputs_to_the_end():
    def build(x):
        a = dense(x, 10)
        b = dense(a * a, 100)
        return a, dense(b, 1) + x * L.exp(x.network.add_constant(ones(1, 1)))

    cost = cost_of(build, 1, 1)
    assert [row.live_bytes // 4 for row in cost.rows] == [11, 21, 121, 112, 12, 13, 13]
    assert cost.peak_bytes == 121 * 4


def test_state_lives_throughout():
    network, x = start(1, 4)
    wide = dense(dense(x, 100), 4)
    old = L.read_state(network.add_constant(np.zeros((0, 4), np.float32)), "cache", growing={0: "past"})
    L.write_state(old, new := L.concat([old, wide], 0))
    network.add_output("y", dense(new.sum(0), 50))
    assert nw.cost(network, sizes={"past": 1}).peak_bytes == 4 * (4 + 100 + 4)
    assert nw.cost(network, sizes={"past": 100}).peak_bytes == 4 * (400 + 404 + 4 + 50)
    assert nw.dims.substitute(nw.cost(network).peak_bytes, {"past": 100}) == 4 * 858


def test_an_if_costs_its_dearer_branch_unless_its_condition_is_known():
    def build(x, condition):
        return L.if_else(condition, lambda x: dense(x, 4), lambda x: dense(dense(x, 10), 4), [x])[0]

    either = cost_of(lambda x: build(x, x.sum() > 0), "n", 4)
    assert (str(either.macs), either.parameters) == ("80*n", 96)
    assert nw.dims.substitute(either.peak_bytes, {"n": 2}) == 4 * 2 * (4 + 10 + 4) + 1
    known = cost_of(lambda x: build(x, x.network.add_constant(np.array(True))), 2, 4)
    assert (known.macs, known.parameters) == (32, 96)


def test_a_loop_costs_its_body_times_its_trips():
    def scanned(x):
        return L.scan(lambda total, row: (total + dense(row, 4), total), [np.zeros(4, np.float32)], [x])

    assert str(cost_of(scanned, "steps", 4).macs) == "16*steps"
    body = nw.trace(lambda i, x: (np.array(True), dense(x, 4)), nw.TensorInfo((), "int64"), nw.TensorInfo(("own", 4)))
    network = nw.trace(lambda x: L.loop(body, [x], trip_count=5), nw.TensorInfo((3, 4)))
    assert nw.cost(network).macs == 5 * 3 * 16
    assert sum(row.operations for row in nw.profile(network, runs=1, backends=["CpuRef"]).rows) == 2 * 5 * 3 * 16


def test_what_depends_on_data_is_unknown_and_named():
    def repeated(x):
        return L.while_loop(lambda x: x.sum() < 9, lambda x: dense(x, 4), [x], name="until")

    cost = cost_of(repeated, 1, 4)
    assert cost.macs is nw.UNKNOWN and isinstance(cost.peak_bytes, int) and cost.unknown_at == ("until",)
    cost = cost_of(lambda x: dense(L.compress(dense(x, 4), x[:, 0] > 0, 0, name="pick"), 2).sum(), 3, 4)
    assert cost.macs is cost.peak_bytes is nw.UNKNOWN and cost.unknown_at == ("pick",)
    assert cost.rows[0].macs == 48 and "because of: pick" in str(cost)
    assert cost_of(lambda x: dense(x, 2), None, 4).unknown_at == ("x",)
    stand_in = L.StandInDescriptor(operator="Mystery", outputs=(nw.TensorInfo((3,)),))
    cost = cost_of(lambda x: L.apply(stand_in, x, name="odd"), 3)
    assert (cost.macs, cost.peak_bytes, cost.unknown_at) == (nw.UNKNOWN, 24, ("odd",))


@pytest.mark.parametrize(
    ("sizes", "message"), [({"bach": 1}, "batch"), ({"batch": -1}, "not a size"), ({"batch": "1"}, "size"), (3, "maps")]
)
def test_wrong_sizes_are_refused(sizes, message):
    with pytest.raises(nw.NetwrightError, match=message):
        nw.cost(nw.trace(L.relu, nw.TensorInfo(("batch", 4))), sizes=sizes)
