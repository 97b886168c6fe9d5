"""Runs the `netwright` command as `python -m netwright`."""

from netwright.cli import main

main()
