"""What each MLflow run should hold, as plain data made from a sweep's results, and within every store's limits."""

import hashlib
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from rich.cells import cell_len

from marginbench._analysis.exponents import fitted_rows, series_names, series_rows
from marginbench._analysis.labels import SCALING_LABELS, method, setting, text, varying
from marginbench._analysis.setups import SETUP
from marginbench._analysis.summary import LARGEST_SHARE
from marginbench._outputs.annotations import NO_FIGURE, annotated_exponents, annotated_summary
from marginbench._outputs.cells import choice_text
from marginbench._store.columns import LABELS
from marginbench._store.results import Results
from marginbench.tasks._worker.records import MEASURES

CONFIGURATION_TAG, OUTCOMES_TAG = "configuration", "outcomes"
LAST_RESULT_TAG = "marginbench.last_result"  # when the sweep's latest fold-solve ended
# Widths count columns of text, of which a Japanese character takes two.
NAME_WIDTH = 64  # leaves room for a metric and two parameters beside the name, in a window of 1280 pixels
_NAME_LENGTH, _DATASET_NAME_LENGTH, _KEY_PART_LENGTH, _TEXT_LENGTH = 250, 500, 180, 5000  # within MLflow's limits
_METRICS = [*(name for measure in MEASURES.values() for name in measure.metrics), LARGEST_SHARE]
_FOLD_COLUMNS = ("repeat", "fold", "status", "message", "has_model", "accuracy", "kernel_weights", "selected")
# The endings of an exponent's keys, with their columns.
_SETTLED = {"": "exponent", "_ci_low": "ci_low", "_ci_high": "ci_high"}
_BOUNDS = {"_at_least": "ci_low", "_at_most": "ci_high"}

Row = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """One run.

    Attributes:
        started: In milliseconds since 1970, like ``ended``. None stands for the time of writing.
        tags: None for a tag that the run must not have.
        series: The metrics that have a value for each step, which is a fold's number or a problem size.
        datasets: Arguments of MLflow's ``Dataset``.
    """

    name: str
    status: str
    tags: Mapping[str, str | None]
    started: int | None = None
    ended: int | None = None
    params: Mapping[str, str] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    series: Mapping[str, Mapping[int, float]] = field(default_factory=dict)
    datasets: Sequence[Mapping[str, str]] = ()


def _name(row: Row, labels: list[str]) -> str:
    """The method, the dataset and these settings: ``qcqp_unfolded/scs wine noise=0.3``."""
    solver = "/".join(filter(None, (text(row["formulation"]), text(row["solver"])))).strip()
    size = f"{row['axis']}={row['size']}" if row["axis"] is not None else ""
    named = [label for label in labels if label not in ("solver", *SCALING_LABELS) and row[label] is not None]
    settings = (setting(label, text(row[label])) for label in named)
    return " ".join(filter(None, (solver, text(row["dataset"]), size, *settings)))


def sweep_name(folder: Path) -> str:
    return clip(f"sweep {text(folder.resolve().name)}", _NAME_LENGTH)


class ChildRecords:
    """The record of each configuration that has an outcome. It is made when asked for, since there may be 100,000.

    Attributes:
        labels: The settings that vary in the sweep.
        fingerprints: A hash of each record, by its configuration, in grid order.
        finished: The configurations whose folds all have an outcome.
        metric_keys: Those of all the records.
        name_width: That of the widest name.
    """

    def __init__(self, results: Results) -> None:
        self.results, planned = results, results.configurations
        self.labels = varying(planned, [name for name in LABELS if planned[name].nunique(dropna=False) > 1])
        self._formulation_labels = {name: varying(rows, self.labels) for name, rows in planned.groupby("formulation")}
        summary = annotated_summary(results).query("recorded > 0")
        self._summary = _plain_columns(summary)
        self._places = {name: place for place, name in enumerate(summary["configuration"])}
        self._folds = _plain_columns(results.rows[["finished", "wall_seconds", *_FOLD_COLUMNS, *SETUP]])
        self._fold_places = results.rows.groupby("configuration").indices
        self.finished: list[str] = summary.query("recorded >= planned")["configuration"].tolist()
        self.fingerprints: dict[str, str] = {}
        self.metric_keys: set[str] = set()
        self.name_width = 0
        for name in self._places:
            record = self[name]
            self.fingerprints[name] = _digest(vars(record))
            self.metric_keys.update(record.metrics, record.series)
            self.name_width = max(self.name_width, cell_len(record.name))

    def __getitem__(self, configuration: str) -> RunRecord:
        row = _row(self._summary, self._places[configuration])
        folds = [_row(self._folds, place) for place in self._fold_places[configuration]]
        folds.sort(key=lambda fold: (fold["repeat"], fold["fold"]))
        name = _name(row, self.labels)
        if cell_len(name) > NAME_WIDTH:  # MLflow's table would cut off its end
            name = _name(row, self._formulation_labels[row["formulation"]])
        return _child_record(name, row, folds, self.results.datasets.get(row["dataset"]))


