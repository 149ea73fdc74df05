"""A labelled dataset, as the driver loads it and a worker receives it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

import numpy as np

from marginbench.tasks._common.types import Features, Ints
from marginbench.tasks._data.formats.options import Dialect


class Role(StrEnum):
    """What a table's column is used as. A feature holds numbers, and a category is one-hot encoded."""

    FEATURE = "feature"
    CATEGORY = "category"
    LABEL = "label"
    GROUP = "group"
    LEFT_OUT = "left out"


@dataclass(frozen=True, kw_only=True)
class ColumnUse:
    """What was understood of one column, with the reason as a ``remark`` for the user.

    A column that ``is_id`` names the rows, or their groups.
    """

    name: str
    role: Role
    remark: str = ""
    is_id: bool = False

    @property
    def is_feature(self) -> bool:
        """Whether it is a column of ``Dataset.features``, as numbers or as categories."""
        return self.role in (Role.FEATURE, Role.CATEGORY)


@dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    """Examples with their classes. Nothing in it has been fitted.

    Classes, groups and categories are numbered in order of first appearance, so that no result depends on how they
    are spelt.

    Attributes:
        features: Shape (n, d), NaN where missing. d is 0 for sequences, and where only labels were given.
            Sparse ones are all numbers, and none is missing.
        numbered_classes: If the labels came as numbers with a list of their names, that list.
        categories: For each categorical column, the text of each of its codes.
        groups: Each row's group. The rows of a group stay in one fold.
        tied: If copies of a row stay in one fold, a number for each row, which its copies and its group share.
        n_test: The last ``n_test`` rows are a fixed test set.
        views: Named sets of columns.
        sampled_from: If it is a sample or lacks unlabelled rows, each row's position among all rows.
        sample_of: If it is a sample, the ``content_digest`` of the whole.
        source: The file, the credit line or the function's dotted name.
        columns: Every column of its table, in order. Its features are among them, in the same order.
        markers: The user's missing markers, for each feature that has any.
        date_spellings: How each feature of dates was spelt, before it became numbers of days.
        dialect: The keys that its file was read with, with a text file's separator and any decimal mark that it showed.
        has_units: Whether its file has rows of units below the header.
        exact_spelling: Whether the user said that Oak is not oak.
        holds_kernel: Whether its file's values are a precomputed kernel, and so no features.
        notes: What to tell the user before any solve, such as which column was taken as the label.
    """

    name: str
    features: Features
    labels: Ints
    class_names: tuple[str, ...]
    feature_names: tuple[str, ...]
    numbered_classes: tuple[str, ...] = ()
    categories: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    groups: Ints | None = None
    tied: Ints | None = None
    n_test: int = 0
    sequences: tuple[str, ...] | None = None
    views: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    sampled_from: Ints | None = None
    sample_of: str = ""
    source: str = ""
    columns: tuple[ColumnUse, ...] = ()
    markers: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    date_spellings: Mapping[int, str] = field(default_factory=dict)
    dialect: Dialect = field(default_factory=Dialect)
    has_units: bool = False
    exact_spelling: bool = False
    holds_kernel: bool = False
    notes: tuple[str, ...] = ()

    def ties_any(self, rows: Ints) -> bool:
        """Whether some of these rows are ``tied`` to each other."""
        return self.tied is not None and len(np.unique(self.tied[rows])) < len(rows)

    def groups_of(self, rows: Ints) -> Ints | None:
        """The groups of these rows, where copies count as one group. None if the rows are independent."""
        groups = self.tied if self.ties_any(rows) else self.groups
        return None if groups is None else groups[rows]

    @cached_property
    def digest(self) -> str:
        """A hash of the content that can affect a result. Names and ``tied`` are no part of it."""
        content = hashlib.sha256(repr((self.features.shape, sorted(self.categories), self.n_test)).encode())
        if isinstance(features := self.features, np.ndarray):
            # Equal values must have equal bytes: adding zero turns -0.0 into 0.0, and every kind of NaN becomes inf.
            content.update(np.nan_to_num(features + 0.0, nan=np.inf).astype("<f8").tobytes())
        else:
            for part, kind in ((features.indptr, "<i8"), (features.indices, "<i8"), (features.data, "<f8")):
                content.update(b"sparse" + part.astype(kind).tobytes())
        content.update(self.labels.astype("<i8").tobytes())
        if self.groups is not None:
            content.update(self.groups.astype("<i8").tobytes())
        content.update("\n".join(self.sequences or ()).encode())
        return content.hexdigest()[:32]
