"""The columns of the results, derived from the declared axes and measures."""

from collections.abc import Callable, Mapping
from typing import Any

from marginbench._store.choices import SELECTED
from marginbench.tasks._common.nested import with_texts
from marginbench.tasks._families.registry import AXES
from marginbench.tasks._worker.records import MEASURES, METRICS

SELECTED_BY = "selected_by"
FIXED_TEST = "fixed test"  # the label `split` of a dataset with a `test` file

# `key` identifies the solve, and `configuration` the labels.
_IDENTITY: dict[str, type] = {"key": str, "configuration": str, "repeat": int, "fold": int}

# What names a configuration, besides the axes.
_PARTS: dict[str, type] = {
    "dataset": str,
    "kernel": str,
    "formulation": str,
    "family": str,
    "split": str,  # "10 folds", "holdout 0.2" or FIXED_TEST
    "select": str,  # the candidates of inner cross-validation, "c=0.1|1|10 nu=0.05|0.5"; rows hold the chosen values
    "sampler": str,  # what draws them, in a search
    SELECTED_BY: str,  # the metric that chose among them
    "arguments": str,  # the values of a user's arguments under `_grid_`, "criterion=gini max_depth=3"
    "axis": str,  # in a scaling sweep, the size that varies: examples, classes or kernels
    "size": int,  # its value
    "base": str,  # the sizes held fixed, "classes=3 kernels=3"
}

# Each column with its type. A label that the formulation does not use is empty, and so is a measure that it lacks.
LABELS = {**_PARTS, **{axis.name: axis.type for axis in AXES.values()}}
COLUMNS = {
    **_IDENTITY,
    **LABELS,
    "status": str,
    **dict.fromkeys(METRICS, float),  # the scores come before the other measures
    **{measure.name: measure.type for measure in MEASURES.values()},
    "selected": dict,  # {axis: the value that inner cross-validation chose}
}
# The columns of Python objects, which a CSV file holds as JSON.
STRUCTURED = [name for name, kind in COLUMNS.items() if kind in (list, dict)]
# The stored fields that may quote the arguments of a user's code: of a record, a label, a choice or a dataset.
_MAY_HOLD_SECRETS = {
    *("message", "traceback", "why_empty", "notes"),
    *("select", "arguments", "candidate", "candidates", SELECTED),
}

if _clashes := sorted(AXES.keys() & {*_IDENTITY, *_PARTS} | MEASURES.keys() & {*_IDENTITY, *LABELS, "selected"}):
    raise TypeError(f"two columns are called {_clashes[0]!r}")


def without_secrets(values: Mapping[str, Any], hide: Callable[[str], str]) -> Mapping[str, Any]:
    """The values, with ``hide`` applied to each text that may quote the arguments of a user's code."""
    hidden = {name: with_texts(values[name], hide) for name in values.keys() & _MAY_HOLD_SECRETS}
    return {**values, **hidden} if hidden else values
