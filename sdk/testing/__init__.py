"""Checks for users' own test suites, and for ours."""

from netwright.testing.cases import Case, layer_cases
from netwright.testing.results import assert_same_results

__all__ = ["Case", "assert_same_results", "layer_cases"]
