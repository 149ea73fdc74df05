"""Running one measurement of speed.md in a process of its own, and showing it."""

import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

from page import seconds
from speed_cases import Measured

from marginbench.tasks._common.errors import MarginbenchError


@dataclass(frozen=True)
class BenchmarkSection:
    """Rows of the table of targets (work, target, measured, met), and the details behind them."""

    targets: list[tuple[str, str, str, bool]]
    text: str


def measure(case: Callable[..., Measured], *arguments: Any, **options: Any) -> Measured:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            result = pool.submit(case, *arguments, **options).result()
        except BrokenExecutor:
            result = Measured(seconds=float("inf"), status="stopped")
        except MarginbenchError as error:
            result = Measured(seconds=float("inf"), status="failed", extra={"error": str(error)})
    print(case.__name__, *arguments, result, file=sys.stderr, flush=True)
    return result


def cell(result: Measured) -> str:
    if result.accuracy is None:
        return result.status
    status = "" if result.status in ("solved", "uncertified") else f", {result.status}"
    return f"{seconds(result.seconds)} ({result.accuracy:.1%}{status})"
