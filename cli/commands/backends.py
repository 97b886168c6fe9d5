"""Implements `backends`, which lists the backends and their devices."""

import typer

from netwright.cli import options
from netwright.cli.errors import command
from netwright.cli.printing import section
from netwright.core import BackendOptions, BackendUnavailableError
from netwright.core.runtime.backend import FactoryMaker, registered_backends


def backends(context: typer.Context, plugins: options.Plugins = None) -> None:
    """List each backend with its devices, numbered as --device takes them, or say why it is unavailable."""
    with command(context, plugins):
        makers = list(registered_backends().items())
        section("Backends", ((name, line) for name, make in makers for line in _devices(make)))


def _devices(make: FactoryMaker) -> list[str]:
    try:
        factory = make(BackendOptions())
    except BackendUnavailableError as error:
        return [f"unavailable: {error}"]
    except Exception as error:  # one broken plug-in must not hide the others
        return [f"unavailable: it failed to start with {type(error).__name__}: {error}"]
    names = list(factory.devices)
    default = names.index(factory.device) if factory.device in names else None
    numbered = [f"{number}: {name}{' [default]' * (number == default)}" for number, name in enumerate(names)]
    return numbered or [factory.device or "available"]
