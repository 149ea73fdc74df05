"""A configuration as the ledger stores it, with the revisions of our code that its results rest on."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from marginbench._store.columns import without_secrets
from marginbench._store.schema import Row, dump
from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._families.registry import FAMILIES, declared_revisions, with_implied


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A planned configuration.

    Attributes:
        content: A hash of what it computes, whatever its parts are called.
        entries: The content of each named part (dataset, kernel, formulation), to notice an edit under the same name.
        keys: Each (repeat, fold)'s key; None until inner cross-validation has chosen. They are stored in ``cells``.
        candidates: The values that ``select`` chooses among, by the name of the axis or argument, or "kernels".
            A range is a mapping of its fields.
    """

    id: str
    labels: Mapping[str, Any]
    content: str
    keys: Mapping[tuple[int, int], str | None]
    entries: Mapping[str, str] = field(default_factory=dict)
    kernel_names: Sequence[str] = ()
    candidates: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, row: Row) -> Self:
        """The entry in a row of ``configurations``, without its keys."""
        id_, _, content, _, description = row
        return cls(id=id_, content=content, keys={}, **json.loads(description))

    def row(self, run: int, revisions: Mapping[str, int], hide: Callable[[str], str] = str) -> Row:
        """Its row of ``configurations``, if that run plans it under those revisions of our code."""
        description = {
            "labels": without_secrets(self.labels, hide),
            "entries": self.entries,
            "kernel_names": self.kernel_names,
            "candidates": {name: list(values) for name, values in self.candidates.items()},
        }
        used = {part: revisions[part] for part in sorted(self.parts_used & revisions.keys())}
        return self.id, run, self.content, dump(used), dump(without_secrets(description, hide))

    @property
    def columns(self) -> dict[str, Any]:
        """Its id and labels, with the implied value of each axis that they leave out."""
        return {"configuration": self.id, **with_implied(self.labels, self.candidates)}

    @property
    def parts_used(self) -> set[str]:
        """The parts of our code that its results rest on, named as in ``declared_revisions``."""
        shipped = catalog("formulations").keys() & {self.labels["formulation"]}
        family = FAMILIES.get(self.labels["family"])
        on_kernels = "kernel" in self.labels or (family is not None and family.default_kernels is not None)
        return {*shipped, self.labels["family"], "preparation", *(["kernels"] if on_kernels else [])}


def revised_since(revisions: Mapping[str, int]) -> set[str]:
    """The parts of our code whose revision is no longer this one."""
    installed = declared_revisions()
    return {part for part, number in revisions.items() if installed.get(part, number) != number}
