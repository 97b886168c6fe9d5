"""The four LSTMs against their equations."""

import numpy as np
import pytest

from netwright.testing.cases.case import integers, normal
from support.armnn_models import info, info_of, one_layer, tensor

BATCH, FEATURES, UNITS = 2, 3, 4
GATES = ("Input", "Forget", "Cell", "Output")
FLAGS = ("cifgEnabled", "peepholeEnabled", "projectionEnabled", "layerNormEnabled")


def bias_of(gate):
    return "cellBias" if gate == "Cell" else f"{gate.lower()}GateBias"


def shapes(cifg=False, peephole=False, projection=False, norm=False):
    size, held = 5 if projection else UNITS, {}
    for gate in GATES[cifg:]:
        held |= {f"inputTo{gate}Weights": (UNITS, FEATURES), f"recurrentTo{gate}Weights": (UNITS, size)}
        held |= {bias_of(gate): (UNITS,)}
        held |= {f"cellTo{gate}Weights": (UNITS,)} if peephole and gate != "Cell" else {}
        held |= {f"{gate.lower()}LayerNormWeights": (UNITS,)} if norm else {}
    return held | ({"projectionWeights": (size, UNITS), "projectionBias": (size,)} if projection else {}), size


def step(held, x, hidden, cell, activation=np.tanh, clip=np.inf):
    def total(gate, cell):
        y = x @ held[f"inputTo{gate}Weights"].T + hidden @ held[f"recurrentTo{gate}Weights"].T
        y = y + held.get(f"cellTo{gate}Weights", 0) * cell
        if (norm := held.get(f"{gate.lower()}LayerNormWeights")) is not None:
            y = (y - y.mean(1, keepdims=True)) / y.std(1, keepdims=True) * norm
        return y + held[bias_of(gate)]

    def opening(gate, cell):
        return 1 / (1 + np.exp(-total(gate, cell)))

    forget = opening("Forget", cell)
    admitted = opening("Input", cell) if "inputGateBias" in held else 1 - forget
    cell = (forget * cell + admitted * activation(total("Cell", cell))).clip(-clip, clip)
    output = opening("Output", cell) * activation(cell)
    return output @ held["projectionWeights"].T + held["projectionBias"] if "projectionBias" in held else output, cell


def real_tensors(*flags):
    held, size = shapes(*flags)
    return {name: normal(*shape, seed=seed) for seed, (name, shape) in enumerate(held.items())}, size


@pytest.mark.parametrize("flags", [(0, 0, 0, 0), (1, 1, 0, 0), (0, 1, 1, 0), (0, 1, 1, 1)])
@pytest.mark.parametrize(("code", "activation"), [(4, np.tanh), (1, lambda x: x.clip(0))])
def test_one_step(tmp_path, flags, code, activation):
    held, size = real_tensors(*flags)
    inputs = normal(BATCH, FEATURES), normal(BATCH, size, seed=50), normal(BATCH, UNITS, seed=51)
    hidden, cell = step(held, *inputs, activation, clip=0.75)
    outputs = [info((BATCH, (4 - flags[0]) * UNITS)), *map(info_of, (hidden, cell, hidden))]
    descriptor = dict(zip(FLAGS, flags, strict=True)) | {"activationFunc": code, "clippingThresCell": 0.75}
    params = {name: tensor(array) for name, array in held.items()}
    _, *got = one_layer("Lstm", map(info_of, inputs), outputs, descriptor, inputParams=params).run(tmp_path, *inputs)
    for array, want in zip(got, (hidden, cell, hidden), strict=True):
        np.testing.assert_allclose(array, want, atol=1e-5)


@pytest.mark.parametrize(("time_major", "output_count"), [(False, 3), (True, 1)])
def test_a_sequence(tmp_path, time_major, output_count):
    held, _ = real_tensors(True)
    x, states = normal(5, BATCH, FEATURES), [(normal(BATCH, UNITS), normal(BATCH, UNITS, seed=1))]
    for each in x:
        states.append(step(held, each, *states[-1]))
    order = (0, 1, 2) if time_major else (1, 0, 2)
    inputs = x.transpose(order), *states[0]
    wants = [*states[-1], np.stack([hidden for hidden, _ in states[1:]]).transpose(order)][-output_count:]
    descriptor, params = {"activationFunc": 4, "timeMajor": time_major}, {k: tensor(v) for k, v in held.items()}
    infos = map(info_of, inputs), list(map(info_of, wants))
    graph = one_layer("UnidirectionalSequenceLstm", *infos, descriptor, inputParams=params)
    for got, want in zip(graph.run(tmp_path, *inputs), wants, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize(("kind", "dtype", "zero"), [("QLstm", np.int8, 0), ("QuantizedLstm", np.uint8, 128)])
def test_integer_lstms_stay_near_the_real_one(tmp_path, kind, dtype, zero):
    def codes(shape, seed):
        return integers(*shape, low=zero - 99, high=zero + 99, seed=seed, dtype=dtype)

    params, real = {}, {}
    for seed, (name, shape) in enumerate(shapes()[0].items()):
        if name.endswith("Bias"):
            array = integers(*shape, low=-9000, high=9000, seed=seed)
            params[name], real[name] = tensor(array, 2.0**-14), array * 2.0**-14
        else:
            array = codes(shape, seed)
            params[name], real[name] = tensor(array, 2.0**-7, zero), (array - float(zero)) / 128
    x, hidden = codes((BATCH, FEATURES), 50), codes((BATCH, UNITS), 51)
    cell = integers(BATCH, UNITS, low=-2000, high=2000, dtype=np.int16)
    want_hidden, want_cell = step(real, (x - float(zero)) / 128, (hidden - float(zero)) / 128, cell / 2048)
    narrow, wide, first = info_of(hidden, 2.0**-7, zero), info_of(cell, 2.0**-11), info_of(x, 2.0**-7, zero)
    if kind == "QLstm":
        descriptor = {"cifgEnabled": False, "hiddenStateScale": 2.0**-7}
        graph = one_layer(kind, [first, narrow, wide], [narrow, wide, narrow], descriptor, inputParams=params)
        _, new_cell, output = graph.run(tmp_path, x, hidden, cell)
    else:
        graph = one_layer(kind, [first, wide, narrow], [wide, narrow], inputParams=params)
        new_cell, output = graph.run(tmp_path, x, cell, hidden)
    np.testing.assert_allclose((output - float(zero)) / 128, want_hidden, atol=1 / 128)
    np.testing.assert_allclose(new_cell / 2048, want_cell, atol=4 / 2048)
