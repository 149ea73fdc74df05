"""What each MLflow run should hold, as plain data made from a sweep's results."""

import hashlib
import json
import math
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import pandas as pd

from marginbench._analysis.exponents import fit_exponents, fitted_rows, series_names, series_rows
from marginbench._analysis.labels import choice_text, method, text
from marginbench._analysis.pooling import LARGEST_SHARE
from marginbench._analysis.setups import SETUP
from marginbench._analysis.summary import summarize
from marginbench._outputs.mlflow.run_names import RunNames, sweep_name
from marginbench._outputs.mlflow.totals import SweepTotals
from marginbench._store.columns import LABELS
from marginbench._store.results import Results
from marginbench.tasks._declarations.axes import KAPPA
from marginbench.tasks._released.format_1 import MLFLOW_METRICS, in_order
from marginbench.tasks._worker.records import MEASURES, METRICS

_METRICS = in_order((name for measure in MEASURES.values() for name in measure.metrics), MLFLOW_METRICS)
# The metrics that rest on a statistical method, which a release may mend while the results stay the same.
_ESTIMATED = {name for metric in METRICS.values() for name in metric.metrics if metric.pooled or name != metric.name}
_FOLD_COLUMNS = ("repeat", "fold", "status", "message", "has_model", "accuracy", "kernel_weights", "selected")
_DATASET_NAME_LENGTH, _KEY_PART_LENGTH, _TEXT_LENGTH = 500, 180, 5000  # within MLflow's limits
_SUMMARY_TAGS = {"collapse": "collapse_note", "attack": "attack"}  # each with the column of the summary that it shows
# On a first visit, MLflow's page unfolds the parents of runs of this type. A folded one hides a filter's matches.
_RUN_TYPE = {"mlflow.runType": "evaluation"}
ADDED_TAGS = frozenset({*_SUMMARY_TAGS, *_RUN_TYPE})  # the tags that a run of an earlier release may gain

Row = Mapping[Any, Any]


@dataclass(frozen=True, kw_only=True, slots=True)
class MetricPoint:
    """One value of an MLflow metric. ``step`` is its place in a series: a fold's number, or a problem size."""

    key: str
    value: float
    step: int = 0


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """One run. Times are in milliseconds since 1970, and ``datasets`` are arguments of MLflow's ``Dataset``."""

    name: str
    status: str
    started: int
    ended: int
    tags: Mapping[str, str]
    metrics: Sequence[MetricPoint]
    params: Mapping[str, str] = field(default_factory=dict)
    datasets: Sequence[Mapping[str, str]] = ()

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the run's content, apart from its name and dates."""
        return _digest([self.status, self.tags, self.params, self.datasets, _metric_strings(self.metrics)])

    def within(self, names: Collection[str]) -> Self:
        """The record with only these of its metrics, parameters and added tags."""
        params = {name: value for name, value in self.params.items() if name in names}
        tags = {name: value for name, value in self.tags.items() if name in names or name not in ADDED_TAGS}
        return replace(self, metrics=[point for point in self.metrics if point.key in names], params=params, tags=tags)

    def as_held(self, held: Mapping[str, float | None]) -> Self:
        """The record cut to what a stored run holds, with that run's pooled scores and intervals in place of its own.

        If this has the run's fingerprint, the run is of the same results, as an earlier release wrote them.
        """
        record = self.within(held)
        return replace(
            record,
            metrics=[
                replace(point, value=held[point.key] or 0.0) if point.key in _ESTIMATED else point
                for point in record.metrics
            ],
        )

    def beyond(self, held: Mapping[str, float | None]) -> Self:
        """What to log to bring a stored run up to date: what it lacks, and the scores and intervals that differ.

        If any differ, the record is dated now, so that MLflow takes its values as the latest.
        """
        mended = {point.key for point in set(self.within(held).metrics) - set(self.as_held(held).metrics)}
        lacking = self.within({*(point.key for point in self.metrics), *self.params} - held.keys() | mended)
        return replace(lacking, ended=max(round(1000 * time.time()), self.ended + 1)) if mended else lacking


def metrics_fingerprint(record: RunRecord) -> str:
    """A hash of the metrics of a sweep's own run, which cannot be changed once logged. Empty if it has none."""
    return _digest([record.ended, _metric_strings(record.metrics)]) if record.metrics else ""


def configuration_records(
    results: Results, names: RunNames | None = None, *, finished_only: bool
) -> dict[str, RunRecord]:
    """A record for each configuration that has an outcome. Give ``names`` if the results are part of a sweep."""
    names = names or RunNames(results.configurations)
    summary = summarize(results)
    summary = summary[summary["recorded"] >= (summary["planned"] if finished_only else 1)]
    rows = results.rows[results.rows["configuration"].isin(summary["configuration"])].sort_values(["repeat", "fold"])
    folds = defaultdict(list)
    for row in _plain_rows(rows[["configuration", "finished", "wall_seconds", *_FOLD_COLUMNS, *SETUP]]):
        folds[row["configuration"]].append(row)
    return {
        summary_row["configuration"]: _configuration_record(
            summary_row, folds[summary_row["configuration"]], names, results
        )
        for summary_row in _plain_rows(summary)
    }


