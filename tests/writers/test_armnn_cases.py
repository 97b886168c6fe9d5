"""The shared layer cases as .armnn files: for both releases, reloaded and in the real Arm NN.

armnn_refusals.json lists, under each reason, the cases that a release refuses. A * marks the form of a case in
which every input but the first is constant. As a script, this module rewrites that list.
"""

import contextlib
import functools
import json
import re
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import netwright as nw
from netwright.testing import assert_same_results, layer_cases
from support.real_armnn import RELEASES, Job, run_in_armnn  # noqa: F401

FORMS = {case.name + mark: case for case in layer_cases() for mark in ["", "*"][: max(len(case.inputs), 1)]}
REFUSALS = Path(__file__).with_name("armnn_refusals.json")
REFUSED = {
    release: {name: reason for reason, names in reasons.items() for name in names.split()}
    for release, reasons in json.loads(REFUSALS.read_text()).items()
}
# Squares beyond float32's range. The file's epsilon cannot be 0, or zeros would give NaN.
BEYOND_FLOAT32 = {"l2_normalization_extremes"}
# The causes below were inferred from what Arm NN gives for these cases.
WRONG_IN_ARMNN = {
    *BEYOND_FLOAT32,
    # std::max and std::min drop a NaN, and a maximum starts from the lowest finite number.
    *("relu_extremes", "relu6_extremes", "maximum_extremes", "minimum_extremes", "max_pooling2d_extremes"),
    *("reduce_max_nan", "reduce_min_nan"),
    # armnn::Quantize asserts that its value is not NaN.
    *("quantize", "quantize_half_even"),
}


def network_of(name):
    case = FORMS[name]
    network = case.network()
    if name.endswith("*"):
        with network.edit():
            for layer, value in list(zip(network.inputs, case.inputs, strict=True))[1:]:
                constant = network.add_constant(value)
                for consumer in layer.output.consumers:
                    consumer.connect(constant)
                network.remove_layer(layer)
    return network


def run(network, name):
    feeds = {input: FORMS[name].feeds[input] for input in network.input_infos}
    return list(nw.compile(network, ["CpuRef"], optimize=False).run(feeds).values())


@functools.cache
def reference(name):
    """CpuRef's results, and their types."""
    network = network_of(name)
    return run(network, name), list(network.output_infos.values())


def check(results, name):
    for got, wanted, info in zip(results, *reference(name), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if info.quantization:  # Arm NN computes in float32, and rounds once
            assert np.abs(got.astype(int) - wanted).max() <= 1
        else:
            assert_same_results([got], [wanted], FORMS[name].tolerance)


def save(network, path, release):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nw.RoundingWarning)
        nw.save(network, path, release=release)


@functools.cache
def file_of(release, name):
    """The same bytes are loaded again, and run in Arm NN."""
    with tempfile.TemporaryDirectory() as folder:
        save(network_of(name), path := Path(folder, "model.armnn"), release)
        return path.read_bytes()


def written(release, but):
    return [name for name in FORMS if name not in REFUSED[release] and FORMS[name].name not in but]


@pytest.mark.slow_except_every(23)
@pytest.mark.parametrize(("release", "name"), [(r, name) for r in REFUSED for name in written(r, BEYOND_FLOAT32)])
def test_the_reloaded_file_gives_the_same_results(release, name, tmp_path):
    (tmp_path / "model.armnn").write_bytes(file_of(release, name))
    check(run(nw.load(tmp_path / "model.armnn"), name), name)


def reason_for_refusing(name, path, release):
    """The first cause, without its remedy, the layer's name and the shapes."""
    with pytest.raises(nw.UnsupportedError) as caught:
        save(network_of(name), path, release)
    assert not path.exists()
    first = str(caught.value).removeprefix(f"{path}: ").splitlines()[:2][-1]
    return re.sub(r"^[- ]+|.* the network: | '[^']*' \(.*?\)(?=: )|\[.*?\]| \(.*?\)|, unlike.*|;.*", "", first)


@pytest.mark.slow_except_every(23)
@pytest.mark.parametrize(("release", "name"), [(release, name) for release in REFUSED for name in REFUSED[release]])
def test_a_listed_case_is_refused_for_its_reason(release, name, tmp_path):
    assert reason_for_refusing(name, tmp_path / "model.armnn", release) == REFUSED[release][name]


@pytest.fixture(scope="module")
def jobs(release, run_in_armnn, tmp_path_factory):  # noqa: F811
    folder, jobs = tmp_path_factory.mktemp("armnn"), {}
    for index, name in enumerate(written(release, WRONG_IN_ARMNN)):
        jobs[name] = Job(folder / str(index), network_of(name), FORMS[name].feeds)
        jobs[name].model.write_bytes(file_of(release, name))
    run_in_armnn(release, *jobs.values())
    return jobs


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES, scope="module")
def test_arm_nn_gives_the_same_results(release, jobs):
    wrong = {}
    for name, job in jobs.items():
        try:
            check(job.results(), name)
        except AssertionError as error:
            wrong[name] = str(error)
    assert not wrong


def refusals_of(release, path):
    names = defaultdict(list)
    for name in FORMS:
        with contextlib.suppress(pytest.fail.Exception):  # it was written
            names[reason_for_refusing(name, path, release)].append(name)
        path.unlink(missing_ok=True)
    return {reason: " ".join(sorted(names[reason])) for reason in sorted(names)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        found = {release: refusals_of(release, Path(scratch, "model.armnn")) for release in REFUSED}
    REFUSALS.write_text(json.dumps(found, indent=1) + "\n")
