"""Reads the list of the layer cases that each backend runs with no fallback. As a script, it rewrites that list."""

import contextlib
import textwrap
from collections import defaultdict
from pathlib import Path

import netwright as nw
from netwright.core.runtime.backend import registered_backends
from netwright.testing import layer_cases

BACKENDS = sorted(set(registered_backends()) - {"CpuRef"})
PATH = Path(__file__).with_suffix(".txt")
REMEDY = "if that is intended, run `python tests/support/supported_cases.py` and commit what it changes"
_HEADER = """The layer cases that these backends run with no fallback, on any host and device. CpuRef runs them all.
To rewrite this file, run `python tests/support/supported_cases.py`."""


def pinned():
    """The pairs of a backend and a case's name that the file lists."""
    _, *paragraphs = PATH.read_text(encoding="utf-8").split("\n\n")
    parts = [paragraph.split(":") for paragraph in paragraphs]
    return {(backend, name) for backends, names in parts for backend in backends.split() for name in names.split()}


class _Placed(Exception):
    pass


class _PlacingOnly(nw.Executor):
    """Stops before the first kernel is compiled."""

    def create_workload(self, factory, layer, data):
        raise _Placed


def _takes(backend, case):
    try:
        with contextlib.suppress(_Placed):
            case.network().execute_strategy(_PlacingOnly([backend]))
    except nw.UnsupportedError:
        return False
    return True


def rewrite():
    """Write a paragraph for each combination of backends, with the cases that just those take."""
    names = defaultdict(list)
    for case in layer_cases():
        names[" ".join(backend for backend in BACKENDS if _takes(backend, case))].append(case.name)
    paragraphs = [f"{key}:\n{textwrap.fill(' '.join(sorted(names[key])), 120)}" for key in sorted(names) if key]
    PATH.write_text("\n\n".join([_HEADER, *paragraphs]) + "\n", encoding="utf-8")


if __name__ == "__main__":
    rewrite()
