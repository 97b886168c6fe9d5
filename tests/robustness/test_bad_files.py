"""Files that are not what their names say, data outside a model's folder, and a short run of the fuzzer."""

import collections
import gzip
import io
import os
import pickle
import zipfile
from itertools import permutations

import numpy as np
import onnx
import pytest
import safetensors.numpy

import netwright as nw
from netwright import layers as L
from support import fuzzing
from support.fuzzing import SUFFIXES
from support.mutations import with_graph
from support.onnx_models import one_node

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"4d" * 32 + b"\nsize 12345\n"
WEIGHTS = np.arange(4, dtype=np.float32)


def zipped(name):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(name, b"content")
    return data.getvalue()


def saved(path):
    network = nw.INetwork()
    network.add_output("y", L.relu(network.add_input("x", nw.TensorInfo((1, 4)))) + WEIGHTS)
    nw.save(network, path)
    return path


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("nature", "content"),
    {
        "empty": b"",
        "Git LFS pointer.*git lfs pull": POINTER,
        "plain safetensors file": safetensors.numpy.save({"w": WEIGHTS}),
        "HTML page": b"\xef\xbb\xbf\n\n<!DOCTYPE html>\n<html><body>Sign in</body></html>",
        "is a PyTorch checkpoint": zipped("archive/data.pkl"),
        "zip archive": zipped("model.onnx"),
        "compressed": gzip.compress(b"model", mtime=0),
        "pickle": pickle.dumps({"w": WEIGHTS}),
        "GGUF": b"GGUF\3\0\0\0" + bytes(16),
        "is text": b'{"error": "Entry not found"}\n',
    }.items(),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_file_is_called_what_it_is(tmp_path, suffix, nature, content):
    (path := tmp_path / f"model{suffix}").write_bytes(content)
    with pytest.raises(nw.FileError, match=f"model{suffix}: .*{nature}"):
        nw.load(path)


@pytest.mark.parametrize(("real", "label"), list(permutations(SUFFIXES, 2)))
def test_a_model_under_another_suffix(tmp_path, real, label):
    path = saved(tmp_path / f"model{real}").rename(tmp_path / f"model{label.upper()}")
    with pytest.raises(nw.FileError, match=f"{path.name}: .*rename it to model{real}"):
        nw.load(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_that_is_cut_short_is_not_taken_for_another_kind(tmp_path, suffix):
    whole, path = saved(tmp_path / f"whole{suffix}").read_bytes(), tmp_path / f"cut{suffix}"
    for length in (12, len(whole) // 2):
        path.write_bytes(whole[:length])
        with pytest.raises(nw.FileError, match=f"cut{suffix}: .*cut short"):
            nw.load(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_pipe_is_refused_without_waiting(tmp_path, suffix):
    os.mkfifo(path := tmp_path / f"model{suffix}")
    with pytest.raises(nw.FileError, match="not a regular file"):
        nw.load(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda network: network["layers"][-1].pop("inputs"), "not connected"),
        (lambda network: network["layers"][1].pop("outputs"), "each of its outputs"),
        (lambda network: network.update(name=5), "not text"),
    ],
)
def test_a_graph_with_a_good_checksum_is_still_checked(tmp_path, change, cause):
    path = tmp_path / "changed.nw"
    path.write_bytes(with_graph(saved(tmp_path / "model.nw").read_bytes(), lambda graph: change(graph["network"])))
    with pytest.raises(nw.FileError, match=f"changed.nw: .*{cause}"):
        nw.load(path)


def test_an_onnx_graph_whose_name_is_not_utf_8(tmp_path):
    data = one_node("Relu", 13, WEIGHTS)[0].SerializeToString()
    (path := tmp_path / "model.onnx").write_bytes(data.replace(b"graph", b"gr\xe4ph"))
    assert nw.load(path).name == "gr\ufffdph"


def write_with_external_data(path, location):
    model, _ = one_node("Add", 13, WEIGHTS, WEIGHTS)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, 0, WEIGHTS.nbytes)
    model.graph.initializer[0].ClearField("raw_data")
    path.write_bytes(model.SerializeToString())


@pytest.fixture
def cache(tmp_path):
    """Hugging Face's layout: the model and its data are both links into blobs/."""
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshots" / "main").mkdir(parents=True)
    for path in (blobs / "d47a", tmp_path / "private"):
        path.write_bytes(WEIGHTS.tobytes())
    (snapshot / "model.onnx").symlink_to("../../blobs/30de1")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/d47a")
    (snapshot / "link").symlink_to(tmp_path / "private")
    (snapshot / "up").symlink_to(tmp_path)
    (snapshot / "loop").symlink_to("loop")
    (snapshot / "pointer").write_bytes(POINTER)
    (snapshot / "nothing").touch()
    return snapshot / "model.onnx"


def test_external_data_in_a_download_cache(cache):
    write_with_external_data(cache, "model.onnx_data")
    assert np.array_equal(nw.load(cache).tensor("x1").constant, WEIGHTS)


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        *((each, "outside") for each in ("../../private", "../../blobs/d47a", "{}/private", "link", "up/private")),
        ("loop", "missing"),
        ("", "missing"),
        ("nothing", "empty"),
        ("pointer", "Git LFS pointer"),
    ],
)
def test_external_data_that_is_refused(tmp_path, cache, location, cause):
    write_with_external_data(cache, location.format(tmp_path))
    with pytest.raises(nw.FileError, match=f"model.onnx: initializer 'x1'.* is [a ]*{cause}"):
        nw.load(cache)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_mutations_give_a_valid_network_or_our_error(tmp_path, suffix):
    """benchmarks/fuzzing.py is the long run, with caps on time and memory."""
    fuzzing.write_seeds(tmp_path, suffix, step=20)
    seeds, verdicts = fuzzing.seeds_in(tmp_path, suffix), collections.defaultdict(list)
    for number in range(400):
        (path := tmp_path / f"mutation{number}{suffix}").write_bytes(fuzzing.mutation(seeds, suffix, 0, number))
        verdicts[fuzzing.verdict(path)].append(number)
    assert verdicts.keys() == {"loaded", "refused"}
    assert min(map(len, verdicts.values())) > 20
