"""Carrying each key's best record into the target, with the files that it lists."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from marginbench._store import parsing, saved
from marginbench._store.merging.findings import Conflict, ConflictKind, MergeFindings
from marginbench._store.merging.preference import differences, preferred
from marginbench._store.merging.reader import FolderReader
from marginbench.tasks._common.errors import InputError


def merge_records(target: FolderReader, sources: Sequence[FolderReader], findings: MergeFindings) -> None:
    """Add a record wherever a source has a better one than the target. Holds one key's records at a time."""
    folders = [reader.folder for reader in (target, *sources)]
    is_intact = partial(_is_intact, folders=folders)
    for key, offered in _by_key(sources):
        if (own := target.record(key)) is not None:
            # A record from an earlier merge goes by its source's name, so that merging again says the same.
            holder = next((folder for folder, text in offered if text == own), target.folder)
            offered = list(dict.fromkeys([(holder, own), *offered]))
        records = [parsing.record(text) for _, text in offered]
        best = preferred(records, is_intact) if len({text for _, text in offered}) > 1 else 0
        holder, text = offered[best]
        for (folder, other_text), other in zip(offered, records, strict=True):
            if other_text != text and (found := differences(records[best], other)):
                findings.conflicts.append(
                    Conflict(kind=ConflictKind.RESULT, kept=holder, other=folder, differences=found, key=key)
                )
        for file in saved.files_of(records[best]).values():
            if not _bring(file, target.folder, folders):
                findings.lost_files.append(file.path(holder))
        if text != own:
            target.db.execute("INSERT INTO results VALUES (NULL, ?, ?)", (key, text))
            findings.added += own is None
            findings.improved += own is not None


def _by_key(sources: Sequence[FolderReader]) -> Iterator[tuple[str, list[tuple[Path, str]]]]:
    """Each key, with the folder and record of every source that has it, in the order of the sources."""

    def stream(source: FolderReader) -> Iterator[tuple[str, Path, str]]:
        return ((key, source.folder, text) for key, text in source.records())

    for key, rows in groupby(heapq.merge(*map(stream, sources), key=itemgetter(0)), itemgetter(0)):
        yield key, [(folder, text) for _, folder, text in rows]


def _find(file: saved.SavedFile, folders: Sequence[Path]) -> tuple[Path, bytes] | None:
    """The first folder that has the file intact, and its content. Any will do, since a checksum names the file."""
    for folder in folders:
        with suppress(InputError, OSError):
            return folder, file.read(folder)
    return None


def _is_intact(file: saved.SavedFile, folders: Sequence[Path]) -> bool:
    return _find(file, folders) is not None


def _bring(file: saved.SavedFile, target: Path, folders: Sequence[Path]) -> bool:
    """Make sure that the target has the file. False if none of the folders has it."""
    if (found := _find(file, folders)) is None:
        return False
    folder, content = found
    if folder != target:
        saved.write(target, content)
    return True
