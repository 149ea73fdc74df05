"""The table that shows what was understood of each column of a dataset, to be checked before a run."""

from collections.abc import Iterator

import numpy as np
from rich.console import Console

from marginbench._outputs.console import print_table
from marginbench.tasks._data.dataset import ColumnUse, Dataset, Role
from marginbench.tasks._data.examples import dense_rows
from marginbench.tasks._data.formats.table import quoted_list

# In a wider table, the columns with the same role and remark share a line.
_MOST_LINES = 50
_MOST_CATEGORIES = 4


def print_column_roles(dataset: Dataset, console: Console) -> None:
    if dataset.columns:
        lines = _one_by_one(dataset) if len(dataset.columns) <= _MOST_LINES else _by_role(dataset.columns)
        print_table(console, f"Columns of {dataset.name}", ["column", "role", "remarks"], lines, left=3)


def _one_by_one(dataset: Dataset) -> Iterator[list[str]]:
    position = 0  # among the features
    for use in dataset.columns:
        remarks = [use.remark]
        if use.is_feature:
            remarks = [*_content(dataset, position), use.remark]
            position += 1
        yield [repr(use.name)[1:-1], use.role, "; ".join(filter(None, remarks))]


def _content(dataset: Dataset, feature: int) -> Iterator[str]:
    values = dense_rows(dataset.features[:, [feature]])
    present = values[~np.isnan(values)]
    if (categories := dataset.categories.get(feature)) is not None:
        yield quoted_list(categories, _MOST_CATEGORIES)
    elif len(present):
        low, high = present.min(), present.max()
        yield f"{low:g} to {high:g}" if low < high else f"always {low:g}"
    if missing := len(values) - len(present):
        yield f"{missing:,} missing"


def _by_role(columns: tuple[ColumnUse, ...]) -> Iterator[list[str]]:
    alike: dict[tuple[Role, str], list[str]] = {}
    for use in columns:
        alike.setdefault((use.role, use.remark), []).append(use.name)
    for (role, remark), names in alike.items():
        yield [quoted_list(names), role, remark]
