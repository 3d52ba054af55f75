"""Notices when one thread's calls on an Engine spoil another's.

An Engine has one set of inputs and outputs, whichever thread calls it. So a thread may hand it on
between any two calls, and the calls alone have to tell a handover from a race. A thread claims the
inputs that it gives and the run that it makes. If another thread has replaced one of those:

- before any run used the input, or anyone read the output, the work is lost: that is an error;
- afterwards, it may be either, so the call goes on with what the Engine holds, and warns.
"""

import threading
import warnings
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field

from micro_engine.errors import require

_REMEDY = "call engine(*inputs), hold a lock from the inputs to the outputs, or use an Engine each"


@dataclass(eq=False)
class _Input:
    is_used: bool = False


@dataclass(eq=False)
class _Run:
    inputs: Collection[_Input] = ()
    read: set[Hashable] = field(default_factory=set)  # the outputs that any thread has read


class _Own(threading.local):
    """The calling thread's claims."""

    def __init__(self) -> None:
        self.inputs: dict[int, _Input] = {}
        self.run: _Run | None = None


class Claims:
    """The Engine calls these under its lock."""

    def __init__(self) -> None:
        self._inputs: dict[int, _Input] = {}
        self._run = _Run()
        self._own = _Own()

    def give(self, index: int) -> None:
        self._inputs[index] = self._own.inputs[index] = _Input()

    def run(self, *, resumes: bool) -> None:
        """Comes before a run or a step. With `resumes`, that goes on with the latest run."""
        self._check_inputs(())
        if not resumes:
            self._run = _Run(tuple(self._inputs.values()))
            for each in self._run.inputs:
                each.is_used = True
        self._own.run = self._run

    def read(self, output: Hashable) -> None:
        own, latest = self._own, self._run
        if own.run is not latest:
            if own.run and not self._was_run_for_this_thread(own.run):
                _conflict(
                    "has run the model since this one did", is_lost=output not in own.run.read
                )
                own.run = None
            self._check_inputs(latest.inputs)
        latest.read.add(output)

    def _was_run_for_this_thread(self, own_run: _Run) -> bool:
        """Whether the latest run took an input that this thread gave after its own run."""
        given = self._own.inputs.values()
        return any(each in self._run.inputs and each not in own_run.inputs for each in given)

    def _check_inputs(self, also_valid: Collection[_Input]) -> None:
        for index, own in tuple(self._own.inputs.items()):
            if own is not self._inputs[index] and own not in also_valid:
                _conflict(f"has replaced input {index} that this one gave", is_lost=not own.is_used)
                del self._own.inputs[index]


def _conflict(event: str, *, is_lost: bool) -> None:
    require(not is_lost, f"another thread {event}; {_REMEDY}")
    message = f"another thread {event}; unless it was meant to, {_REMEDY}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
