import json
import os
import stat
import subprocess
import sys

import ml_dtypes  # noqa: F401  (lets safetensors read bfloat16)
import numpy as np
import pytest
import safetensors.numpy

import netwright as nw
from netwright import layers as L
from netwright.core.graph import descriptor as descriptor_module
from netwright.strategies.serialization import container
from support.networks import normal, run, start


@pytest.fixture
def path(tmp_path):
    return tmp_path / "modèle 1.NW"


def dense(weights=None):
    network, x = start("n", 8)
    network.add_output("y", L.fully_connected(x, normal(16, 8) if weights is None else weights, name="fc"))
    return network


def reloaded(network, path):
    nw.save(network, path)
    return nw.load(path)


def test_names_bindings_and_metadata_survive(path):
    network = nw.INetwork('a "name"')
    network.metadata = {"z": "é\n", "raw": b"\x00\xff", "labels": ["cat", {"bytes": 1.5}], "none": None}
    b = network.add_input("b/\u2603", nw.TensorInfo(("a + b", None)), binding_id=-4)
    a = network.add_input("__metadata__", b.info)
    total = L.add(a, b, name="__metadata__")
    total.name, a.name = '"graph":', "renamed"
    network.add_output("second", total, binding_id=9)
    network.add_output("first", b)
    loaded = reloaded(network, path)
    assert str(loaded) == str(network)
    assert list(loaded.metadata.items()) == list(network.metadata.items())
    assert [(layer.name, layer.binding_id) for layer in loaded.layers] == [
        ("b/\u2603", -4),
        ("__metadata__", 0),
        ("__metadata__", None),
        ("second", 9),
        ("first", 0),
    ]


@pytest.mark.parametrize("value", [{0: "cat"}, np.ones(2), float("nan"), object()])
def test_metadata_that_would_change_is_refused(path, value):
    network = dense()
    network.metadata["odd"] = value
    with pytest.raises(nw.NetwrightError, match="metadata 'odd'"):
        nw.save(network, path)
    assert list(path.parent.iterdir()) == []


@pytest.mark.parametrize("data_type", list(nw.DataType))
@pytest.mark.parametrize("shape", [(), (0, 3), (7, 9)])
def test_tensors_of_every_type_survive_whatever_their_strides(path, data_type, shape):
    array = np.asarray(np.arange(np.prod(shape, dtype=int)).reshape(shape[::-1]) % 5 + 1).astype(data_type.numpy).T
    array.flags.writeable = False
    network = nw.INetwork()
    network.add_output("y", network.add_constant(nw.ConstTensor(array)))
    loaded = reloaded(network, path).outputs[0].inputs[0].constant
    assert (loaded.dtype, loaded.shape, loaded.tolist()) == (array.dtype, array.shape, array.tolist())


def test_the_file_is_ordinary_safetensors_with_equal_weights_stored_once(path):
    network = dense()
    network.add_output("z", L.fully_connected(network.tensor("x"), normal(16, 8)))
    nw.save(network, path)
    (weights,) = safetensors.numpy.load_file(path).values()
    np.testing.assert_array_equal(weights, normal(16, 8))


