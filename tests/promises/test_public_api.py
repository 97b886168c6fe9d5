"""A program that was written against a release keeps working."""

import pytest

from support.public_api import SNAPSHOT, public_api

pytest.importorskip("pyopencl")
PINNED = SNAPSHOT.read_text(encoding="utf-8").splitlines()


def test_nothing_public_has_gone_or_changed():
    assert sorted(set(PINNED) - set(public_api())) == [], (
        "Users rely on these. Keep them, if need be with `nw.deprecated`. Only if every old call still works, as with "
        "a new last argument that has a default, run `python tests/support/public_api.py`."
    )


def test_nothing_has_become_public_by_accident():
    assert sorted(set(public_api()) - set(PINNED)) == [], (
        "These could never be taken back. Make them private, or else run `python tests/support/public_api.py`."
    )
