"""Frames the work of a subcommand: prints its report as text or JSON, and turns a mistake into an exit status."""

import json
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

import typer

import netwright as nw
from netwright.cli.printing import complain, terminal_width
from netwright.cli.progress import showing_progress
from netwright.cli.reports.report import Report, as_json
from netwright.strategies.tables import fitting

DIVERGED = 3
"""The exit status when results or models differ."""

Publish = Callable[[Report], None]


class DivergenceError(nw.NetwrightError):
    """A written file's results differ from the network's."""


@contextmanager
def command(context: typer.Context, plugins: list[Path] | None, in_json: bool = False) -> Iterator[Publish]:
    """Wrap the work of a subcommand: load the plug-ins, show progress, and print warnings and errors.

    It yields the function to call with the report. With `in_json`, standard output gets one object, of the report
    and any error, and all else that is printed goes to standard error.
    """
    document: dict[str, Any] = {}
    status, message = 0, ""
    try:
        with (
            redirect_stdout(sys.stderr) if in_json else nullcontext(),
            fitting(terminal_width()),
            warnings.catch_warnings(),
            showing_progress(),
        ):
            warnings.showwarning = lambda message, *_, **__: complain("warning", message)
            nw.load_plugins(*context.obj, *plugins or ())
            yield lambda report: document.update(as_json(report)) if in_json else report.show()
    except BrokenPipeError:
        raise  # Typer ends quietly
    except (nw.NetwrightError, OSError) as error:
        status = DIVERGED if isinstance(error, DivergenceError) else 1
        message = "\n".join([str(error), *getattr(error, "__notes__", ())])
    except MemoryError:
        status, message = 1, "out of memory; use a smaller model or smaller inputs"
    except KeyboardInterrupt:
        status, message = 130, "interrupted"
    if status:
        complain("error", message)
        document["error"] = message
    if in_json:
        print(json.dumps(document, indent=2, allow_nan=False), flush=True)
    if status:
        raise typer.Exit(status)


@contextmanager
def advising(advice: str, applies: bool) -> Iterator[None]:
    """Add the command line's remedy to an error that speaks of the Python API."""
    try:
        yield
    except nw.NetwrightError as error:
        if applies:
            error.add_note(advice)
        raise
