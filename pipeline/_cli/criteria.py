"""``metric=NAME`` and ``equivalence=SHARE``, for the commands that show stored results."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from marginbench.tasks._worker.records import parse_equivalence, parse_metric


def criteria_among(overrides: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The arguments for ``Results.judged_by`` that the overrides give, and the other overrides."""
    criteria: dict[str, Any] = {}
    others = []
    for override in overrides:
        value: str | float
        key, _, value = override.partition("=")
        if key == "metric":
            criteria[key] = parse_metric(value).name
        elif key == "equivalence":
            with suppress(ValueError):  # the check says what is wanted
                value = float(value)
            criteria[key] = parse_equivalence(None if value == "null" else value)
        else:
            others.append(override)
    return criteria, others
