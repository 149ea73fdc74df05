"""The names of a sweep's runs, short enough for MLflow's table, which cuts off the end of a long one."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from rich.cells import cell_len

from marginbench._analysis.abbreviation import abbreviations
from marginbench._analysis.labels import SCALING_LABELS, setting, text, varying
from marginbench._store.columns import LABELS

# Widths count columns of text, of which a Japanese character takes two.
NAME_WIDTH = 64  # leaves room for a metric and two parameters beside the name, in a window of 1280 pixels
_PART_WIDTH = 22  # of a formulation, a dataset or a setting's value: two such parts and a setting fit in a name
_MOST_CHARACTERS = 250  # MLflow's limit


class RunNames:
    """Names the runs of the planned configurations: ``qcqp_unfolded/scs wine noise=0.3``.

    A name has the method, the dataset and the settings that vary in the sweep. If that is wider than ``NAME_WIDTH``, it
    keeps only the settings that vary for its own formulation. If it is still too wide, its long parts are abbreviated.
    ``labels`` are the settings that vary in the sweep, and ``widest`` is the width of the widest name given so far.
    """

    def __init__(self, planned: pd.DataFrame) -> None:
        self.labels = varying(planned, [name for name in LABELS if planned[name].nunique(dropna=False) > 1])
        self.widest = 0
        self._planned = planned[list(dict.fromkeys(["formulation", "dataset", *self.labels]))]

    def of(self, row: Mapping[Any, Any]) -> str:
        """The name for a row of the summary. It starts with a count of the folds if some gave no model."""
        name = _name(row, self.labels, {})
        if cell_len(name) > NAME_WIDTH:
            name = _name(row, self._own_labels[row["formulation"]], {})
        if cell_len(name) > NAME_WIDTH:
            name = _name(row, self._own_labels[row["formulation"]], self._short_forms)
        if not row["complete"]:
            name = f"[{row['models']}/{row['planned']} folds] {name}"
        self.widest = max(self.widest, cell_len(name))
        return name[:_MOST_CHARACTERS]

    @cached_property
    def _own_labels(self) -> dict[Any, list[str]]:
        return {formulation: varying(own, self.labels) for formulation, own in self._planned.groupby("formulation")}

    @cached_property
    def _short_forms(self) -> dict[str, dict[str, str]]:
        """For each label, the short form of each of its values."""
        return {
            label: abbreviations(map(text, self._planned[label].dropna().unique()), _PART_WIDTH)
            for label in self._planned.columns
        }


def _name(row: Mapping[Any, Any], labels: list[str], short_forms: Mapping[str, Mapping[str, str]]) -> str:
    def value(label: str) -> str:
        whole = text(row[label])
        return short_forms.get(label, {}).get(whole, whole)

    method = "/".join(filter(None, (value("formulation"), value("solver")))).strip()
    size = f"{row['axis']}={row['size']}" if pd.notna(row["axis"]) else ""
    named = [label for label in labels if label not in ("solver", *SCALING_LABELS) and pd.notna(row[label])]
    return " ".join(filter(None, (method, value("dataset"), size, *(setting(label, value(label)) for label in named))))


def is_renamed(name: str, given: str | None, wanted: str) -> bool:
    """Whether a user has changed a run's name from the one that we had ``given`` it.

    A run of an earlier release has no record of that. Its name counts as ours if it starts as the ``wanted`` one does
    and has no other words, since a wider grid only adds settings to a name.
    """
    if given is not None:
        return name != given
    words, ours = re.sub(r"^\[\d+/\d+ folds\] ", "", name).split(), wanted.split()
    return words[:2] != ours[:2] or not set(words) <= set(ours)


def sweep_name(folder: Path) -> str:
    return f"sweep {text(folder.resolve().name)}"[:_MOST_CHARACTERS]
