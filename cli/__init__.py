"""The `netwright` command."""

from netwright.cli.commands import main

__all__ = ["main"]
