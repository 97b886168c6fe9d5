"""A `.nw` file that a release saved opens, whole, in every later one. The files here are never to be rewritten."""

import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import netwright as nw
from netwright import dims
from netwright.strategies.serialization.container import FORMAT_VERSION
from netwright.testing import assert_same_results

HERE = Path(__file__).parent
FILES = sorted(HERE.glob("nw_version_*/*.nw"))


def for_each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.name}")


def graph_in(path):
    with safe_open(path, "np") as file:
        return json.loads(file.metadata()["netwright"])["graph"]


def assert_contains(new, old, where=""):
    """A later release may add fields, but must keep every one that is there."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_contains(new[key], value, f"{where}/{key}")
    elif isinstance(old, list) and re.search(r"/outputs/\d+/shape/\d+$", where) and new != old:
        # An inferred size may come to be written more simply, but must be the same size.
        now, before = map(dims.from_tree, (new, old))
        names = sorted(dims.names_in(before))
        assert sorted(dims.names_in(now)) == names and names, where
        for sizes in (
            dict(zip(names, each, strict=True)) for each in itertools.product(range(1, 40), repeat=len(names))
        ):
            assert dims.substitute(now, sizes) == dims.substitute(before, sizes), where
    elif isinstance(old, list):
        assert len(new) == len(old) or (where.endswith("/inputs") and not any(new[len(old) :])), where
        for index, (now, before) in enumerate(zip(new, old, strict=False)):
            assert_contains(now, before, f"{where}/{index}")
    else:
        assert new == old, where


def type_names(network):
    return {
        name for layer in network.layers for name in {layer.type_name}.union(*map(type_names, layer.bodies.values()))
    }


@pytest.mark.slow_except_every(3)
@for_each(FILES)
def test_it_opens_whole(path, tmp_path):
    network = nw.load(path)
    assert ("StandIn" in type_names(network)) == (path.stem == "stand_in")
    nw.save(network, tmp_path / "again.nw")
    assert_contains(graph_in(tmp_path / "again.nw"), graph_in(path))


@pytest.mark.slow_except_every(3)
@for_each([path for path in FILES if path.with_suffix(".npz").exists()])
def test_it_computes_what_it_did(path):
    network, arrays = nw.load(path), np.load(path.with_suffix(".npz"))
    inputs = {name: arrays[name].astype(info.data_type.numpy) for name, info in network.input_infos.items()}
    for name, result in nw.compile(network, ["CpuRef"], optimize=False).run(inputs).items():
        assert_same_results([result], [arrays[name]], arrays[f"{name.rpartition('/')[0]}/tolerance"].item())


def test_every_version_has_files_and_they_hold_every_layer_type():
    assert {path.parent.name for path in FILES} == {f"nw_version_{n + 1}" for n in range(FORMAT_VERSION)}
    kept = set().union(*(type_names(nw.load(path)) for path in FILES))
    assert {name for name in nw.layer_types() if "." not in name} <= kept, "run `.ci/regenerate`, which adds a file"