def _plain_rows(frame: pd.DataFrame) -> list[Row]:
    """The rows as Python values, with None for an empty one whatever its column's type."""
    values = frame.astype(object).to_numpy(copy=True)
    values[frame.isna().to_numpy()] = None
    names = frame.columns.tolist()
    return [dict(zip(names, row, strict=True)) for row in values.tolist()]


def _configuration_record(summary_row: Row, folds: Sequence[Row], names: RunNames, results: Results) -> RunRecord:
    planned, recorded, models = summary_row["planned"], summary_row["recorded"], summary_row["models"]
    weights = _mean_weights(folds)
    values = {
        **{name: summary_row[name] for name in _METRICS},
        LARGEST_SHARE: summary_row[LARGEST_SHARE],
        "folds": models,
        "folds_failed": recorded - models,
        "folds_missing": planned - recorded,
        **{f"kernel_weight/{key_part(name)}": weight for name, weight in weights.items()},
    }
    tags = {
        "configuration": summary_row["configuration"],
        "complete": str(bool(summary_row["complete"])).lower(),
        **_outcome_tags(folds),
        **_setup_tags(folds),
        **_RUN_TYPE,
        **{tag: summary_row[column] for tag, column in _SUMMARY_TAGS.items() if summary_row[column] is not None},
        **{f"kernel_weight/{key_part(name)}": _clip(name) for name in weights if key_part(name) != name},
    }
    ended = _last_finished(fold["finished"] for fold in folds)
    seconds = sum(fold["wall_seconds"] or 0 for fold in folds)
    return RunRecord(
        name=names.of(summary_row),
        status="FAILED" if models < recorded else "KILLED" if recorded < planned else "FINISHED",
        started=max(ended - round(1000 * seconds), 1),
        ended=ended,
        tags=tags,
        metrics=[*_metric_points(values), *_fold_metrics(folds)],
        params={name: _parameter(summary_row[name]) for name in LABELS if summary_row[name] is not None},
        datasets=[_dataset(name, about) for name, about in results.datasets.items() if name == summary_row["dataset"]],
    )


def _parameter(value: Any) -> str:
    return text(value) if isinstance(value, float) else _clip(str(value))


def _outcome_tags(folds: Sequence[Row]) -> dict[str, str]:
    statuses = Counter(fold["status"] for fold in folds)
    tags = {"outcomes": ", ".join(f"{count} {status}" for status, count in statuses.most_common())}
    failures = [
        f"repeat {fold['repeat']} fold {fold['fold']}: {fold['status']} {text(fold['message'])}".strip()
        for fold in folds
        if not fold["has_model"]
    ]
    chosen = Counter(_choice(fold["selected"]) for fold in folds if fold["selected"])
    if failures:
        tags["failures"] = _clip("; ".join(failures))
    if chosen:
        tags["selected"] = _clip(", ".join(f"{choice} ({count} of {len(folds)})" for choice, count in chosen.items()))
    return tags


def _choice(selected: Row) -> str:
    """A chosen ``kappa=scale`` is stored as null. The first release's runs leave it out, and must stay as they are."""
    return choice_text({name: value for name, value in selected.items() if (name, value) != (KAPPA.name, None)})


def _setup_tags(folds: Sequence[Row]) -> dict[str, str]:
    """How the folds were timed, with every value if they differ.

    Runs of the first release have none of these tags, and would be replaced if they gained them.
    """
    if not any(fold["python"] for fold in folds):
        return {}
    return {name: _joined(frozenset(fold[name] for fold in folds)) for name in SETUP}


@lru_cache
def _joined(values: frozenset[Any]) -> str:
    return _clip(" | ".join(sorted(set(map(text, values)) - {""})))


def _mean_weights(folds: Sequence[Row]) -> dict[str, float]:
    weights = defaultdict(list)
    for fold in folds:
        for name, weight in (fold["kernel_weights"] or {}).items():
            weights[name].append(weight)
    return {name: fmean(values) for name, values in weights.items()}


def _fold_metrics(folds: Sequence[Row]) -> Iterator[MetricPoint]:
    per_repeat = max(fold["fold"] for fold in folds) + 1
    for fold in folds:
        selected = {f"selected/{key_part(name)}": value for name, value in (fold["selected"] or {}).items()}
        yield from _metric_points(
            {"fold_accuracy": fold["accuracy"], **selected}, fold["repeat"] * per_repeat + fold["fold"]
        )


