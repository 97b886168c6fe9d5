"""Draws a line on the terminal that shows what a long command is doing, and removes it when that is done."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from netwright.core.progress import Activity, Count, displaying

_DELAY_SECONDS = 0.5
_FRAME_SECONDS = 0.2


def showing_progress() -> AbstractContextManager[None]:
    """Show progress on standard error if that is a terminal, once the command has run for long enough to need it."""
    first_frame = time.monotonic() + _DELAY_SECONDS

    @contextmanager
    def display(activity: Activity) -> Iterator[None]:
        finished = threading.Event()
        drawer = threading.Thread(target=_draw, args=(activity, first_frame, finished), daemon=True)
        drawer.start()
        try:
            yield
        finally:
            finished.set()
            drawer.join()

    return displaying(display if sys.stderr and sys.stderr.isatty() else None)


def _draw(activity: Activity, first_frame: float, finished: threading.Event) -> None:
    if finished.wait(max(first_frame - time.monotonic(), _FRAME_SECONDS / 2)):
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    if not console.is_interactive:
        return
    columns = TextColumn(activity.label), BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    # What a plug-in prints goes above the line, unless it is meant for a pipe.
    bar = Progress(*columns, console=console, auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty())
    bar.add_task("")
    (task,) = bar.tasks
    with bar:
        console.show_cursor()  # or a command that is killed leaves the shell without one
        while not finished.is_set():
            count = activity.count
            task.total, task.completed = (count.total, count.done) if count else (None, 0)
            task.description = _in_words(count) if count else ""
            bar.refresh()
            finished.wait(_FRAME_SECONDS)


def _in_words(count: Count) -> str:
    scale, unit = (10**6, "MB") if count.unit == "bytes" else (1, count.unit)
    total = "" if count.total is None else f" of {count.total // scale:,}"
    return f"{count.done // scale:,}{total} {unit}"
