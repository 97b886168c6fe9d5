"""The public names are the chosen ones, keep their signatures, and are explained."""

import doctest
import inspect
import itertools
import re
import runpy
from enum import Enum
from pathlib import Path

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L

pytest.importorskip("pyopencl")
API = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "generate_api.py"))
ENTRIES = list(itertools.chain(*API["sections"]().values()))
WITH_MEMBERS = [each for entry in ENTRIES for each in (entry, *entry.members)]
PINNED = API["PIN"].read_text(encoding="utf-8").splitlines()
MODULES = ["layers", "formats", "testing", "strategies.rules", "backends.reference", "backends.cpu", "backends.opencl"]


def test_nothing_public_has_gone_or_changed():
    assert sorted(set(PINNED) - set(API["pinned"]())) == [], (
        "Users rely on these. If every old call still works, or if users gain and CHANGELOG.md has the upgrade step, "
        "run `python docs/generate_api.py --pin`."
    )


def test_what_has_become_public_is_pinned():
    assert sorted(set(API["pinned"]()) - set(PINNED)) == [], (
        "If that is meant, run `python docs/generate_api.py --pin`."
    )


@pytest.mark.parametrize("module", [nw, *map(API["resolved"], MODULES)], ids=lambda module: module.__name__)
def test_a_module_exports_only_what_is_chosen(module):
    chosen = {id(entry.value) for entry in ENTRIES}
    assert [name for name in API["exports"](module) if id(getattr(module, name)) not in chosen] == []


def test_the_reference_is_up_to_date():
    is_current = API["page"]() == API["PAGE"].read_text(encoding="utf-8")
    assert is_current, "docs/api.md is stale; run `python docs/generate_api.py`"


def test_every_name_and_method_has_a_docstring():
    methods = [
        each for entry in ENTRIES for each in entry.members if callable(each.value) or hasattr(each.value, "fget")
    ]
    assert [each.path for each in (*ENTRIES, *methods) if not each.doc and not isinstance(each.value, Enum)] == []


def test_a_docstring_lists_only_arguments_that_there_are_and_if_any_then_all():
    wrong = {}
    for entry in WITH_MEMBERS:
        if entry.signature.startswith("(") and (section := re.search(r"^Args:\n((?: .*\n?)+)", entry.doc, re.M)):
            listed = set(re.split(r"\W+", " ".join(re.findall(r"^    (\w[\w, ]*): ", section[1], re.M))))
            function = entry.value.__init__ if inspect.isclass(entry.value) else entry.value
            taken = set(inspect.signature(function).parameters) - {"self"}
            usual = {"name", "requantize"} if entry.path.startswith("layers.") else set()
            if differing := (listed ^ taken) - (usual - listed):
                wrong[entry.path] = differing
    assert wrong == {}


@pytest.mark.parametrize("entry", [each for each in WITH_MEMBERS if ">>>" in each.doc], ids=lambda each: each.path)
def test_an_example_gives_what_it_shows(entry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example, report = (
        doctest.DocTestParser().get_doctest(entry.doc, {"np": np, "nw": nw, "L": L}, entry.path, "", 0),
        [],
    )
    assert not doctest.DocTestRunner(verbose=False).run(example, out=report.append).failed, "".join(report)
