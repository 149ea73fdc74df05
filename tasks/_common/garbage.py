"""Sparing Python's garbage collector while very many small objects are made."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

SELDOM = 100_000  # allocations between two collections


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """For imports, compiling, plans or figures: a million small objects, which would be scanned over and over."""
    thresholds = gc.get_threshold()
    gc.set_threshold(SELDOM)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
