"""Which entries of a sweep's folder are marginbench's own."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from marginbench._store.files import is_inside
from marginbench.tasks._common.errors import InputError

TABLES = ("results.csv", "summary.csv", "trials.csv", "exponents.csv", "other_exponents.csv")
# What marginbench reads or writes in a sweep's folder. Anything else there is the user's.
_ENTRIES = (
    *("ledger.sqlite", "ledger.sqlite-*", "ledger.backup.sqlite", "ledger.backup.sqlite-*"),
    *(".lock", ".outputs.lock", ".mlflow.lock", ".progress.json", ".report-files", ".outputs-stamp", ".mlflow-stamp"),
    *("config.yaml", "config.resolved.yaml", *TABLES),
    *("report.html", "tables", "figures", "model.pkl", "model.json", "model_code", "saved", "saved/*"),
    *("damaged", "damaged/.draft", "superseded", "superseded/.draft", "ledger.format-1.sqlite", "model.format-1.json"),
)


def is_own(path: Path, folder: Path) -> bool:
    """Whether the path is one of the folder's own entries, or lies within one, even if that does not exist yet."""
    parts = Path(os.path.realpath(path)).relative_to(os.path.realpath(folder)).parts if is_inside(path, folder) else ()
    # Some file systems ignore the letter case.
    return any(fnmatchcase(top.lower(), pattern) for top in parts[:1] for pattern in _ENTRIES)


def check_links(folder: Path) -> None:
    """Refuse a folder in which a symbolic link would lead us to read or write outside it."""
    for path in (path for pattern in _ENTRIES for path in _matching(folder, pattern)):
        if path.is_symlink() and not is_inside(path, folder):
            raise InputError(
                f"{path} is a link to {os.readlink(path)}, and marginbench follows no link out of a sweep's folder. "
                "Remove the link, or put what it points to in its place"
            )


def check_trials_file(folder: Path) -> None:
    """Refuse a trials.csv that is not ours. Data may well have that name, and we would replace it."""
    if (path := folder / "trials.csv").is_file():
        with suppress(OSError), path.open("rb") as file:  # a spreadsheet may hold ours, or have saved it in its own way
            if not re.match(rb"\W*configuration\W+dataset\W+formulation", file.read(100)):
                raise InputError(f"{path} is not a sweep's table of trials, which has that name; move or rename it")


def _matching(folder: Path, pattern: str) -> Iterable[Path]:
    return folder.glob(pattern) if "*" in pattern else [folder / pattern]  # glob leaves out a broken link by name
