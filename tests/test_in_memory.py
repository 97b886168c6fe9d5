"""Loading from bytes, file objects and protos, and saving to file objects."""

import gzip
import io
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import netwright as nw
from netwright import layers as L
from netwright.formats import OnnxWriter, registry
from netwright.formats.onnx.writing import files
from support.networks import normal, run
from support.onnx_models import make_model

FORMATS = ["nw", "onnx", "tflite", "armnn"]
WEIGHTS, X = normal(70, 64), normal(2, 64, seed=1)  # large enough for the ONNX reader to take them apart
each_format = pytest.mark.parametrize("format", FORMATS)


@pytest.fixture(autouse=True)
def own_folder_and_formats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_readers", dict(registry._readers))
    monkeypatch.setattr(registry, "_writers", dict(registry._writers))


def dense(batch=2):
    network = nw.INetwork()
    network.add_output("y", L.fully_connected(network.add_input("x", nw.TensorInfo((batch, 64))), WEIGHTS))
    return network


def content_of(format, network=None):
    nw.save(network or dense(), path := Path(f"saved.{format}"))
    return path.read_bytes()


def assert_is_dense(network):
    np.testing.assert_allclose(run(network, x=X)[0], X @ WEIGHTS.T, atol=1e-4)


class Pipe(io.RawIOBase):
    """A raw stream that cannot seek, and moves 1000 bytes at a time until it holds `room`."""

    def __init__(self, content=b"", room=1 << 30):
        self.content, self.room = bytearray(content), room

    def readinto(self, buffer):
        count = min(len(buffer), len(self.content), 1000)
        buffer[:count], self.content = self.content[:count], self.content[count:]
        return count

    def write(self, data):
        if len(self.content) >= self.room:
            return None
        self.content += data[:1000]
        return len(data[:1000])


@each_format
def test_the_content_tells_the_format_and_the_disk_is_not_used(format, monkeypatch):
    content = content_of(format)
    Path("blob").write_bytes(content)
    Path("model.gz").write_bytes(gzip.compress(content))
    monkeypatch.setattr(tempfile, "tempdir", "nowhere")
    (later := io.BytesIO(b"head" + content)).seek(4)
    view = memoryview(b"?" + content)[1:]
    with gzip.open("model.gz") as packed:
        for source in (content, bytearray(content), view, later, Pipe(content), packed, "blob"):
            assert_is_dense(nw.load(source))
            assert not getattr(source, "closed", False)


@each_format
def test_a_file_object_gets_what_a_path_gets(format):
    expected = content_of(format)
    (buffer := io.BytesIO()).write(b"head")
    nw.save(dense(), buffer, format=format)
    nw.save(dense(), pipe := Pipe(), format=f".{format.upper()}")
    nw.save(dense(), "model.bin", format=format)
    with Path(f"named.{format}").open("wb") as named:
        nw.save(dense(), named)
        assert Path(named.name).read_bytes() == expected
    assert buffer.getvalue()[4:] == pipe.content == Path("model.bin").read_bytes() == expected
    assert_is_dense(nw.load("model.bin", format=format))


@each_format
def test_later_changes_to_the_callers_memory_do_not_reach_the_network(format):
    content = bytearray(content_of(format))
    networks = nw.load(content), nw.load(memoryview(content).toreadonly())
    content[:] = bytes(len(content))
    for network in networks:
        assert_is_dense(network)


@pytest.mark.parametrize("format", ["nw", "tflite"])
def test_weights_are_views_of_bytes(format):
    content = content_of(format)
    weights = next(layer for layer in nw.load(content).layers if layer.type_name == "FullyConnected").source(1)
    assert np.shares_memory(weights.constant, np.frombuffer(content, np.uint8))


def test_a_proto_is_neither_changed_nor_followed_nor_serialized(monkeypatch):
    content = content_of("onnx", dense("batch"))
    proto = onnx.load_from_string(content)
    with monkeypatch.context() as patch:
        patch.setattr(onnx.ModelProto, "SerializeToString", None, raising=False)
        network = nw.load(proto, shapes={"x": (2, 64)})
    assert proto == onnx.load_from_string(content)
    proto.graph.initializer[0].raw_data = bytes(WEIGHTS.nbytes)
    assert network.input_infos["x"].shape == (2, 64)
    assert_is_dense(network)


def test_files_appended_to_tflite_signatures_and_limits():
    network = dense()
    network.metadata["tflite.file.labels.txt"], network.other_signatures["other"] = b"cat\ndog", dense(5)
    nw.save(network, file := io.BytesIO(), format="tflite")
    assert file.getvalue() == content_of("tflite", network)
    assert nw.load(file.getvalue()).metadata["tflite.file.labels.txt"] == b"cat\ndog"
    assert nw.load(file.getvalue(), signature="other").input_infos["x"].shape == (5, 64)
    with pytest.raises(nw.FileError, match=r"^<bytes>: .*rank"):
        nw.load(file.getvalue(), limits=nw.Limits(rank=1))


