"""Keeping a folder's results, as a sweep's folder of their own, before new solves replace them."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from marginbench._store import model, saved
from marginbench._store.files import numbered_folder
from marginbench._store.ledger import Entry, Ledger


def upgrade_notice(ledger: Ledger, entries: Iterable[Entry], keep_earlier: bool = True) -> str | None:
    """What to say of the results from before an upgrade that these entries replace, if there are any."""
    count, revised = ledger.replaced_after_upgrade(entries, keep_earlier)
    if not count:
        return None
    cause = f", since our code for them was revised ({', '.join(sorted(revised))})" if revised else ""
    return f"{count:,} results from before an upgrade leave the tables{cause}. Those of this grid are solved again."


def keep_superseded(folder: Path) -> Path:
    """Copy the ledger, any model and saved files into ``superseded/N``, and return that folder.

    The caller must hold the lock. ``report`` and ``compare`` work on the copy, and change nothing of the original's.
    """
    with closing(Ledger(folder)) as ledger, numbered_folder(folder / "superseded") as (draft, kept):
        ledger.copy_to(draft)
        with closing(Ledger(draft)) as copy:
            copy.detach(folder, kept)
        model.copy(folder, draft)
        saved.share(folder, draft)
    return kept
