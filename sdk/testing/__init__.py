"""Checks for users' own test suites, and for ours. They raise `AssertionError`, and need no test framework."""

from netwright.testing.backends import check_backend
from netwright.testing.cases import Case, layer_cases
from netwright.testing.results import assert_same_results
from netwright.testing.rules import check_declines, check_rule

__all__ = ["Case", "assert_same_results", "check_backend", "check_declines", "check_rule", "layer_cases"]
