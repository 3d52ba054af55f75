"""Guards imports of the optional `flash` packages, which only real hardware needs."""

from collections.abc import Iterator
from contextlib import contextmanager

from micro_engine.errors import Error


@contextmanager
def flash_extra() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise Error("this needs an extra: pip install 'micro-engine[flash]'") from error
