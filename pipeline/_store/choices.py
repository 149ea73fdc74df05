"""What the ledger keeps of a fold's choice: the columns that it fills, and anything that those do not tell."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from marginbench.tasks._declarations.measures import INNER_FAILURES, INNER_ID

# A user's argument may have a column's name, such as `solver`, so chosen arguments are kept apart from the columns.
SELECTED, KERNEL_NAMES = "_selected_", "_kernel_names_"
TUNING = "_tuning_"  # the measures of the fold's inner solves
_NOTE = re.compile(r"(\d+) of \d+ inner solves (gave no model|gave no worst case), first (\w+)")


def stored_choice(
    selected: Mapping[str, Any], labels: Mapping[str, Any], kernel_names: Sequence[str]
) -> dict[str, Any]:
    if selected == labels:
        return dict(labels)
    return {**labels, SELECTED: dict(selected), **({KERNEL_NAMES: list(kernel_names)} if "kernel" in labels else {})}


def choice_columns(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The columns of the fold's row that follow from its choice, ``selected`` among them."""
    labels = {name: value for name, value in stored.items() if name not in (SELECTED, KERNEL_NAMES, TUNING)}
    return {**labels, "selected": stored.get(SELECTED, labels)}


def tuning_columns(stored: Mapping[str, Any], note: str | None, key: str) -> Mapping[str, Any]:
    """The measures of a fold's inner solves. An earlier release kept only a note, with a count and the first cause."""
    if TUNING in stored or not (found := _NOTE.match(note or "")):
        return stored.get(TUNING, {})
    count, lack, status = found.groups()
    first = {"status": status if lack == "gave no model" else lack, "message": note}
    return {INNER_ID.name: f"{key} {note}", INNER_FAILURES.name: [first, *[{"status": lack}] * (int(count) - 1)]}
