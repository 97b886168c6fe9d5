"""Implements `backends`, which lists the backends and their devices."""

import typer

from netwright.cli import options
from netwright.cli.frame import command
from netwright.cli.reports.runs import Backend, Backends
from netwright.core import BackendOptions, BackendUnavailableError
from netwright.core.runtime.backend import FactoryMaker, registered_backends


def backends(context: typer.Context, in_json: options.Json = False, plugins: options.Plugins = None) -> None:
    """List each backend with its devices, numbered as --device takes them, or say why it is unavailable."""
    with command(context, plugins, in_json) as publish:
        makers = list(registered_backends().items())
        publish(Backends([_described(name, make) for name, make in makers]))


def _described(name: str, make: FactoryMaker) -> Backend:
    try:
        factory = make(BackendOptions())
    except BackendUnavailableError as error:
        return Backend(name, unavailable=str(error))
    except Exception as error:  # one broken plug-in must not hide the others
        return Backend(name, unavailable=f"it failed to start with {type(error).__name__}: {error}")
    return Backend(name, factory.device, list(factory.devices))