@pytest.mark.slow
def test_the_same_network_gives_the_same_bytes_in_another_process(path, tmp_path):
    nw.save(nw.optimize(dense()), path)
    other = tmp_path / "other.nw"
    script = "import sys, netwright as nw; nw.save(nw.load(sys.argv[1]), sys.argv[2])"
    subprocess.run([sys.executable, "-c", script, path, other], check=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    assert other.read_bytes() == path.read_bytes()
    assert b"test_serializer" not in path.read_bytes()


def test_weights_are_mapped_and_checked_when_first_read(path):
    nw.save(dense(), path)
    weights = nw.load(path).layer("fc").inputs["weights"].constant
    assert not weights.flags.owndata
    assert not weights.flags.writeable
    damaged = path.with_name("damaged.nw")
    damaged.write_bytes(path.read_bytes()[:-1] + b"\x01")
    network = nw.load(damaged)
    nw.validate(network)
    assert "float32[16, 8]" in str(network)
    for read in (lambda: run(network, x=normal(1, 8)), lambda: nw.save(network, path)):
        with pytest.raises(nw.FileError, match=r"damaged\.nw: the weights .* checksum"):
            read()


def test_saving_over_the_file_that_a_network_is_mapped_from_is_safe(path):
    network = reloaded(dense(), path)
    nw.save(dense(np.zeros((1, 8))), path)
    np.testing.assert_array_equal(network.layer("fc").inputs["weights"].constant, normal(16, 8))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:-9], "not a whole .nw file"),
        (lambda data: data.replace(b"FullyConnected", b"FullyConnectet"), "graph does not match its checksum"),
        (lambda data: data.replace(b'version\\":2', b'version\\":3'), "newer Netwright"),
        (lambda data: safetensors.numpy.save({"w": normal(2)}), "plain safetensors file"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(path, damage, cause):
    nw.save(dense(), path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(nw.FileError, match=f"{path.name}: .*{cause}"):
        nw.load(path)


def test_wrong_paths_are_explained(tmp_path):
    (tmp_path / "folder.nw").mkdir()
    for action, cause in [
        (lambda: nw.load(tmp_path / "absent.nw"), "absent.nw: cannot be read: No such file"),
        (lambda: nw.load(tmp_path / "folder.nw"), "folder.nw: cannot be read"),
        (lambda: nw.save(dense(), tmp_path / "folder.nw"), "folder.nw: cannot be written"),
        (lambda: nw.save(dense(), tmp_path / "absent" / "a.nw"), "a.nw: cannot be written"),
        (lambda: nw.save(dense(), tmp_path / "a.h5"), "a.h5: the suffix picks the format"),
        (lambda: nw.save(tmp_path / "a.nw", dense()), "`save` takes an INetwork"),
    ]:
        with pytest.raises(nw.NetwrightError, match=cause):
            action()
    assert [each.name for each in tmp_path.iterdir()] == ["folder.nw"]


def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch):
    def half_written(filename, arrays, metadata):
        filename.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    nw.save(dense(), path)
    before = path.read_bytes()
    monkeypatch.setattr(container, "write_safetensors", half_written)
    with pytest.raises(nw.FileError, match="No space left"):
        nw.save(dense(np.zeros((1, 8))), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_new_file_honours_the_umask_and_an_old_one_keeps_its_mode(path):
    previous = os.umask(0o027)
    try:
        nw.save(dense(), path)
    finally:
        os.umask(previous)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    link = path.with_name("link.nw")
    link.symlink_to(path)
    nw.save(dense(), link)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def declare_exotic():
    @nw.layer_type("tests.Exotic")
    class Exotic(nw.BaseDescriptor):
        limit: float
        size: nw.Dim | None
        table: nw.ConstTensor
        bodies: tuple[nw.INetwork, ...]
        blob: bytes = b""

        def infer(self, input, skipped=None, extra=None):
            return input

    return Exotic


def exotic_network():
    network, x = start("n")
    fields = {"limit": -np.inf, "size": x.info.shape[0] // 2, "table": nw.ConstTensor(normal(3)), "blob": b"\xff"}
    network.add_output("y", L.relu(L.apply(declare_exotic()(bodies=[dense()], **fields), x, None, 2, name="odd")))
    return network


def test_a_users_layer_survives_with_every_kind_of_field(path):
    network = exotic_network()
    saved, loaded = network.layer("odd").descriptor, reloaded(network, path).layer("odd").descriptor
    assert loaded.with_changes(bodies=()) == saved.with_changes(bodies=())
    assert str(loaded.bodies[0]) == str(dense())


def test_an_unregistered_layer_loads_as_a_stand_in_and_saves_without_loss(path, monkeypatch):
    nw.save(exotic_network(), path)
    monkeypatch.delitem(descriptor_module._registered, "tests.Exotic")
    network = nw.load(path)
    stand_in = network.layer("odd").descriptor
    assert (stand_in.operator, json.loads(stand_in.parameters)["limit"]) == ("tests.Exotic", "-inf")
    again = path.with_name("again.nw")
    nw.save(network, again)
    assert again.read_bytes() == path.read_bytes()
    with pytest.raises(nw.UnsupportedError, match=r"StandIn 'odd' \(modèle 1.NW, layer 2\).*'tests.Exotic'"):
        nw.compile(network, ["CpuRef"])


def test_a_new_field_takes_its_default_and_an_unknown_one_is_refused(path):
    def declare(**annotations):
        body = {"__annotations__": annotations, "infer": lambda self, input: input} | dict.fromkeys(annotations, 5)
        return nw.layer_type("tests.Growing")(type("Growing", (nw.BaseDescriptor,), body))

    network, x = start(1)
    network.add_output("y", L.apply(declare(old=int)(old=1), x, name="layer"))
    nw.save(network, path)
    newer = declare(old=int, new=int)
    assert nw.load(path).layer("layer").descriptor == newer(old=1, new=5)
    declare()
    with pytest.raises(nw.FileError, match=r"tests\.Growing 'layer' do not fit.*old"):
        nw.load(path)


def test_a_subclass_can_change_what_is_saved(path):
    class ZeroWeights(nw.Serializer):
        def execute_strategy(self, layer, descriptor, constants, name, binding_id):
            if isinstance(descriptor, L.ConstantDescriptor):
                descriptor = descriptor.with_changes(tensor=nw.ConstTensor(np.zeros_like(descriptor.value)))
            super().execute_strategy(layer, descriptor, constants, name, binding_id)

    assert dense().execute_strategy(ZeroWeights(path)) == path
    assert not run(nw.load(path), x=normal(2, 8))[0].any()
