"""Keeping a folder's results, as a sweep's folder of their own, before new solves replace them."""

from contextlib import closing
from pathlib import Path

from marginbench._store.files import numbered_folder
from marginbench._store.ledger import Ledger


def keep_superseded(folder: Path) -> Path:
    """Copy the ledger as it stands into ``superseded/N``, and return that folder. The caller must hold the lock.

    ``report`` and ``compare`` work on the copy, and change nothing that belongs to the original.
    """
    with closing(Ledger(folder)) as ledger, numbered_folder(folder / "superseded") as (draft, kept):
        ledger.copy_to(draft)
        with closing(Ledger(draft)) as copy:
            copy.detach()
    return kept