def test_external_data_is_not_looked_for():
    model = make_model([onnx.helper.make_node("Add", ["x", "w"], ["y"])], {"x": X}, ["y"], {"w": X})
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    nw.load("model.onnx")
    with Path("model.onnx").open("rb") as file:
        for source in (Path("model.onnx").read_bytes(), onnx.load("model.onnx", load_external_data=False), file):
            with pytest.raises(nw.FileError, match=r"data file 'weights'.*give `load` the model's path"):
                nw.load(source)


@each_format
@pytest.mark.parametrize("share", [0.001, 0.5, 0.99])
def test_content_that_is_cut_short(format, share):
    content = content_of(format)
    with pytest.raises(nw.FileError, match=r"^<bytes>: .*(cut short|damaged)"):
        nw.load(content[: int(len(content) * share) + 40])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (b"", {}, "<bytes>: is empty"),
        (io.BytesIO(), {"format": "onnx"}, "<BytesIO>: is empty"),
        (b"<html>Not found", {}, "is an HTML page"),
        (b"\xff\0" * 99, {}, "is not a .nw, .onnx, .tflite or .armnn model"),
        (b"\0\0\0\0TFL3", {"format": "nw"}, 'is a TFLite model, not a Netwright network; give `format="tflite"`'),
        (b"x", {"format": "h5"}, "the format .h5 is not known, and Netwright reads .nw"),
        (b"x", {"format": 3}, "`format` takes a suffix"),
        (io.StringIO("x"), {}, "is open for text; .*'rb'"),
        (onnx.ModelProto(), {}, "<ModelProto>: has no graph"),
        (onnx.ModelProto(ir_version=9, doc_string="?"), {"format": "tflite"}, "<ModelProto>: is an ONNX model"),
        (onnx.GraphProto(), {}, "or an ONNX ModelProto, not GraphProto"),
    ],
)
def test_wrong_sources(source, options, message):
    with pytest.raises(nw.NetwrightError, match=message):
        nw.load(source, **options)


def test_files_that_are_open_the_wrong_way():
    content_of("nw")
    for mode, cause in (("r", "open for text"), ("ab", "UnsupportedOperation")):
        with Path("saved.nw").open(mode) as file, pytest.raises(nw.NetwrightError, match=f"^saved.nw: .*{cause}.*'rb'"):
            nw.load(file)
    for mode, cause in (("a", "open for text"), ("rb", "UnsupportedOperation")):
        with Path("saved.nw").open(mode) as file, pytest.raises(nw.NetwrightError, match=f"^saved.nw: .*{cause}.*'wb'"):
            nw.save(dense(), file)
    with pytest.raises(nw.NetwrightError, match="closed file"):
        nw.load(file)
    with pytest.raises(nw.FileError, match=r"<Pipe>: cannot be written .*takes no more"):
        nw.save(dense(), Pipe(room=3000), format="nw")


def test_a_refusal_writes_nothing(monkeypatch):
    monkeypatch.setattr(files, "LARGEST_INSIDE", 2000)
    file = io.BytesIO()
    for format, message in ((None, 'format="onnx"'), ("armnn", "needs fixed sizes"), ("onnx", "separate data file")):
        with pytest.raises(nw.NetwrightError, match=f"^<BytesIO>: .*{message}"):
            nw.save(dense("batch"), file, format=format)
    assert file.getvalue() == b""


def read_packed(path):
    if (content := path.read_bytes())[:2] != b"\x1f\x8b":
        raise nw.FileError(f"{path}: is not packed")
    return nw.load(gzip.decompress(content))


class PackedWriter(OnnxWriter):
    def finish_strategy(self):
        path = super().finish_strategy()
        path.write_bytes(gzip.compress(path.read_bytes()))


class WriterOfTwo(OnnxWriter):
    def finish_strategy(self):
        super().finish_strategy().with_suffix(".labels").touch()


def test_registered_formats_get_real_paths_that_errors_do_not_name():
    nw.register_format(".packed", reader=read_packed, writer=PackedWriter)
    nw.register_format(".two", writer=WriterOfTwo)
    nw.save(dense(), file := io.BytesIO(), format="packed", opset=15)
    assert onnx.load_from_string(gzip.decompress(file.getvalue())).opset_import[0].version == 15
    assert_is_dense(nw.load(file.getvalue(), format="packed"))
    file.name = "models/a.packed"
    file.seek(0)
    assert_is_dense(nw.load(file))
    file.seek(1)
    with pytest.raises(nw.FileError, match=r"^models/a\.packed: is not packed$"):
        nw.load(file)
    with pytest.raises(nw.NetwrightError, match=r"^models/a\.packed: the network has no outputs"):
        nw.save(nw.INetwork(), file)
    with pytest.raises(nw.UnsupportedError, match="a file object takes just one file"):
        nw.save(dense(), file, format="two")
