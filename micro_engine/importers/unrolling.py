"""The way out for a loop that no While can express: its body is translated once for each turn.

Counters are then constants, so shapes and lists may depend on them.
"""

from collections.abc import Callable, Iterator
from typing import TypeVar

from micro_engine.errors import Error
from micro_engine.graph import Emitter, Tensor
from micro_engine.graph.verifier import check_constant_bytes

MAX_UNROLLED = 512  # turns

_Result = TypeVar("_Result")


class _CannotUnrollError(Error):
    pass


def rolled_or_unrolled(
    emit: Emitter, rolled: Callable[[], _Result], unrolled: Callable[[], _Result]
) -> _Result:
    """The result of `rolled`, or of `unrolled` if that refuses the loop."""
    before = len(emit.draft.nodes)
    try:
        return rolled()
    except Error as error:
        fault = error
    del emit.draft.nodes[before:]
    try:
        return unrolled()
    except _CannotUnrollError as obstacle:
        raise Error(f"{fault}; nor can the loop be unrolled, since {obstacle}") from fault


def turns(emit: Emitter, condition: Callable[[int], Tensor | bool]) -> Iterator[int]:
    """Counts the turns of an unrolled loop. `condition` tells whether a turn is to run."""
    nodes, constants = emit.draft.nodes, set[Tensor]()
    for turn in range(MAX_UNROLLED + 1):
        verdict = condition(turn)
        if isinstance(verdict, Tensor):
            if verdict.data is None or verdict.type.size != 1:
                raise _CannotUnrollError("the number of its turns depends on input data")
            verdict = bool(verdict.value.item())
        if not verdict:
            return
        if turn < MAX_UNROLLED:
            before = len(nodes)
            yield turn
            # A rule may copy its weights, and does so again in each turn.
            constants.update(
                t for node in nodes[before:] for t in node.inputs if t.data is not None
            )
            check_constant_bytes(sum(tensor.value.nbytes for tensor in constants))
    raise _CannotUnrollError(f"it has more than {MAX_UNROLLED} turns")