def _dataset(name: str, about: Row) -> dict[str, str]:
    profile = {"num_rows": about["rows"], "features": about["features"], "classes": len(about["class_names"])}
    return {
        "name": _clip(name, _DATASET_NAME_LENGTH),
        "digest": about["digest"],
        "source_type": "local",
        "source": json.dumps({"uri": _clip(about["source"])}),
        "profile": json.dumps(profile),
    }


def sweep_record(results: Results, totals: SweepTotals) -> RunRecord:
    """The sweep's own run: how far it got, where it ran, its exponents and the costs that they were fitted to.

    ``results`` needs only the configurations that are behind the exponents.
    """
    rows, planned, statuses = results.rows, totals.planned, totals.statuses
    metrics, notes = _scaling_metrics(results) if results.configurations["axis"].notna().any() else ([], {})
    environment = results.environment
    tags = {
        "complete": str(totals.models >= planned).lower(),
        "fold_solves": f"{statuses.total()} of {planned}",
        "outcomes": ", ".join(f"{count} {status}" for status, count in statuses.most_common()),
        "versions": ", ".join(f"{name} {version}" for name, version in environment.get("versions", {}).items()),
        **{name: str(environment[name]) for name in ("python", "platform", "cpu") if name in environment},
        **notes,
    }
    if count := totals.collapsed_configurations:
        tags["collapse"] = f"Configurations with collapsed models: {count}. Each has this tag, with what to change."
    failed = "error" in statuses or "crashed" in statuses or not totals.models
    # The metrics are dated by the rows behind them, so that logging them again adds nothing.
    ended = _last_finished(rows.loc[rows["axis"].notna(), "finished"].dropna())
    return RunRecord(
        name=sweep_name(results.folder),
        status="KILLED" if statuses.total() < planned else "FAILED" if failed else "FINISHED",
        started=ended,
        ended=ended,
        tags=tags,
        metrics=metrics,
    )


def folder_tag(folder: Path) -> str:
    return _clip(os.path.abspath(folder))


def _scaling_metrics(results: Results) -> tuple[list[MetricPoint], dict[str, str]]:
    """Each exponent and its series of cost against size, and tags with the full names and the fits' notes."""
    exponents = fit_exponents(results)
    naming = series_names(exponents)
    recorded = series_rows(results)
    points: list[MetricPoint] = []
    tags = {}
    for fit in exponents.to_dict("records"):
        measure, name = fit["measure"], method(fit, naming)
        series, axis = key_part(re.sub("[/=]", ".", name)), fit["axis"]
        key = f"exponent/{series}/{axis}" if measure == "solve_seconds" else f"exponent_{measure}/{series}/{axis}"
        details = ("ci_low", "ci_high", *(("points", "r_squared", "published") if measure == "solve_seconds" else ()))
        points += _metric_points({key: fit["exponent"], **{f"{key}_{detail}": fit[detail] for detail in details}})
        used = fitted_rows(recorded[fit["series"]], measure)
        for size, cost in used.groupby("size")[measure].median().items():
            points += _metric_points({f"cost/{series}/by_{axis}/{measure}": cost}, int(size))
        if measure == "solve_seconds":
            tags[key] = _clip(f"{name}: {fit['notes']}" if fit["notes"] else name)
    return points, tags


def key_part(name: str) -> str:
    """A user's name as part of a metric's key. One that MLflow would refuse gets a hash, to keep it distinct."""
    safe = re.sub(r"[^\w.\- ]", "_", name).strip(". ")[:_KEY_PART_LENGTH]
    return name if safe == name != "" else f"{safe}-{_digest(name)[:8]}"


def _metric_points(values: Mapping[str, Any], step: int = 0) -> Iterator[MetricPoint]:
    """The values that are finite numbers. MLflow refuses None, and turns infinity into a large number."""
    for key, value in values.items():
        if isinstance(value, int | float) and math.isfinite(value):
            yield MetricPoint(key=key, value=float(value), step=step)


def _last_finished(times: Iterable[str | None]) -> int:
    """The latest of these ISO times, in milliseconds since 1970, or 1 if there is none."""
    last = max(filter(None, times), default=None)
    return round(datetime.fromisoformat(last).timestamp() * 1000) if last else 1


def _clip(value: str, length: int = _TEXT_LENGTH) -> str:
    """Text that a store can take: not too long, and without the surrogates of an undecodable file name."""
    return value.encode(errors="backslashreplace").decode()[:length]


def _metric_strings(points: Sequence[MetricPoint]) -> list[str]:
    # Rounded, because the last bits of a mean or a fit vary between machines.
    return [f"{point.key} {point.step} {point.value:.12g}" for point in points]


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
