"""What the ledger keeps of a fold's choice: the columns that it fills, and anything that those do not tell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

# A user's argument may have a column's name, such as `solver`, so chosen arguments are kept apart from the columns.
SELECTED, KERNEL_NAMES = "_selected_", "_kernel_names_"
TUNING = "_tuning_"  # the measures of the fold's inner solves


@dataclass(frozen=True, kw_only=True, slots=True)
class Choice:
    """What inner cross-validation chose for one fold, and the key of the solve that follows.

    ``tuning`` has the measures of its inner solves, and ``note`` sums up those that failed.
    """

    configuration: str
    repeat: int
    fold: int
    key: str
    selected: Mapping[str, Any]
    note: str | None = None
    tuning: Mapping[str, Any] = field(default_factory=dict)


def stored_choice(
    selected: Mapping[str, Any], labels: Mapping[str, Any], kernel_names: Sequence[str]
) -> dict[str, Any]:
    if selected == labels:
        return dict(labels)
    return {**labels, SELECTED: dict(selected), **({KERNEL_NAMES: list(kernel_names)} if "kernel" in labels else {})}


def choice_columns(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The columns of the fold's row that follow from its choice: labels, ``selected`` and the tuning's measures."""
    labels = {name: value for name, value in stored.items() if name not in (SELECTED, KERNEL_NAMES, TUNING)}
    return {**labels, "selected": stored.get(SELECTED, labels), **stored.get(TUNING, {})}
