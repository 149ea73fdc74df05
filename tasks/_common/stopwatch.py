"""Timing a fit as if no cache had served it, so that its time does not depend on what ran before.

Each cached result has a stopwatch that timed its making. Whoever uses the result is charged that time, once, with that
of the cached results that it was made from.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary

from marginbench.tasks._common.clock import cpu_seconds

T = TypeVar("T")

_RUNNING: ContextVar["Stopwatch | None"] = ContextVar("stopwatch", default=None)
# Kept outside the objects that own the caches, so that no time gets into a pickled model.
_OF_RESULTS: WeakKeyDictionary[object, dict[Hashable, "Stopwatch"]] = WeakKeyDictionary()


class Stopwatch:
    """The CPU time of the blocks that it runs for, and of the cached results that they use.

    It stands still while another runs inside it. The results that ``after`` was charged for are free.

    Attributes:
        direct_seconds: The time without any cached result's.
    """

    def __init__(self, after: "Stopwatch | None" = None) -> None:
        self.direct_seconds = self._spent_seconds = 0.0
        self._charges: dict[Stopwatch, float] = dict.fromkeys(after._charges, 0.0) if after else {}

    @property
    def seconds(self) -> float:
        # A result that was dropped and made again is charged once, so more may really have been spent.
        return max(self.direct_seconds + sum(self._charges.values()), self._spent_seconds)

    @contextmanager
    def running(self) -> Iterator[Self]:
        outer, token, start = _RUNNING.get(), _RUNNING.set(self), cpu_seconds()
        try:
            yield self
        finally:
            elapsed = cpu_seconds() - start
            _RUNNING.reset(token)
            self.add(elapsed)
            if outer:
                outer.add(-elapsed)

    @contextmanager
    def making(self) -> Iterator[None]:
        """Time the making of a cached result from zero, and charge for it even if that fails."""
        self.direct_seconds, self._spent_seconds, self._charges = 0.0, 0.0, {}
        try:
            with self.running():
                yield
        finally:
            self.charge()
            if outer := _RUNNING.get():
                outer._spent_seconds += self._spent_seconds

    def charge(self) -> None:
        """Charge the running stopwatch for this one's result, unless it has that already."""
        if (user := _RUNNING.get()) and self not in user._charges:
            user._charges = {**self._charges, self: self.direct_seconds, **user._charges}

    def add(self, seconds: float) -> None:
        """Add to its time, or with a negative number leave some out."""
        self.direct_seconds += seconds
        self._spent_seconds += seconds


def stopwatch_of(owner: object, name: Hashable) -> Stopwatch:
    """The stopwatch of the result that ``owner`` caches under this name."""
    watches = _OF_RESULTS.setdefault(owner, {})
    return watches.get(name) or watches.setdefault(name, Stopwatch())


def cached(owner: object, key: Hashable, make: Callable[[], T], cache: dict[Any, Any] | None = None) -> T:
    """``cache[key]``, which is made if it is missing or None, and charged for either way.

    ``cache`` is a dict that ``owner`` holds, by default that of its attributes.
    """
    watch = stopwatch_of(owner, key if cache is None else (id(cache), key))
    results: dict[Any, Any] = vars(owner) if cache is None else cache
    if (result := results.get(key)) is None:
        with watch.making():
            result = results[key] = make()
    watch.charge()
    return result
