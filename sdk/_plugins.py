"""Plug-ins: Python modules that register layer types, workloads or backends when they are imported."""

import importlib.util
import inspect
import sys
import traceback
import warnings
from pathlib import Path
from types import ModuleType

from netwright.core import FileError
from netwright.core.files import PathLike, reading

__all__ = ["load_plugins"]

ENTRY_POINT_GROUP = "netwright.plugins"

_tried_entry_points: set[str] = set()
_loaded_files: dict[Path, ModuleType] = {}


def load_plugins(*files: PathLike) -> None:
    """Import the installed plug-ins (the entry-point group "netwright.plugins") and then `files`, each once.

    A file that fails raises `FileError`. An installed plug-in that fails is skipped with a warning.
    """
    _load_installed()
    for file in files:
        load_file(Path(file))


def _load_installed() -> None:
    from importlib.metadata import entry_points  # slow to import

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        if entry.value in _tried_entry_points:
            continue
        _tried_entry_points.add(entry.value)
        try:
            if inspect.isfunction(register := entry.load()):
                register()
        except (Exception, SystemExit) as error:
            warnings.warn(
                f"skipping the installed plug-in {entry.name!r} ({entry.value}), which failed"
                f"{_failure(error, entry.value.partition(':')[0].strip())}; repair or uninstall its package",
                stacklevel=3,
            )


def load_file(path: Path) -> ModuleType:
    with reading(path), path.open("rb"):
        location = path.resolve()
    if location in _loaded_files:
        return _loaded_files[location]
    # Not under the file's own name: `json.py` must not replace a module, nor two `plugin.py` each other.
    name = f"_netwright_plugin_{len(_loaded_files)}_{location.stem.replace('.', '_')}"
    spec = importlib.util.spec_from_file_location(name, location)
    if spec is None or spec.loader is None:
        raise FileError(f"{path}: a plug-in is a Python file; give one that ends in .py")
    if str(location.parent) not in sys.path:
        sys.path.append(str(location.parent))  # like a script, it can import the modules beside it
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        sys.modules.pop(name, None)
        raise FileError(f"the plug-in {path} failed{_failure(error, name)}") from error
    _loaded_files[location] = module
    return module


def _failure(error: BaseException, module: str) -> str:
    """The plug-in's own last line before `error`, and the cause."""
    places = [
        f" at line {line} of {frame.f_code.co_filename}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] == module.partition(".")[0]
    ]
    if isinstance(error, SyntaxError) and error.filename:
        return f" at line {error.lineno} of {error.filename}: {type(error).__name__}: {error.msg}"
    return f"{places[-1] if places else ''}: {type(error).__name__}: {error}"
