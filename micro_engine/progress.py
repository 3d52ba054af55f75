"""Progress bars on standard error, if that is a terminal.

Any part may open one around work that can be long, and they nest. Nothing is drawn until the
outermost has been open for a moment, so quick work leaves the terminal alone. The caller's code may
print meanwhile, so the streams stay as they are, and only the cursor's own line is ever erased.
"""

import multiprocessing
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from operator import length_hint
from typing import TextIO, TypeVar

from rich.console import Console, RenderableType
from rich.control import Control
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.segment import ControlType

Report = Callable[[float | None], None]  # takes the share that is done, if that is known

QUIET_SECONDS = 0.5

_Item = TypeVar("_Item")


class _Bars(Progress):
    """Shows the innermost alone."""

    def __init__(self) -> None:
        super().__init__(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=Console(file=sys.stderr, force_jupyter=False),
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def start(self) -> None:
        super().start()
        self.console.show_cursor()  # a process that is killed could not bring it back

    def get_renderables(self) -> Iterable[RenderableType]:
        yield self.make_tasks_table(self.tasks[-1:])


_bars: ContextVar[_Bars | None] = ContextVar("bars", default=None)


def erase_bar() -> None:
    """Clears the line for a message. The bar comes back below that."""
    if (bars := _bars.get()) is not None and bars.live.is_started:
        erase = Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2))
        bars.console.control(erase)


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
def _terminal() -> Iterator[_Bars | None]:
    """The display that all bars share. Other threads and child processes would draw over it."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or multiprocessing.parent_process():
        yield None
    elif (open_bars := _bars.get()) is not None or not _is_terminal(sys.stderr):
        yield open_bars
    else:
        bars = _Bars()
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
