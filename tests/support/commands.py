"""Running the command line in this process."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import netwright as nw
from netwright.cli.app import app


def succeed(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def fail(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("error: ")
    return result.stderr


def warnings_of(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stderr


def save_identity(path, info):
    network = nw.INetwork()
    network.add_output("y", network.add_input("x", info))
    nw.save(network, path)


def reading(file, info, *options):
    """The command that leaves in `y.npy` what an input of this type gets from `file`."""
    save_identity("same.nw", info)
    return "run", "same.nw", "--backends", "CpuRef", "-i", file, "-o", "y.npy", *options


def read(file, info, *options):
    succeed(*reading(file, info, *options))
    return np.load("y.npy")


def report(*arguments, status=0):
    """The command's `--json`, parsed strictly."""
    result = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout, parse_constant=lambda token: pytest.fail(f"{token} is not JSON"))
