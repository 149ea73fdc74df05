"""What the latest run knows and the ledger does not: its inner solves, and how long the rest will take.

The driver writes it every second or so, for ``status``. No result depends on it.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from marginbench._store.files import write_text

_FILE = ".progress.json"


@dataclass(kw_only=True)
class RunProgress:
    """Counts of the inner solves of ``select``, and of results that are solved ``again`` for what they lack."""

    inner_done: int = 0
    inner_failed: int = 0
    inner_left: int = 0
    again: int = 0
    seconds_left: float | None = None


def write_progress(folder: Path, progress: RunProgress) -> None:
    with suppress(OSError):
        write_text(folder / _FILE, json.dumps(asdict(progress)))


def read_progress(folder: Path) -> RunProgress:
    try:
        return RunProgress(**json.loads((folder / _FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return RunProgress()
