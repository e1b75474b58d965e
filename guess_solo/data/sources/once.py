"""Lets a command read each of its inputs once, however many of its steps ask for it."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_results: ContextVar[dict[Any, Any] | None] = ContextVar("results", default=None)


@contextlib.contextmanager
def reading_once(afresh: bool = False) -> Iterator[None]:
    """Inside, the readers that are marked `once` remember their results.

    With `afresh`, they forget what they read before, for a step that comes after long work.
    """
    outer = _results.get()
    token = _results.set({} if afresh or outer is None else outer)
    try:
        yield
    finally:
        _results.reset(token)


def once(read: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(read)
    def remembering(*args: P.args, **kwargs: P.kwargs) -> T:
        results, key = _results.get(), (read, args, *kwargs.items())
        if results is None:
            return read(*args, **kwargs)
        if key not in results:
            results[key] = read(*args, **kwargs)
        return results[key]

    return remembering
