"""Keeping a folder's results, as a sweep's folder of their own, before new solves replace them."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from marginbench._store.files import numbered_folder
from marginbench._store.ledger import Entry, Ledger
from marginbench.tasks._released import format_1
from marginbench.tasks._worker.keys import declared_revisions


def upgrade_notice(ledger: Ledger, entries: Iterable[Entry]) -> str | None:
    """A sentence on the results that these entries replace and that an earlier revision of our code gave, if any."""
    revised = {run: names for run, environment in ledger.environments().items() if (names := _revised(environment))}
    replaced = ledger.replaced_results(list(entries)) if revised else {}
    if not (runs := sorted(revised.keys() & replaced.keys())):
        return None
    names = list(dict.fromkeys(name for run in runs for name in revised[run]))
    return (
        f"marginbench has been revised ({', '.join(names)}) since {sum(replaced[run] for run in runs):,} of this "
        "folder's results were made. They leave the tables, and those of this grid are solved again."
    )


def _revised(environment: Mapping[str, Any]) -> list[str]:
    """The parts of our code whose revision is not the one that a run recorded."""
    stored = environment.get("revisions", {})
    return [name for name, now in declared_revisions().items() if stored.get(name, format_1.REVISION) != now]


def keep_superseded(folder: Path) -> Path:
    """Copy the ledger as it stands into ``superseded/N``, and return that folder. The caller must hold the lock.

    ``report`` and ``compare`` work on the copy, and change nothing that belongs to the original.
    """
    with closing(Ledger(folder)) as ledger, numbered_folder(folder / "superseded") as (draft, kept):
        ledger.copy_to(draft)
        with closing(Ledger(draft)) as copy:
            copy.detach()
    return kept
