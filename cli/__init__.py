"""Implements the `netwright` command."""

from netwright.cli.app import main

__all__ = ["main"]
