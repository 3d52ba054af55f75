"""The order of work as a tree of frames, and as the flat schedule that the runtime walks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from micro_engine.program.step import Step


@dataclass(frozen=True, eq=False)
class Call:
    """Rows `first` to `first + rows` of a step. A call of a view runs no code."""

    step: Step
    first: int
    rows: int

    @classmethod
    def whole(cls, step: Step) -> "Call":
        return cls(step, 0, step.rows.count)


@dataclass(frozen=True, eq=False)
class Frame:
    """A stage of the model, a part of a loop or a branch, or a depth-first run."""

    name: str
    items: tuple["Item", ...] = ()

    def steps(self) -> Iterator[Step]:
        """All steps in order, child frames' included, each as often as it is called."""
        for item in self.items:
            match item:
                case Call():
                    yield item.step
                case Frame():
                    yield from item.steps()
                case Loop():
                    yield from (*item.condition.steps(), item.test, *item.body.steps())
                case Branch():
                    yield from (item.test, *item.then.steps(), *item.otherwise.steps())


@dataclass(frozen=True, eq=False)
class Loop:
    condition: Frame
    test: Step  # its only input is the bool that the condition computes
    body: Frame


@dataclass(frozen=True, eq=False)
class Branch:
    test: Step
    then: Frame
    otherwise: Frame


Item = Call | Frame | Loop | Branch


class Instruction(NamedTuple):
    action: Literal["call", "jump", "jump_unless"]
    step: Step
    first: int  # a call's first row, or a jump's destination
    rows: int = 0


def flatten(frame: Frame, start: int = 0) -> list[Instruction]:
    """The frame's instructions, for a schedule in which the first has position `start`."""
    schedule: list[Instruction] = []
    for item in frame.items:
        here = start + len(schedule)
        match item:
            case Call():
                if item.step.kernel:
                    schedule.append(Instruction("call", item.step, item.first, item.rows))
            case Frame():
                schedule += flatten(item, here)
            case Loop():
                condition = flatten(item.condition, here)
                body = flatten(item.body, here + len(condition) + 1)
                end = here + len(condition) + len(body) + 2
                schedule += [*condition, Instruction("jump_unless", item.test, end)]
                schedule += [*body, Instruction("jump", item.test, here)]
            case Branch():
                then = flatten(item.then, here + 1)
                middle = here + len(then) + 2
                otherwise = flatten(item.otherwise, middle)
                schedule += [Instruction("jump_unless", item.test, middle), *then]
                schedule += [Instruction("jump", item.test, middle + len(otherwise)), *otherwise]
    return schedule
