"""Running one measurement of speed.md in a process of its own, and showing it."""

import io
import math
import os
import pickle
import signal
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from page import seconds
from speed_cases import Measured

from marginbench.tasks._common.errors import MarginbenchError
from marginbench.tasks._worker import host

HERE = Path(__file__).resolve().parent
# The baseline of the targets that hold the code against itself: version 0.1.0.
RELEASE = "dc57d13"


@dataclass(frozen=True)
class BenchmarkSection:
    """Rows of the table of targets (work, target, measured, met), and the details behind them."""

    targets: list[tuple[str, str, str, bool]]
    text: str


def measure(case: Callable[..., Measured], *arguments: Any, **options: Any) -> Measured:
    """Call ``case`` in a new process, which imports no more than the module that defines it."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "case")).write_bytes(pickle.dumps(partial(case, *arguments, **options)))
        code = subprocess.run([sys.executable, __file__, file], check=False).returncode
        ending = "stopped" if code == -signal.SIGPROF else "crashed"  # that signal enforces a budget
        result = Measured(seconds=math.inf, status=ending) if code else pickle.loads(file.read_bytes())
    print(getattr(case, "func", case).__name__, *arguments, result, file=sys.stderr, flush=True)
    return result


@contextmanager
def released() -> Iterator[None]:
    """New processes import the code of ``RELEASE`` in place of this."""
    with patch.dict(os.environ, PYTHONPATH=_unpacked_release().name):
        yield


@cache
def _unpacked_release() -> tempfile.TemporaryDirectory[str]:
    """A folder that holds it as an installed package, until this process ends."""
    folder = tempfile.TemporaryDirectory()
    for source, package in {"pipeline": "", "tasks": "tasks", "conf": "conf"}.items():
        archive = subprocess.check_output(["git", "archive", f"{RELEASE}:{source}"], cwd=HERE.parents[1])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(Path(folder.name, "marginbench", package), filter="data")
    return folder


def _run(file: Path) -> None:
    """Replace the case in that file by its result."""
    case = pickle.loads(file.read_bytes())
    host.reset_peak()
    try:
        result = case()
    except MarginbenchError as error:
        result = Measured(seconds=math.inf, status="failed", extra={"error": str(error)})
    file.write_bytes(pickle.dumps(result))


def cell(result: Measured) -> str:
    if result.accuracy is None:
        return result.status
    status = "" if result.status in ("solved", "uncertified") else f", {result.status}"
    return f"{seconds(result.seconds)} ({result.accuracy:.1%}{status})"


if __name__ == "__main__":
    _run(Path(sys.argv[1]))