def _plain_columns(frame: pd.DataFrame) -> dict[Any, np.ndarray]:
    """The columns as Python values, with None for an empty one whatever its type."""
    return {name: column.astype(object).where(column.notna(), None).to_numpy() for name, column in frame.items()}


def _row(columns: Mapping[str, np.ndarray], place: int) -> Row:
    return {name: column[place] for name, column in columns.items()}


def _child_record(name: str, row: Row, folds: Sequence[Row], dataset: Row | None) -> RunRecord:
    planned, recorded, models = row["planned"], row["recorded"], row["models"]
    weights = _mean_weights(folds)
    metrics = {
        **{key: row[key] for key in _METRICS},
        "folds": models,
        "folds_failed": recorded - models,
        "folds_missing": planned - recorded,
        **{f"kernel_weight/{key_part(kernel)}": weight for kernel, weight in weights.items()},
    }
    chosen = Counter(choice_text(fold["selected"]) for fold in folds if fold["selected"])
    tags = {
        CONFIGURATION_TAG: row["configuration"],
        # MLflow's page at first unfolds the parents of runs of this type. A folded one hides a filter's matches.
        "mlflow.runType": "evaluation",
        "complete": str(bool(row["complete"])).lower(),
        OUTCOMES_TAG: _outcomes(fold["status"] for fold in folds),
        "failures": "; ".join(_failure(fold) for fold in folds if not fold["has_model"]),
        "selected": ", ".join(f"{choice} ({count} of {len(folds)})" for choice, count in chosen.items()),
        "collapse": row["collapse_note"],
        "attack": row["attack"],
        **{key: _joined(frozenset(fold[key] for fold in folds)) for key in SETUP},
        **{f"kernel_weight/{key_part(kernel)}": kernel for kernel in weights if key_part(kernel) != kernel},
    }
    finished = max((fold["finished"] for fold in folds if fold["finished"]), default=None)
    ended = round(1000 * datetime.fromisoformat(finished).timestamp()) if finished else 1
    return RunRecord(
        name=clip(name if row["complete"] else f"[{models}/{planned} folds] {name}", _NAME_LENGTH),
        status="FAILED" if models < recorded else "KILLED" if recorded < planned else "FINISHED",
        started=max(ended - round(1000 * sum(fold["wall_seconds"] or 0 for fold in folds)), 1),
        ended=ended,
        tags=_clipped(tags),
        params={key: _parameter(row[key]) for key in LABELS if row[key] is not None},
        metrics=_finite(metrics),
        series=_fold_series(folds),
        datasets=[_dataset(row["dataset"], dataset)] if dataset else [],
    )


def _parameter(value: Any) -> str:
    return text(value) if isinstance(value, float) else clip(str(value))


def _outcomes(statuses: Iterable[str]) -> str:
    return ", ".join(f"{count} {status}" for status, count in Counter(statuses).most_common())


def _failure(fold: Row) -> str:
    return f"repeat {fold['repeat']} fold {fold['fold']}: {fold['status']} {text(fold['message'])}".strip()


@lru_cache
def _joined(values: frozenset[Any]) -> str:
    return " | ".join(sorted(set(map(text, values)) - {""}))


def _mean_weights(folds: Sequence[Row]) -> dict[str, float]:
    weights = defaultdict(list)
    for fold in folds:
        for kernel, weight in (fold["kernel_weights"] or {}).items():
            weights[kernel].append(weight)
    return {kernel: fmean(values) for kernel, values in weights.items()}


def _fold_series(folds: Sequence[Row]) -> dict[str, dict[int, float]]:
    per_repeat = max(fold["fold"] for fold in folds) + 1
    series: dict[str, dict[int, float]] = {}
    for fold in folds:
        selected = {f"selected/{key_part(name)}": value for name, value in (fold["selected"] or {}).items()}
        for key, value in _finite({"fold_accuracy": fold["accuracy"], **selected}).items():
            series.setdefault(key, {})[fold["repeat"] * per_repeat + fold["fold"]] = value
    return series


