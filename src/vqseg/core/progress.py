"""Report the progress of long work to a listener. By default there is none."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Listener = Callable[[str, int, int | None], None]  # what, steps done, steps in all

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send this context's progress to ``listener``; with None, to no one."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def announce(what: str, done: int = 0, total: int | None = None) -> None:
    """Report the current step."""
    if listener := _listener.get():
        listener(what, done, total)


def track(items: Iterable[T], what: str, total: int) -> Iterator[T]:
    """Yield ``items``, announcing each."""
    for done, item in enumerate(items):
        announce(what, done, total)
        yield item
