"""What the ledger keeps of a fold's choice: the columns that it fills, and anything that those do not tell."""

from collections.abc import Mapping, Sequence
from typing import Any

# A user's argument may have a column's name, such as `solver`, so chosen arguments are kept apart from the columns.
SELECTED, KERNEL_NAMES = "_selected_", "_kernel_names_"


def stored_choice(
    selected: Mapping[str, Any], labels: Mapping[str, Any], kernel_names: Sequence[str]
) -> dict[str, Any]:
    if selected == labels:
        return dict(labels)
    return {**labels, SELECTED: dict(selected), **({KERNEL_NAMES: list(kernel_names)} if "kernel" in labels else {})}


def choice_columns(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The columns of the fold's row that follow from its choice, ``selected`` among them."""
    labels = {name: value for name, value in stored.items() if name not in (SELECTED, KERNEL_NAMES)}
    return {**labels, "selected": stored.get(SELECTED, labels)}
