"""The largest data that is accepted. docs/data.md states these limits."""

from marginbench.tasks._common.errors import InputError

MAX_BYTES = 1_000_000_000
MAX_ROWS = 5_000_000
MAX_COLUMNS = 100_000
MAX_CELLS = 100_000_000
MAX_CLASSES = 1_000
MAX_LINE = 10_000_000


def check_shape(rows: int, columns: int, what: object) -> None:
    """Refuse a table that is past a limit. Call it before allocating."""
    for count, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(f"{what} has {count:,} {unit}, and the limit is {limit:,}; use a part of it")


def check_bytes(size: int, what: object) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{what} holds more than {MAX_BYTES / 1e6:,.0f} MB unpacked, the limit; use a part of it")
