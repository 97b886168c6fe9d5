"""Tests that need something which a machine may lack."""

import os

import pytest


def skip_unless_in_ci(reason):
    """A developer may lack a driver or a runtime, but CI has to run every test."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(reason))
