"""Progress bars on standard error, if that is a terminal.

Any part may open one around work that can be long, and they nest. Nothing is drawn until the
outermost has been open for a moment, so quick work leaves the terminal alone.
"""

import multiprocessing
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from operator import length_hint
from typing import TextIO, TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

Report = Callable[[float | None], None]  # takes the share that is done, if that is known

QUIET_SECONDS = 0.5

_Item = TypeVar("_Item")
_bars: ContextVar[Progress | None] = ContextVar("bars", default=None)


@contextmanager
def progress(description: str) -> Iterator[Report]:
    """A bar, which pulses until the first report. As a decorator, it is open during each call."""
    with _terminal() as bars:
        if bars is None:
            yield lambda done: None
            return
        task = bars.add_task(description, total=None)
        try:
            yield lambda done: bars.update(task, total=None if done is None else 1, completed=done)
        finally:
            bars.remove_task(task)


@contextmanager
def tracked(items: Iterable[_Item], description: str, count: int = 0) -> Iterator[Iterator[_Item]]:
    """The same items, with a bar that follows them. `count` is for those with no length."""

    def follow(report: Report) -> Iterator[_Item]:
        total = length_hint(items, count)
        for number, item in enumerate(items):
            report(number / total if total > 1 else None)
            yield item

    with progress(description) as report:
        yield follow(report)


@contextmanager
def _terminal() -> Iterator[Progress | None]:
    """The display that all bars share. Other threads and child processes would draw over it."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or multiprocessing.parent_process():
        yield None
    elif (open_bars := _bars.get()) is not None or not _is_terminal(sys.stderr):
        yield open_bars
    else:
        bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=Console(file=sys.stderr, force_jupyter=False),
            transient=True,
            refresh_per_second=4,
            redirect_stdout=_is_terminal(sys.stdout),  # to print above the bars
        )
        token, timer = _bars.set(bars), threading.Timer(QUIET_SECONDS, bars.start)
        try:
            timer.start()
            yield bars
        finally:
            _bars.reset(token)
            timer.cancel()
            timer.join()
            bars.live.stop()


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()
