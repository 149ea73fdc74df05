"""Sparing Python's garbage collector while very many small objects are made."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLD = 100_000  # allocations between two collections


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """For imports, plans, rows or figures: a million small objects, which the collector would scan over and over."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
