"""Grouping and naming rows by their labels, which are the columns that hold the settings of a configuration."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from marginbench._analysis.frames import Groups, records
from marginbench._config.argument_grids import value_label
from marginbench._store.columns import LABELS
from marginbench.tasks._families.registry import AXES, FOLD_AXES, FOLLOWED_AXES

_TASK_AXES = [axis.name for axis in AXES.values() if axis in FOLD_AXES or axis.sets_task]
# These decide the rows and what is asked of a model. Fold-solves that agree in them, repeat and fold can be paired.
DATA_LABELS = tuple(name for name in LABELS if name in ("dataset", "split", *_TASK_AXES))
# Those of them that make the task harder as they grow, such as noise.
DIFFICULTY_LABELS = tuple(name for name in DATA_LABELS if LABELS[name] is float)
# Rows from `with_conditions` compete if they agree in these. The condition has the scaler wherever that sets the task.
COMPARISON_LABELS = (*(name for name in DATA_LABELS if name != "scaler"), "condition")
SOLVER_LABELS = ("formulation", "solver")
SCALING_LABELS = ("axis", "size", "base")
# These often differ between formulations, so they are named only when they vary within one.
_FOLLOW_THE_FORMULATION = ("tol", "select", "sampler", "selected_by", "arguments")


def groups(frame: pd.DataFrame, names: Sequence[str]) -> Groups:
    """The rows equal in ``names``, in order of first appearance. An empty label is a value like any other."""
    return Groups(frame, group_numbers(frame, names))


def group_numbers(frame: pd.DataFrame, names: Sequence[str]) -> pd.Series:
    """Each row's group in ``groups``, numbered from 0."""
    if not names:
        return pd.Series(0, index=frame.index)
    return frame.groupby(list(names), dropna=False, sort=False).ngroup()


def label_aware(frame: pd.DataFrame) -> pd.Series:
    """Whether each row was scored by a rule that looks at the true label, so that its accuracy is only a bound."""
    return frame[list(AXES)].isin({name: axis.label_aware for name, axis in AXES.items()}).any(axis=1)


def varying(frame: pd.DataFrame, names: Iterable[str] = LABELS) -> list[str]:
    """The labels, beyond dataset and formulation, that a reader needs in order to tell these configurations apart."""
    by_dataset = frame.groupby(group_numbers(frame, ["dataset"]))
    by_formulation = frame.groupby(group_numbers(frame, ["dataset", "formulation"]))
    needed = [
        name
        for name in names
        if name in frame
        and name not in ("dataset", "formulation", "family")
        and (
            (by_formulation[name].nunique(dropna=False) > 1).any()
            or (name not in _FOLLOW_THE_FORMULATION and (by_dataset[name].nunique() > 1).any())
        )
    ]
    for name, followed in FOLLOWED_AXES.items():
        if {name, followed} <= set(needed) and (frame[name].isna() | (frame[name] == frame[followed])).all():
            needed.remove(name)
    return needed


def method_names(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Each row's method with its settings in ``names``, less those that never change for its formulation.

    The kernel always stays: methods that are compared on different kernels must say so.
    """
    frame = frame[list(dict.fromkeys(["dataset", "formulation", "solver", *names]))]
    changing = {formulation: varying(rows, names) for formulation, rows in frame.groupby("formulation")}

    def name_of(row: Mapping[Any, Any]) -> str:
        return method(row, [name for name in names if name == "kernel" or name in changing[row["formulation"]]])

    return names_by(frame, list(dict.fromkeys(["formulation", "solver", *names])), name_of)


def names_by(frame: pd.DataFrame, labels: Sequence[str], name_of: Callable[[Mapping[Any, Any]], str]) -> list[str]:
    """Each row's name, which ``name_of`` makes once for all the rows that are equal in ``labels``."""
    numbers = group_numbers(frame, labels)
    distinct = [name_of(row) for row in records(frame[~numbers.duplicated().to_numpy()])]
    return [distinct[number] for number in numbers]


def text(value: Any) -> str:
    """A label's value on one line, with no control characters."""
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:.10g}"
    return "".join(character if character.isprintable() else " " for character in str(value))


def settings(row: Mapping[Any, Any], names: Iterable[str]) -> str:
    """``noise=0.3 kernel=rbf``, leaving out the labels that are empty."""
    return " ".join(setting(name, text(row[name])) for name in names if pd.notna(row[name]))


def setting(name: str, value: object) -> str:
    """``c=10``. The label ``arguments`` has its own names in it."""
    return str(value) if name == "arguments" else f"{name}={value}"


def chosen_text(value: Any) -> str:
    """A value that ``select`` chose, which may be a list or an object."""
    return text(value) if isinstance(value, float | str) else value_label(value)


def method(row: Mapping[Any, Any], names: Iterable[str] = ()) -> str:
    """``qp_unfolded/scs c=10``: the formulation, its solver, and the settings in ``names``."""
    name = "/".join(filter(None, (text(row["formulation"]), text(row["solver"]))))
    return f"{name} {settings(row, [label for label in names if label != 'solver'])}".strip()


def dataset_title(row: Any, names: Iterable[str]) -> str:
    return f"{text(row['dataset'])} {settings(row, names)}".strip()


def data_name(row: Mapping[Any, Any]) -> str:
    """``glass noise=0.3``: the dataset and condition of a row from ``with_conditions``."""
    return f"{row['data']} {row['condition']}".strip()
