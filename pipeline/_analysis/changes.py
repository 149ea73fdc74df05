"""Finding the changes in status, time, exponent and score between two sweeps that noise does not explain."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.exponents import TIMED_STATUSES, series_ids, too_small
from marginbench._analysis.fold_scores import FoldScores
from marginbench._analysis.labels import groups, method, varying
from marginbench._analysis.large_end import large_end
from marginbench._analysis.pairing import paired_in_order
from marginbench._analysis.power_law import PowerLaw
from marginbench._analysis.statistics import ALPHA, holm, trimmed_mean
from marginbench._analysis.summary import FAILURES, depends_on_attack
from marginbench._store.columns import LABELS, SELECTED_BY
from marginbench._store.results import Results
from marginbench.tasks._declarations.axes import ATTACK_RADIUS, Stage
from marginbench.tasks._declarations.measures import ATTACKED_ACCURACY, SOLVE_SECONDS, Measure
from marginbench.tasks._families.registry import AXES

# The sizes below are judgements of what matters and of how noisy timings are, not derived values.
_DRIFT_FACTOR = 1.3  # a whole sweep may be this much slower or faster only because of the machine's load
# A configuration's folds are slowed together, so with this many configurations each one's median is one observation.
_LEAST_CONFIGURATIONS = 5
# Log ratios are clipped to this distance from their median, so that one stalled solve cannot hide a real change.
_OUTLIER_LOG_RATIO = np.log(2)
# Seconds added to each time, so that a time of zero has a finite logarithm. A coarser clock's tick takes its place.
_TIME_OFFSET = 1e-5
_LEAST_EXPONENT_CHANGE = 0.3
_LEAST_SCORE_CHANGE = 0.01
_LEAST_SIZES = 3  # a line through two sizes says too little about a change in slope
# For each status of a limit: what was used, the limit, and the factor within which another run came near it.
_LIMITS = {"timeout": ("wall_seconds", "limit_seconds", 1.6), "out_of_memory": ("peak_mb", "limit_mb", 1.1)}
_SEVERITY = {"solved": 0, "uncertified": 1, "inaccurate": 2, "infeasible": 3, **dict.fromkeys(FAILURES, 4)}
_TIMES = ("solve_seconds", "build_seconds")
_ROW_LABELS = (*LABELS, "repeat", "fold")  # together they tell one row of results from all others
_SCORING = ("score", "attack", "n_test", "n_train", "n_test_groups", "confusion", "class_areas", "row_outcomes")
_PAIRED = ("status", *_SCORING, *_TIMES, "clock_tick", "wall_seconds", "limit_seconds", "peak_mb", "limit_mb")


@dataclass(frozen=True, kw_only=True, eq=False)
class Change:
    """One difference between two sweeps.

    Attributes:
        kind: ``status``, ``exponent``, or the name of a time or of the metric.
        before, after: The two statuses, exponents, median times or scores.
        size: How many fold-solves changed status, the logarithm of the times' ratio, or else the difference.
        large: Whether it is big enough to report.
        p_value: Not yet corrected for multiple tests.
        part_of: For a single configuration, the subject of the overall test that includes it.
    """

    kind: str
    subject: str
    before: Any
    after: Any
    size: float
    worse: bool
    large: bool = True
    p_value: float = 0.0
    part_of: str | None = None


@dataclass(frozen=True, kw_only=True)
class _TimeThreshold:
    """How large and how certain a change in time must be to be reported.

    Attributes:
        ratio: The least factor between the two times.
        seconds: The least difference in total time.
        noise: The factor that noise may cause. The change must be significantly larger than this.
        unmistakable: A factor that noise never reaches. From there on, the change need only be significant.
    """

    ratio: float
    seconds: float
    noise: float
    unmistakable: float = np.inf


_FORMULATION_THRESHOLD = _TimeThreshold(ratio=1.6, seconds=0.025, noise=_DRIFT_FACTOR, unmistakable=1.7)
# A busy moment can slow all the folds of one configuration together, so its threshold is higher.
_CONFIGURATION_THRESHOLD = _TimeThreshold(ratio=1.75, seconds=1.0, noise=1.5)


def match_configurations(before: Results, after: Results) -> pd.DataFrame:
    """The configurations that both sweeps planned, matched by their labels.

    ``configuration_before`` and ``configuration`` are the two ids, and ``subject`` is a name to print.
    """
    labels = [name for name in LABELS if name != SELECTED_BY]  # a folder has a configuration under one metric only
    matched = before.configurations.merge(after.configurations, on=labels, suffixes=("_before", ""))
    names = ["dataset", *varying(matched)]
    return matched.assign(subject=[method(row, names) for row in matched.to_dict("records")])


def pair_rows(before: Results, after: Results, matched: pd.DataFrame, metric: Measure) -> pd.DataFrame:
    """A row for each fold-solve that both recorded, with the metric as ``score``.

    The names of the earlier sweep's columns end in ``_before``.
    """
    columns = ["configuration", "repeat", "fold", *_PAIRED]
    earlier, later = (sweep.rows.assign(score=sweep.rows[metric.name])[columns] for sweep in (before, after))
    earlier = earlier.rename(columns={name: f"{name}_before" for name in ("configuration", *_PAIRED)})
    pairs = matched.assign(series=series_ids(matched)).merge(earlier, on="configuration_before")
    return pairs.merge(later, on=["configuration", "repeat", "fold"])


def scored_in_both(pairs: pd.DataFrame, metric: Measure) -> pd.DataFrame:
    """The pairs, outside any scaling series, that have the metric in both sweeps, and from one kind of attack."""
    alike = (pairs["attack"].fillna("") == pairs["attack_before"].fillna("")) | (metric is not ATTACKED_ACCURACY)
    return pairs[pairs["axis"].isna() & pairs["score"].notna() & pairs["score_before"].notna() & alike]


def find_changes(pairs: pd.DataFrame, metric: Measure) -> list[Change]:
    """The changes that are both large and significant."""
    timed = pairs[(pairs["status"] == pairs["status_before"]) & ~pairs["status"].isin(FAILURES)]
    # Rows that differ only in scoring can share a solve, and its time must not count as several observations.
    solve = [name for name in _ROW_LABELS if name not in AXES or AXES[name].stage is not Stage.SCORING]
    timed = timed[~(timed.duplicated([*solve, "solve_seconds"]) | timed.duplicated([*solve, "solve_seconds_before"]))]
    scored = scored_in_both(pairs, metric)
    if not depends_on_attack(scored, metric):
        scored = scored.drop_duplicates([name for name in _ROW_LABELS if name != ATTACK_RADIUS.name])
    kinds = [
        *(_time_changes(timed[timed[measure] + timed[f"{measure}_before"] > 0], measure) for measure in _TIMES),
        _exponent_changes(timed[timed["status"].isin(TIMED_STATUSES)]),
        _score_changes(scored, metric),
    ]
    return [*_status_changes(pairs), *(change for tests in kinds for change in _significant(list(tests)))]


def _significant(tests: list[Change]) -> list[Change]:
    """The significant changes, overall and then of single configurations, without those that repeat an overall one."""
    overall = _after_holm([test for test in tests if not test.part_of])
    reported = {(change.subject, change.worse) for change in overall}
    single = _after_holm([test for test in tests if test.part_of])
    return overall + [change for change in single if (change.part_of, change.worse) not in reported]


def _after_holm(tests: list[Change]) -> list[Change]:
    corrected = holm([test.p_value for test in tests])
    return [test for test, p_value in zip(tests, corrected, strict=True) if test.large and p_value < ALPHA]


def near_a_limit(pairs: pd.DataFrame) -> pd.Series:
    """Pairs where one run hit a limit that the other came close to, or passed under a higher limit."""
    near = pd.Series(False, index=pairs.index)
    for hit, other in (("", "_before"), ("_before", "")):
        for status, (used, limit, margin) in _LIMITS.items():
            near |= (pairs[f"status{hit}"] == status) & (margin * pairs[used + other] > pairs[limit + hit])
    return near & (pairs["status"].map(_SEVERITY) != pairs["status_before"].map(_SEVERITY))


def _status_changes(pairs: pd.DataFrame) -> Iterator[Change]:
    moved = pairs["status"].map(_SEVERITY) != pairs["status_before"].map(_SEVERITY)
    counts = pairs[moved & ~near_a_limit(pairs)].groupby(["subject", "status_before", "status"], sort=False).size()
    for (subject, before, after), count in counts.items():
        worse = _SEVERITY[after] > _SEVERITY[before]
        yield Change(kind="status", subject=subject, before=before, after=after, size=count, worse=worse)


def _time_changes(pairs: pd.DataFrame, measure: str) -> Iterator[Change]:
    """A test of the time of each formulation, and of each of its configurations."""
    before, after = pairs[f"{measure}_before"].clip(lower=0), pairs[measure].clip(lower=0)
    offset = pairs[["clock_tick", "clock_tick_before"]].assign(least=_TIME_OFFSET).max(axis=1)
    times = pairs.assign(before=before, after=after, log_ratio=np.log((after + offset) / (before + offset)))
    for solves in groups(times, ["formulation", "solver"]):
        name, configurations = method(solves.iloc[0]), solves.groupby("subject", sort=False)
        medians = configurations["log_ratio"].median()
        ratios = medians if len(medians) >= _LEAST_CONFIGURATIONS else solves["log_ratio"]
        yield _time_change(solves, ratios, measure, name, _FORMULATION_THRESHOLD)
        # A configuration must stand out from its formulation's overall change, as far as drift could explain that.
        drift, least = min(np.exp(abs(medians.median())), _DRIFT_FACTOR), _CONFIGURATION_THRESHOLD
        threshold = replace(least, ratio=least.ratio * drift, noise=least.noise * drift)
        for subject, folds in configurations if len(medians) > 1 else ():
            yield replace(_time_change(folds, folds["log_ratio"], measure, str(subject), threshold), part_of=name)


def _time_change(
    times: pd.DataFrame, log_ratios: pd.Series, kind: str, subject: str, threshold: _TimeThreshold
) -> Change:
    middle = log_ratios.median()
    estimate = trimmed_mean(log_ratios.clip(middle - _OUTLIER_LOG_RATIO, middle + _OUTLIER_LOG_RATIO))
    factor = np.exp(abs(estimate.value))
    # From the typical ratio and not the two totals, which one stalled solve could decide.
    seconds = np.minimum(times["before"], times["after"]).sum() * (factor - 1)
    return Change(
        kind=kind,
        subject=subject,
        before=times["before"].median(),
        after=times["after"].median(),
        size=estimate.value,
        worse=SOLVE_SECONDS.is_worse(estimate.value),
        large=factor >= threshold.ratio and seconds >= threshold.seconds,
        p_value=estimate.p_value(beyond=0 if factor >= threshold.unmistakable else np.log(threshold.noise)),
    )


def _exponent_changes(pairs: pd.DataFrame) -> Iterator[Change]:
    """A test of each scaling series for a change in its slope, at the large end of the sizes that both ran.

    The change is fitted as the slope of the paired time ratios, in which the difficulty of each problem cancels.
    """
    pairs = pairs[pairs["series"].notna()]
    names = ["dataset", "axis", *(name for name in varying(pairs) if name not in ("axis", "size", "base"))]
    for _, series in pairs.groupby("series", sort=False):
        short, short_before = (
            too_small(series["size"], series[f"solve_seconds{side}"], series[f"clock_tick{side}"])
            for side in ("", "_before")
        )
        used = series[~short & ~short_before]
        if used["size"].nunique() < _LEAST_SIZES:
            continue
        line = large_end(used["size"], used["solve_seconds_before"]).line
        used, before, sizes = used[used["size"] >= line.sizes[0]], line.exponent, line.sizes
        change = PowerLaw(used["size"], used["solve_seconds"] / used["solve_seconds_before"]).by_points
        yield Change(
            kind="exponent",
            subject=f"{method(used.iloc[0], names)}, sizes {sizes[0]:.0f} to {sizes[-1]:.0f}",
            before=before,
            after=before + change.value,
            size=change.value,
            worse=SOLVE_SECONDS.is_worse(change.value),
            large=abs(change.value) >= _LEAST_EXPONENT_CHANGE,
            p_value=change.p_value(beyond=np.log(_DRIFT_FACTOR) / np.log(sizes.max() / sizes.min())),
        )


def _score_changes(pairs: pd.DataFrame, metric: Measure) -> Iterator[Change]:
    """A test of the metric of each formulation on each dataset, and of each of its configurations.

    Those with the same score on every fold are not tested, so they do not count in Holm's correction.
    """
    pairs = pairs.assign(moved=pairs["score"] != pairs["score_before"])
    for scores in groups(pairs, ["formulation", "solver", "dataset"]):
        if not scores["moved"].any():
            continue
        name = method(scores.iloc[0], ["dataset"])
        yield _score_change(scores, name, metric)
        for subject, folds in scores.groupby("subject") if scores["subject"].nunique() > 1 else ():
            if folds["moved"].any():
                yield replace(_score_change(folds, str(subject), metric), part_of=name)


def _score_change(pairs: pd.DataFrame, subject: str, metric: Measure) -> Change:
    every = np.ones(len(pairs), dtype=bool)
    before, after = (
        FoldScores.of(rows.assign(**{metric.name: rows["score"]}), metric, every)
        for rows in (pairs.assign(**{name: pairs[f"{name}_before"] for name in _SCORING}), pairs)
    )
    change = paired_in_order(after, before).difference
    return Change(
        kind=metric.name,
        subject=subject,
        before=before.score,
        after=after.score,
        size=change.value,
        worse=metric.is_worse(change.value),
        large=abs(change.value) >= _LEAST_SCORE_CHANGE,
        p_value=change.p_value(),
    )
