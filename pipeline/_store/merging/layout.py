"""Deciding which configurations the merged tables show: one meaning for each name, and one revision of our code."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from marginbench._store.merging.findings import ConflictKind
from marginbench._store.merging.reader import StoredConfiguration
from marginbench.tasks._declarations.keys import declared_revisions


class Exclusion(NamedTuple):
    """Why a configuration stays out of the tables, and the one to which it gives way."""

    kind: ConflictKind
    winner: StoredConfiguration
    differences: list[str]


@dataclass
class Layout:
    """Where each folder's configurations go.

    Attributes:
        shown: Each configuration of the merged tables, with the later folders' ones that compute the same.
        excluded: The others.
    """

    shown: dict[StoredConfiguration, list[StoredConfiguration]] = field(default_factory=dict)
    excluded: dict[StoredConfiguration, Exclusion] = field(default_factory=dict)


def arrange(configurations: Sequence[StoredConfiguration]) -> Layout:
    """Lay out the configurations, which come folder by folder, with the folder that has precedence first."""
    clashing: dict[StoredConfiguration, Exclusion] = {}
    # One that loses its name must not push out another revision's results, so decide again without it.
    while True:
        remaining = [own for own in configurations if own not in clashing]
        outdated = _of_other_revisions(remaining)
        layout = _by_names(own for own in remaining if own not in outdated)
        if not layout.excluded:
            excluded = outdated | clashing
            return Layout(layout.shown, {own: excluded[own] for own in configurations if own in excluded})
        clashing |= layout.excluded


def _of_other_revisions(configurations: Sequence[StoredConfiguration]) -> dict[StoredConfiguration, Exclusion]:
    """For each part of our code, the installed revision wins if any configuration has it, and else the highest."""
    installed = declared_revisions()

    def rank(own: StoredConfiguration, part: str) -> tuple[bool, int]:
        return own.revisions[part] == installed.get(part), own.revisions[part]

    best: dict[str, StoredConfiguration] = {}
    for own in configurations:
        for part in own.revisions:
            if part not in best or rank(own, part) > rank(best[part], part):
                best[part] = own
    excluded = {}
    for own in configurations:
        if parts := sorted(part for part in own.revisions if rank(own, part) != rank(best[part], part)):
            differences = [f"{part} revision {best[part].revisions[part]} and {own.revisions[part]}" for part in parts]
            excluded[own] = Exclusion(ConflictKind.REVISION, best[parts[0]], differences)
    return excluded


def _by_names(configurations: Iterable[StoredConfiguration]) -> Layout:
    layout = Layout()
    by_id: dict[str, StoredConfiguration] = {}
    by_content: dict[str, StoredConfiguration] = {}
    by_name: dict[str, StoredConfiguration] = {}
    for _, of_folder in groupby(configurations, attrgetter("reader")):
        added = []
        for own in of_folder:
            namesake = by_id.get(own.id)
            same = namesake if namesake and namesake.content == own.content else by_content.get(own.content)
            if same is not None:
                layout.shown[same].append(own)
            elif clash := _clash(own, namesake, by_name):
                layout.excluded[own] = clash
            else:
                added.append(own)
        # Only now, so that a folder which shows one computation under two labels on purpose keeps both.
        for own in added:
            layout.shown[own], by_id[own.id] = [], own
            by_content.setdefault(own.content, own)
            for name in own.entries:
                by_name.setdefault(name, own)
    return layout


def _clash(
    own: StoredConfiguration, namesake: StoredConfiguration | None, by_name: Mapping[str, StoredConfiguration]
) -> Exclusion | None:
    """Why the configuration's names are taken, if they are.

    ``namesake`` has its labels and other content. ``by_name`` has a configuration for each named part in the tables.
    """
    edited = [name for name, content in own.entries.items() if by_name.get(name, own).entries[name] != content]
    if edited:
        return Exclusion(ConflictKind.NAME, by_name[edited[0]], edited)
    if namesake is None:
        return None
    example = ", such as inner_folds or the metric" if own.labels.get("select") else ""
    return Exclusion(ConflictKind.NAME, namesake, [f"a setting that no column shows{example}"])
