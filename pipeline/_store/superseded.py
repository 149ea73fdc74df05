"""Keeping a folder's results, as a sweep's folder of their own, before new solves replace them."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from marginbench._store import model, saved, schema
from marginbench._store.connection import LedgerConnection
from marginbench._store.entries import Entry
from marginbench._store.files import numbered_folder
from marginbench._store.ledger import Ledger
from marginbench._store.recorded import detached, with_owner_mark
from marginbench._store.schema import FILE


def upgrade_notice(ledger: Ledger, entries: Iterable[Entry], keep_earlier: bool = True) -> str | None:
    """What to say of the results from before an upgrade that these entries replace, if there are any."""
    count, revised = ledger.replaced_after_upgrade(entries, keep_earlier)
    if not count:
        return None
    cause = f", since our code for them was revised ({', '.join(sorted(revised))})" if revised else ""
    return f"{count:,} results from before an upgrade leave the tables{cause}. Those of this grid are solved again."


def keep_superseded(folder: Path) -> Path:
    """Copy the ledger, any model and saved files into ``superseded/N``, and return that folder.

    The caller must hold the lock. ``report`` on the copy replaces nothing of the original's: the copy has another id,
    by which MLflow finds a sweep's runs. It is published only on request, and keeps a study's page to itself.
    """
    with closing(LedgerConnection(folder / FILE)) as ledger, numbered_folder(folder / "superseded") as (draft, kept):
        ledger.copy_to(draft / FILE)
        with closing(LedgerConnection(draft / FILE)) as copy, copy.transaction(write=True) as db:
            db.execute("UPDATE sweep SET id = ?, checksum = ?", schema.sealed([schema.new_sweep_id()]))
            for stored in db.execute("SELECT * FROM runs").fetchall():
                id_, _, as_yaml, environment = schema.verified("runs", stored)
                if config := schema.config_from_yaml(as_yaml):
                    config = with_owner_mark(detached(config, folder, kept), draft)
                    schema.replace(db, "runs", (id_, *schema.config_columns(config), environment))
        model.copy(folder, draft)
        saved.share(folder, draft)
    return kept
