"""What a refusal says where an input only configures the model, so `--input-value` can pin it."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from micro_engine.errors import Error
from micro_engine.graph import Origin, Port

_MOST_ELEMENTS = 8  # of an input that is a setting, such as a sample rate, a mode or a shape
_NOT_CONSTANT = ("depends on input data", "must be a constant")


class Dependence(NamedTuple):
    """A node of a file's main graph. Its tensors go by their names or their indices."""

    origin: Origin
    reads: Sequence[Hashable]  # the tensors whose values it needs, a condition first
    writes: Sequence[Hashable]
    is_branch: bool


@contextmanager
def suggesting_values(
    inputs: Mapping[Any, Port], nodes: Callable[[], Iterable[Dependence]]
) -> Iterator[None]:
    """Adds the suggestion to a refusal that names a node which such inputs alone decide."""
    try:
        yield
    except Error as error:
        if not (names := _deciding(inputs, nodes(), str(error))):
            raise
        flags = " ".join(f"--input-value {name}=..." for name in names)
        raise Error(
            f"{error}\nThis depends on the input {' and '.join(map(repr, names))}. If that never "
            f"changes, pin it with {flags}, and what it rules out is not imported."
        ) from error.__cause__


@contextmanager
def listing_all_unsupported(
    values: Mapping[str, object], check_all_branches: Callable[[], None]
) -> Iterator[None]:
    """A refusal lists the missing operators of all branches, unless `values` rule some out."""
    try:
        yield
    except Error:
        if not values:
            check_all_branches()
        raise


def _deciding(inputs: Mapping[Any, Port], nodes: Iterable[Dependence], text: str) -> list[str]:
    # For each tensor, the small inputs that it derives from. None stands for any larger one.
    sources: dict[Hashable, frozenset[str | None]] = {
        key: frozenset([name if tensor.type.size <= _MOST_ELEMENTS else None])
        for key, (name, tensor) in inputs.items()
        if tensor.data is None
    }
    needs_constant = any(part in text for part in _NOT_CONSTANT)
    for node in nodes:
        read = [sources.get(each, frozenset()) for each in node.reads]
        if (node.is_branch or needs_constant) and str(node.origin) in text:
            for found in read[:1] if node.is_branch else read[1:]:
                if found and None not in found:
                    return sorted(filter(None, found))
        found = frozenset().union(*read)
        sources |= dict.fromkeys(node.writes, frozenset([None]) if len(found) > 4 else found)
    return []
