"""Which of a store's sweeps is a folder's own.

A copy of a folder has the original's ledger, and so its id. The sweep's run therefore says which folder published it.
Another folder takes its runs over only if it is plainly that one after a move. Any other gets runs of its own.
"""

import os
import socket
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from marginbench._outputs.mlflow.records import clip
from marginbench._store.recorded import folder_identity

SWEEP_TAG, FOLDER_TAG = "sweep_id", "folder"
_IDENTITY_TAG, _HOST_TAG = "marginbench.folder_id", "marginbench.host"


def owner_tags(folder: Path) -> dict[str, str]:
    """The tags by which a sweep's run names its folder."""
    path = clip(os.path.abspath(folder))
    return {FOLDER_TAG: path, _IDENTITY_TAG: folder_identity(folder), _HOST_TAG: socket.gethostname()}


def choose_sweep_id(
    folder: Path,
    ledger_id: str,
    sweeps: Sequence[Mapping[str, str]],
    *,
    has_results_of: Callable[[str], bool],
    is_shared: bool,
) -> str:
    """The ``sweep_id`` of the folder's runs: the ledger's id, or that with a suffix if another folder has it.

    Args:
        sweeps: The tags of each sweep's run that a folder with this ledger has published.
        has_results_of: Whether the folder has the results behind every run with a given ``sweep_id``.
        is_shared: Whether other machines, whose disks cannot be seen, may publish to the store.
    """
    here = owner_tags(folder)

    def is_here(tags: Mapping[str, str]) -> bool:
        return tags[FOLDER_TAG] == here[FOLDER_TAG] or os.path.realpath(tags[FOLDER_TAG]) == os.path.realpath(folder)

    def is_gone(tags: Mapping[str, str]) -> bool:
        can_see = not is_shared or tags.get(_HOST_TAG) in (None, here[_HOST_TAG])
        return can_see and (is_here(tags) or not os.path.exists(tags[FOLDER_TAG]))

    # Both the path and the identity must match: a copy may take the original's path, or its inode once it is deleted.
    for tags in sweeps:
        if tags.get(_IDENTITY_TAG) in (None, here[_IDENTITY_TAG]) and is_here(tags):
            return tags[SWEEP_TAG]
    renamed = [tags for tags in sweeps if tags.get(_IDENTITY_TAG) == here[_IDENTITY_TAG]]
    for tags in (*renamed, *filter(is_gone, sweeps)):
        if has_results_of(tags[SWEEP_TAG]):
            return tags[SWEEP_TAG]
    is_taken = any(tags[SWEEP_TAG] == ledger_id for tags in sweeps)
    return f"{ledger_id}-{uuid.uuid4().hex[:8]}" if is_taken else ledger_id
