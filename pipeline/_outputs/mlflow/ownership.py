"""Which of a store's sweeps is a folder's own.

A copy of a folder has the original's ledger, and so its id. The sweep's run therefore says which folder published it.
Another folder takes its runs over only if it is plainly that one after a move. Any other gets runs of its own.
"""

import os
import socket
from collections.abc import Callable, Mapping
from pathlib import Path

from marginbench._outputs.mlflow.records import folder_tag
from marginbench._outputs.mlflow.runs import FOLDER_TAG, SWEEP_TAG
from marginbench._outputs.mlflow.store import Store
from marginbench._store.recorded import folder_identity
from marginbench._store.schema import FILE, new_sweep_id

_IDENTITY_TAG, _HOST_TAG = "marginbench.folder_id", "marginbench.host"


def owner_tags(folder: Path) -> dict[str, str]:
    """The tags by which a sweep's run names its folder."""
    return {FOLDER_TAG: folder_tag(folder), _IDENTITY_TAG: folder_identity(folder), _HOST_TAG: socket.gethostname()}


def own_sweep_id(store: Store, folder: Path, ledger_id: str, holds_all_of: Callable[[str], bool]) -> str:
    """The ``sweep_id`` of the folder's runs: the ledger's id, or that with a suffix if another folder has it.

    ``holds_all_of`` says whether the folder has the results behind every run with a given id.
    """
    identity, sweeps = folder_identity(folder), store.sweeps_of(ledger_id)
    # Both the path and the identity must match: a copy may take the original's path, or its inode once it is deleted.
    for tags in sweeps:
        if tags.get(_IDENTITY_TAG, identity) == identity and _is_at(tags, folder):
            return tags[SWEEP_TAG]
    for tags in sorted(sweeps, key=lambda tags: tags.get(_IDENTITY_TAG) != identity):
        may_have_moved = tags.get(_IDENTITY_TAG) == identity or _is_gone(tags, folder, store)
        if may_have_moved and holds_all_of(tags[SWEEP_TAG]):
            return tags[SWEEP_TAG]
    is_taken = any(tags[SWEEP_TAG] == ledger_id for tags in sweeps)
    return f"{ledger_id}-{new_sweep_id()[:8]}" if is_taken else ledger_id


def _is_gone(tags: Mapping[str, str], folder: Path, store: Store) -> bool:
    """Whether no other folder is where the sweep was published from. Another machine's disks cannot be seen."""
    if store.is_shared and tags.get(_HOST_TAG, socket.gethostname()) != socket.gethostname():
        return False
    return not os.path.exists(Path(tags[FOLDER_TAG], FILE)) or _is_at(tags, folder)


def _is_at(tags: Mapping[str, str], folder: Path) -> bool:
    return tags[FOLDER_TAG] == folder_tag(folder) or os.path.realpath(tags[FOLDER_TAG]) == os.path.realpath(folder)
