"""Imports modules for what they register: installed plug-ins, and our own packages of converters and workloads."""

import functools
import inspect
import pkgutil
import traceback
from importlib import import_module
from types import ModuleType

from netwright.core.origin import warn

ENTRY_POINT_GROUP = "netwright.plugins"

_tried_entry_points: set[str] = set()


def load_installed_plugins() -> None:
    """Import each installed plug-in that has not been tried yet. One that fails is skipped with a warning."""
    from importlib.metadata import entry_points  # slow to import

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        if entry.value in _tried_entry_points:
            continue
        _tried_entry_points.add(entry.value)
        try:
            if inspect.isfunction(register := entry.load()):
                register()
        except (Exception, SystemExit) as error:
            warn(
                f"skipping the installed plug-in {entry.name!r} ({entry.value}), which failed"
                f"{plugin_failure(error, entry.value.partition(':')[0].strip())}; repair or uninstall its package"
            )


def plugin_failure(error: BaseException, module: str) -> str:
    """Describe `error` for a message: the last line of the plug-in `module` that ran, and the cause."""
    places = [
        f" at line {line} of {frame.f_code.co_filename}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] == module.partition(".")[0]
    ]
    if isinstance(error, SyntaxError) and error.filename:
        return f" at line {error.lineno} of {error.filename}: {type(error).__name__}: {error.msg}"
    return f"{places[-1] if places else ''}: {type(error).__name__}: {error}"


@functools.cache
def import_package(name: str) -> tuple[ModuleType, ...]:
    """Import a module, or a package with all that is under it, so that what they define is registered.

    It returns the modules, depth first and in the order of their names.
    """
    package = import_module(name)
    children = pkgutil.iter_modules(getattr(package, "__path__", ()), f"{name}.")
    return package, *(module for child in children for module in import_package(child.name))
