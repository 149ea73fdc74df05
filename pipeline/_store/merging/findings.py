"""What a merge did and what it met, as data. ``_outputs/merging.py`` puts it into words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any


class ConflictKind(StrEnum):
    """What two folders disagree on."""

    NAME = "name"  # one name stands for different content
    REVISION = "revision"  # their results come from different revisions of our code
    RESULT = "result"  # one key has different results
    CHOICE = "choice"  # `select` chose differently on one fold


@dataclass(kw_only=True, slots=True)
class Conflict:
    """A disagreement, in which the merged tables follow the folder ``kept`` and not ``other``.

    Attributes:
        differences: What differs. Values are those of ``kept``, then those of ``other``.
        configuration: The id of the configuration concerned, with its ``labels``. None for a key that has no row,
            such as an inner fold's.
        place: The repeat and fold.
        rows: How many rows of ``other`` the merged tables lack because of it.
    """

    kind: ConflictKind
    kept: Path
    other: Path
    differences: Sequence[str]
    key: str | None = None
    configuration: str | None = None
    labels: Mapping[str, Any] | None = None
    place: tuple[int, int] | None = None
    rows: int = 0


@dataclass(frozen=True, kw_only=True)
class Renaming:
    """A configuration of ``folder`` that the merged tables show under an earlier folder's labels."""

    folder: Path
    labels: Mapping[str, Any]
    shown_as: Mapping[str, Any]


@dataclass(kw_only=True)
class MergeFindings:
    """All that the user is told about a merge.

    Attributes:
        added: The keys that were new to the target.
        improved: The keys whose record in the target gave way to a better one, such as a failure to a model.
        lost_files: The saved files that no folder has intact, each where its record's folder should have it.
        superseded: The copy of the target as it was, if some of its own configurations left the tables.
        withdrawn: Why the target's refitted model was withdrawn, if it was.
    """

    added: int = 0
    improved: int = 0
    conflicts: list[Conflict] = field(default_factory=list)
    renamings: list[Renaming] = field(default_factory=list)
    lost_files: list[Path] = field(default_factory=list)
    superseded: Path | None = None
    withdrawn: str | None = None

    @property
    def lacking_rows(self) -> int:
        """The rows that the folders show and the merged tables lack."""
        return sum(conflict.rows for conflict in self.conflicts)
