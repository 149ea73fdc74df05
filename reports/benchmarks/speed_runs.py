"""Running one measurement of speed.md in a process of its own, and showing it."""

import math
import multiprocessing
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from page import seconds
from speed_cases import Measured

from marginbench.tasks._common.errors import MarginbenchError
from marginbench.tasks._worker import host


@dataclass(frozen=True)
class BenchmarkSection:
    """Rows of the table of targets (work, target, measured, met), and the details behind them."""

    targets: list[tuple[str, str, str, bool]]
    text: str


def measure(case: Callable[..., Measured], *arguments: Any, **options: Any) -> Measured:
    context = multiprocessing.get_context("spawn")
    results = context.SimpleQueue()
    process = context.Process(target=_run, args=(partial(case, *arguments, **options), results.put))
    process.start()
    process.join()  # a result is small enough to wait in the pipe
    ending = "stopped" if process.exitcode == -signal.SIGPROF else "crashed"  # that signal enforces a budget
    result = Measured(seconds=math.inf, status=ending) if results.empty() else results.get()
    print(getattr(case, "func", case).__name__, *arguments, result, file=sys.stderr, flush=True)
    return result


def _run(case: Callable[[], Measured], send: Callable[[Measured], None]) -> None:
    host.reset_peak()
    try:
        send(case())
    except MarginbenchError as error:
        send(Measured(seconds=math.inf, status="failed", extra={"error": str(error)}))


def cell(result: Measured) -> str:
    if result.accuracy is None:
        return result.status
    status = "" if result.status in ("solved", "uncertified") else f", {result.status}"
    return f"{seconds(result.seconds)} ({result.accuracy:.1%}{status})"
