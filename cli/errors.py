"""Turns a mistake into a message and an exit status."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

import netwright as nw
from netwright.cli.printing import complain
from netwright.cli.progress import showing_progress

DIVERGED = 3
"""The exit status when results differ."""


@contextmanager
def command(context: typer.Context, plugins: list[Path] | None) -> Iterator[None]:
    """Wrap the work of a subcommand: load the plug-ins, show progress, and print warnings and errors."""
    try:
        with warnings.catch_warnings(), showing_progress():
            warnings.showwarning = lambda message, *_, **__: complain("warning", message)
            nw.load_plugins(*context.obj, *plugins or ())
            yield
    except BrokenPipeError:
        raise  # Typer ends quietly
    except (nw.NetwrightError, OSError) as error:
        complain("error", "\n".join([str(error), *getattr(error, "__notes__", ())]))
        raise typer.Exit(1) from None
    except MemoryError:
        complain("error", "out of memory; use a smaller model or smaller inputs")
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        complain("error", "interrupted")
        raise typer.Exit(130) from None


@contextmanager
def advising(advice: str, applies: bool) -> Iterator[None]:
    """Add the command line's remedy to an error that speaks of the Python API."""
    try:
        yield
    except nw.NetwrightError as error:
        if applies:
            error.add_note(advice)
        raise
