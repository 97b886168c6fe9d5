"""A save that fails or is killed loses nothing, and one that succeeds spares the networks mapped from the old file."""

import errno
import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.interrupting import Strike, press_ctrl_c
from support.networks import normal, run
from support.saving import (
    KINDS,
    MODELS,
    contents,
    has_written,
    old_and_new,
    restore,
    save_network,
    saver,
    weights,
    writes,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*no longer uses")


@pytest.mark.slow
def test_a_kill_at_any_step_or_a_limit_on_size_leaves_a_whole_file(tmp_path):
    command = [sys.executable, "-m", "support.saving", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.stdout.split() == KINDS, done.stderr


def no_space():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("kind", KINDS)
def test_a_full_disk_at_any_step_is_a_file_error_and_changes_nothing(kind, tmp_path):
    old, new, save = old_and_new(tmp_path / kind)

    def needs_space(_, event, function):
        return event == "c_call" and writes(function) and function.__name__ != "unlink"

    for step in itertools.count(1):
        restore(tmp_path, old)
        strike = Strike(step, no_space, needs_space)
        try:
            strike.during(save)
        except nw.FileError as error:
            assert kind in str(error) and "No space" in str(error) and kind != "kernel"
            assert contents(tmp_path) == old, strike.place
        else:
            found = contents(tmp_path)
            assert new.items() <= found.items() or (kind == "kernel" and found == old), strike.place
            assert found.keys() <= old.keys() | new.keys(), strike.place
        if not strike.place:
            break
    assert step > 3


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("kind", KINDS[:-1])
def test_ctrl_c_at_any_step_leaves_one_version_and_no_temporary_file(kind, tmp_path):
    old, new, save = old_and_new(tmp_path / kind)
    for step in itertools.count(1):
        restore(tmp_path, old)
        strike = Strike(step, press_ctrl_c, has_written)
        try:
            strike.during(save)
            break
        except KeyboardInterrupt:
            found = contents(tmp_path)
        assert found == old or new.items() <= found.items() <= old.items() | new.items(), strike.place
    assert step > 3


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*MODELS, "growing.onnx", "shrinking.onnx"])
def test_saving_over_a_mapped_file_spares_its_networks_and_models(kind, tmp_path):
    path, x = tmp_path / kind, normal(2, 40)
    saver(path, 0)()
    unread, edited = nw.load(path), nw.load(path)
    models = [nw.compile(nw.load(path), [backend]) for backend in ("CpuRef", "CpuAcc")]
    want = x @ weights(0).T
    edited.add_output("z", L.fully_connected(edited.inputs[0].output, weights(2)))
    save_network(edited, path, 1)
    again = nw.load(path)
    saver(path, 1)()
    for results in (run(unread, x=x), run(edited, x=x), run(again, x=x), *(m.run({"x": x}).values() for m in models)):
        np.testing.assert_allclose(next(iter(results)), want, atol=1e-4)
    np.testing.assert_allclose(run(again, x=x)[1], x @ weights(2).T, atol=1e-4)
    np.testing.assert_allclose(run(nw.load(path), x=x)[0], x @ weights(1).T, atol=1e-4)


def test_external_data_does_not_depend_on_what_the_folder_held(tmp_path):
    path = tmp_path / "external.onnx"
    _, over_another, save = old_and_new(path)
    save()
    assert contents(tmp_path) == over_another
    restore(tmp_path, {})
    save()
    assert contents(tmp_path).items() < over_another.items() and len(contents(tmp_path)) == 2


def test_the_data_of_a_renamed_model_and_of_other_writers_is_kept(tmp_path):
    path, x = tmp_path / "external.onnx", normal(2, 40)
    saver(path, 0)()
    renamed, foreign = path.rename(tmp_path / "first.onnx"), tmp_path / "external.onnx.data"
    foreign.write_bytes(b"weights")
    path.write_bytes(b"a model that names external.onnx.data")
    saver(path, 1)()
    saver(path, 2)()
    np.testing.assert_allclose(run(nw.load(renamed), x=x)[0], x @ weights(0).T, atol=1e-4)
    assert foreign.read_bytes() == b"weights" and len(list(tmp_path.glob("external.onnx.*.data"))) == 3