def _dataset(name: str, about: Row) -> dict[str, str]:
    profile = {"num_rows": about["rows"], "features": about["features"], "classes": len(about["class_names"])}
    return {
        "name": clip(name, _DATASET_NAME_LENGTH),
        "digest": about["digest"],
        "source_type": "local",
        "source": json.dumps({"uri": clip(about["source"])}),
        "profile": json.dumps(profile),
    }


def sweep_record(results: Results) -> RunRecord:
    """The sweep's own run: how far it got, where it ran, its exponents and the costs that they were fitted to."""
    rows, environment = results.rows, results.environment
    planned, models = int(results.configurations["planned"].sum()), int(rows["has_model"].sum())
    collapsed = rows.loc[rows["collapse"].notna(), "configuration"].nunique()
    metrics, series, notes = _scaling(results)
    tags = {
        "complete": str(models >= planned).lower(),
        "fold_solves": f"{len(rows)} of {planned}",
        OUTCOMES_TAG: _outcomes(rows["status"]),
        LAST_RESULT_TAG: max(rows["finished"].dropna(), default=None),
        "collapse": f"Configurations with collapsed models: {collapsed}. Each has this tag, with what to change."
        if collapsed
        else None,
        "versions": ", ".join(f"{name} {version}" for name, version in environment.get("versions", {}).items()),
        **{name: environment.get(name) for name in ("python", "platform", "cpu")},
        **notes,
    }
    has_failed = not models or rows["status"].isin(["error", "crashed"]).any()
    status = "KILLED" if len(rows) < planned else "FAILED" if has_failed else "FINISHED"
    return RunRecord(
        name=sweep_name(results.folder), status=status, tags=_clipped(tags), metrics=metrics, series=series
    )


def _scaling(results: Results) -> tuple[dict[str, float], dict[str, dict[int, float]], dict[str, str]]:
    """The exponents, the series of cost against size, and tags with the full names and the fits' notes."""
    if results.configurations["axis"].isna().all():
        return {}, {}, {}
    exponents, recorded = annotated_exponents(results), series_rows(results)
    naming = series_names(exponents)
    metrics: dict[str, float] = {}
    costs, tags = {}, {}
    for fit in exponents.to_dict("records"):
        measure, name = fit["measure"], method(fit, naming)
        series, axis = key_part(re.sub("[/=]", ".", name)), fit["axis"]
        key, details = f"exponent_{measure}/{series}/{axis}", ["smallest", "largest"]
        if measure == "solve_seconds":
            key, details = f"exponent/{series}/{axis}", [*details, "points", "r_squared", "published"]
            tags[key] = f"{name}: {'; '.join(filter(None, (fit['figure'], fit['notes'])))}"
        # A metric stands alone in a table or a chart, so a bound has keys of its own.
        figures = {} if fit["figure"] == NO_FIGURE else _BOUNDS if fit["rough"] else _SETTLED
        metrics |= {key + end: fit[column] for end, column in figures.items()}
        metrics |= {f"{key}_{detail}": fit[detail] for detail in details}
        medians = fitted_rows(recorded[fit["series"]], measure).groupby("size")[measure].median()
        costs[f"cost/{series}/by_{axis}/{measure}"] = _finite({int(size): cost for size, cost in medians.items()})
    return _finite(metrics), costs, tags


def key_part(name: str) -> str:
    """A user's name as part of a metric's key. One that MLflow would refuse gets a hash, to keep it distinct."""
    safe = re.sub(r"[^\w.\- ]", "_", name).strip(". ")[:_KEY_PART_LENGTH]
    return name if safe == name != "" else f"{safe}-{_digest(name)[:8]}"


def clip(value: str, length: int = _TEXT_LENGTH) -> str:
    """Text that any store takes: not too long, with no NUL, and without the surrogates of an undecodable file name."""
    return value.encode(errors="backslashreplace").decode().replace("\0", r"\x00")[:length]


def _clipped(tags: Mapping[str, Any]) -> dict[str, str | None]:
    return {key: clip(str(value)) if value else None for key, value in tags.items()}


def _finite(values: Mapping[Any, Any]) -> dict[Any, float]:
    """The values that are finite numbers. MLflow refuses None, and turns infinity into a large number."""
    return {key: float(n) for key, n in values.items() if isinstance(n, int | float) and math.isfinite(n)}


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
