"""Loads plug-ins: Python modules that register layers, workloads, backends or formats when they are imported."""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from netwright.core import FileError
from netwright.core.files import PathLike, reading
from netwright.core.graph.pickling import PLUGIN_MODULE_PREFIX
from netwright.core.importing import load_installed_plugins, plugin_failure

__all__ = ["load_plugins"]

_loaded_files: dict[Path, ModuleType] = {}


def load_plugins(*files: PathLike) -> None:
    """Import the installed plug-ins, and then some Python files, each once.

    Installed plug-ins are those in the entry-point group "netwright.plugins". One that fails is skipped with a warning.

    Args:
        files: Python files that register layers, workloads, backends or formats. One that fails raises `FileError`.
    """
    load_installed_plugins()
    for file in files:
        load_file(Path(file))


def load_file(path: Path) -> ModuleType:
    """Import a Python file as a module, unless that has been done, and return the module."""
    with reading(path), path.open("rb"):
        location = path.resolve()
    if location in _loaded_files:
        return _loaded_files[location]
    # Not under the file's own name: `json.py` must not replace a module, nor two `plugin.py` each other.
    name = f"{PLUGIN_MODULE_PREFIX}{len(_loaded_files)}_{location.stem.replace('.', '_')}"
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
        raise FileError(f"the plug-in {path} failed{plugin_failure(error, name)}") from error
    _loaded_files[location] = module
    return module
