"""Adds files of the current `.nw` format version, for what no file holds yet. It never rewrites one.

Each joins layer cases that use what no earlier file does, beside an archive of their inputs and of the results that
their definitions give.
"""

import enum
import itertools
from pathlib import Path

import attrs
import numpy as np

import netwright as nw
from netwright import layers as L
from netwright.strategies.serialization.container import FORMAT_VERSION
from netwright.testing import Case, layer_cases
from netwright.testing.cases.case import normal

MOST_ELEMENTS = 2000
CASES_IN_A_FILE = 40


def features(network):
    """What of the format a network uses: types, slots, fields that are set, choices and data types."""
    for layer in network.layers:
        yield from (
            (layer.type_name, slot.index) for slot in layer.inputs if slot.source is not None and slot.index < 30
        )
        yield from ((slot.info.data_type, bool(slot.info.quantization)) for slot in layer.outputs)
        for field in attrs.fields(type(layer.descriptor)):
            value = getattr(layer.descriptor, field.name)
            yield layer.type_name, field.name, value if isinstance(value, enum.Enum) else value == field.default
        for body in layer.bodies.values():
            yield from features(body)


def covering_cases():
    """Smallest first. A large case is taken only for a layer type that has no other."""
    earlier = [nw.load(path) for path in Path(__file__).parent.glob("nw_version_*/*.nw")]
    covered = {feature for network in earlier for feature in features(network)}
    types = {layer.type_name for network in earlier for layer in network.layers}
    for case in sorted(layer_cases(), key=size_of):
        network = case.network()
        used, used_types = set(features(network)), {layer.type_name for layer in network.layers}
        if used - covered and (size_of(case) <= MOST_ELEMENTS or used_types - types):
            covered, types = covered | used, types | used_types
            yield case


def size_of(case):
    return sum(array.size for array in case.feeds.values())


def add_case(network, arrays, case):
    slots = []
    for (name, info), value in zip(case.network().input_infos.items(), case.inputs, strict=True):
        is_symbolic = case.symbolic and not slots
        shape = [f"{case.name}_{axis}" for axis in range(info.rank)] if is_symbolic else info.shape
        slots.append(network.add_input(f"{case.name}/{name}", info.with_shape(shape)))
        arrays[slots[-1].layer.name] = getattr(value, "array", value)
    results, expected = case.build(*slots), case.expected(*case.feeds.values())
    as_list = [each if isinstance(each, list | tuple) else [each] for each in (results, expected)]
    for index, (result, wanted) in enumerate(zip(*as_list, strict=True)):
        network.add_output(f"{case.name}/y{index}", result)
        arrays[f"{case.name}/y{index}"] = np.asarray(wanted)
    arrays[f"{case.name}/tolerance"] = np.asarray(case.tolerance)


def write(path, network, arrays):
    nw.save(network, path.with_suffix(".nw"))
    storable = {name: each.astype("f") if each.dtype.name == "bfloat16" else each for name, each in arrays.items()}
    np.savez_compressed(path.with_suffix(".npz"), **storable)


def write_extras(folder):
    """What no case has: provenance, metadata, awkward names, a default, another signature and a StandIn."""
    network, arrays = nw.INetwork('a "name" with é/猫'), {}
    weights, bias = normal(3, 4), normal(3)
    case = Case("fused", [normal(2, 4)], lambda x: L.fully_connected(x, weights) + bias, lambda x: x @ weights.T + bias)
    add_case(network, arrays, attrs.evolve(case, symbolic=False))
    network = nw.optimize(network)
    network.metadata.update(labels=["cat", "é"], blob=b"\x00\xff", nested={"mean": 0.5})
    network.outputs[0].source().layer.metadata.update(device="npu", blob=b"\x01")
    network.other_signatures["other"] = other = case.network()
    other.add_output("gain", other.add_input("gain", nw.TensorInfo((2,)), default=[0.5, 2]))
    write(folder / "extras", network, arrays)
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo(("n", None)))
    (y,) = L.stand_in([x, None], "acme.Mystery", [x.info])
    tensors, networks = [nw.ConstTensor(np.arange(3))], [case.network()]
    y.layer.descriptor = y.layer.descriptor.with_changes(source_format=".onnx", tensors=tensors, networks=networks)
    network.add_output("y", y)
    nw.save(network, folder / "stand_in.nw")


def main():
    folder = Path(__file__).with_name(f"nw_version_{FORMAT_VERSION}")
    folder.mkdir(exist_ok=True)
    cases, first = sorted(covering_cases(), key=lambda case: case.name), len(list(folder.glob("layers_*.nw"))) + 1
    for number, start in zip(itertools.count(first), range(0, len(cases), CASES_IN_A_FILE)):
        network, arrays = nw.INetwork(), {}
        for case in cases[start : start + CASES_IN_A_FILE]:
            add_case(network, arrays, case)
        write(folder / f"layers_{number}", network, arrays)
    if not (folder / "extras.nw").exists():
        write_extras(folder)


if __name__ == "__main__":
    main()
