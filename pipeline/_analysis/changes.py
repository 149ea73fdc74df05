"""What differs between two sweeps by more than a noisy machine explains."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.exponents import series_ids
from marginbench._analysis.labels import groups, method, varying
from marginbench._analysis.power_law import PowerLaw
from marginbench._analysis.statistics import ALPHA, corrected_mean, holm, trimmed_mean
from marginbench._analysis.summary import FAILURES
from marginbench._store.columns import LABELS
from marginbench._store.results import Results

_DRIFT = 1.3  # how much slower a whole run may be for no reason
_LEAST_CONFIGURATIONS = 5  # from here on, they and not their folds are the observations
_STALL = np.log(2)  # a stalled solve counts as this far from the median, or it would hide a change in a few folds
_TICK = 1e-5  # keeps the logarithm of a time too short for the clock finite
_LEAST_EXPONENT = 0.3
_LEAST_ACCURACY = 0.01
_STANDING = {"solved": 0, "uncertified": 1, "inaccurate": 2, "infeasible": 3, **dict.fromkeys(FAILURES, 4)}
_TIMES = {"solve_seconds": "solve time", "build_seconds": "build time"}
_LIMITS = ("wall_seconds", "limit_seconds", "peak_mb", "limit_mb")
_PAIRED = ("status", "accuracy", *_TIMES, *_LIMITS, "n_test", "n_train", "cpu")


@dataclass(frozen=True, kw_only=True)
class Change:
    """``large`` says whether it reaches the least effect size, and ``p_value`` is uncorrected."""

    kind: str
    subject: str
    description: str
    worse: bool
    large: bool = True
    p_value: float = 0.0


@dataclass(frozen=True, kw_only=True)
class _Bar:
    """What a change in time must show.

    Attributes:
        ratio: The least factor that counts.
        seconds: The least total difference that counts.
        noise: The factor that it must be significantly beyond.
        clear: A factor that noise does not reach, from which on it need only differ significantly from no change.
    """

    ratio: float
    seconds: float
    noise: float
    clear: float = np.inf

    def after_drift(self, log_ratio: float) -> "_Bar":
        drift = min(np.exp(abs(log_ratio)), _DRIFT)
        return replace(self, ratio=self.ratio * drift, noise=self.noise * drift)


_FORMULATION = _Bar(ratio=1.6, seconds=0.025, noise=_DRIFT, clear=1.7)
# A busy moment can slow all the folds of one configuration together, so one must show more than a formulation.
_CONFIGURATION = _Bar(ratio=1.75, seconds=1.0, noise=1.5)


def match_configurations(before: Results, after: Results) -> pd.DataFrame:
    """The LABELS that both sweeps planned, with ``configuration_before``, ``configuration`` and a ``subject``."""
    matched = before.configurations.merge(after.configurations, on=list(LABELS), suffixes=("_before", ""))
    names = ["dataset", *varying(matched)]
    return matched.assign(subject=[method(row, names) for row in matched.to_dict("records")])


def pair_rows(before: Results, after: Results, matched: pd.DataFrame) -> pd.DataFrame:
    """A row for each fold-solve that both recorded. The earlier sweep's measures end in ``_before``."""
    columns = ["configuration", "repeat", "fold", *_PAIRED]
    earlier = before.rows[columns].rename(columns={name: f"{name}_before" for name in ("configuration", *_PAIRED)})
    pairs = matched.assign(series=series_ids(matched)).merge(earlier, on="configuration_before")
    return pairs.merge(after.rows[columns], on=["configuration", "repeat", "fold"])


def find_changes(pairs: pd.DataFrame) -> list[Change]:
    """The changes that are both large and significant, with Holm's correction among the tests of each kind."""
    timed = pairs[(pairs["status"] == pairs["status_before"]) & ~pairs["status"].isin(FAILURES)]
    scored = pairs[pairs["axis"].isna()].dropna(subset=["accuracy", "accuracy_before"])
    changes = list(_status_changes(pairs))
    for measure in _TIMES:
        changes += _time_changes(timed[timed[measure] + timed[f"{measure}_before"] > 0], measure)
    changes += _significant(list(_exponent_changes(timed[timed["status"].isin(("solved", "uncertified"))])))
    return changes + _accuracy_changes(scored)


def near_a_limit(pairs: pd.DataFrame) -> pd.Series:
    """Pairs where one run hit a limit that the other came close to, or passed under a higher limit."""
    near = pd.Series(False, index=pairs.index)
    for hit, other in (("", "_before"), ("_before", "")):
        for status, used, limit in (
            ("timeout", "wall_seconds", "limit_seconds"),
            ("out_of_memory", "peak_mb", "limit_mb"),
        ):
            margin = _FORMULATION.ratio if status == "timeout" else 1.1
            near |= (pairs[f"status{hit}"] == status) & (margin * pairs[used + other] > pairs[limit + hit])
    return near & (pairs["status"].map(_STANDING) != pairs["status_before"].map(_STANDING))


def _significant(tests: list[Change]) -> list[Change]:
    corrected = holm([test.p_value for test in tests])
    return [test for test, p_value in zip(tests, corrected, strict=True) if test.large and p_value < ALPHA]


def _status_changes(pairs: pd.DataFrame) -> Iterator[Change]:
    moved = pairs["status"].map(_STANDING) != pairs["status_before"].map(_STANDING)
    counts = pairs[moved & ~near_a_limit(pairs)].groupby(["subject", "status_before", "status"], sort=False).size()
    for (subject, before, after), count in counts.items():
        description = f"{before} -> {after} in {cells.counted(count, 'fold-solve')}"
        yield Change(
            kind="status", subject=subject, description=description, worse=_STANDING[after] > _STANDING[before]
        )


def _time_changes(pairs: pd.DataFrame, measure: str) -> list[Change]:
    """Whole formulations, and then single configurations that their formulation's change does not cover."""
    before, after = pairs[f"{measure}_before"].clip(lower=0), pairs[measure].clip(lower=0)
    times = pairs[["formulation", "solver", "subject"]].assign(before=before, after=after)
    times["log_ratio"] = np.log((after + _TICK) / (before + _TICK))
    whole, single = [], []
    for own in groups(times, ["formulation", "solver"]):
        name, configurations = method(own.iloc[0]), own.groupby("subject", sort=False)
        medians = configurations["log_ratio"].median()
        ratios = medians if len(medians) >= _LEAST_CONFIGURATIONS else own["log_ratio"]
        whole.append(_time_change(own, ratios, _TIMES[measure], name, _FORMULATION))
        if len(medians) > 1:
            bar = _CONFIGURATION.after_drift(medians.median())
            single += [
                (name, _time_change(one, one["log_ratio"], _TIMES[measure], key, bar)) for key, one in configurations
            ]
    return _beyond_the_whole(whole, single)


def _beyond_the_whole(whole: list[Change], single: list[tuple[str, Change]]) -> list[Change]:
    """The significant changes, less the single ones that go the same way as the whole that they are named with."""
    found = _significant(whole)
    said = {(change.subject, change.worse) for change in found}
    covered = {change for name, change in single if (name, change.worse) in said}
    return found + [change for change in _significant([change for _, change in single]) if change not in covered]


def _time_change(times: pd.DataFrame, log_ratios: pd.Series, kind: str, subject: str, bar: _Bar) -> Change:
    middle = log_ratios.median()
    estimate = trimmed_mean(log_ratios.clip(middle - _STALL, middle + _STALL))
    factor = np.exp(abs(estimate.value))
    # From the typical ratio and not the two totals, which one stalled solve could decide.
    seconds = np.minimum(times["before"], times["after"]).sum() * (factor - 1)
    medians = " -> ".join(cells.seconds(times[side].median()) for side in ("before", "after"))
    return Change(
        kind=kind,
        subject=subject,
        description=f"{factor:.2f}x {'slower' if estimate.value > 0 else 'faster'} (median {medians})",
        worse=estimate.value > 0,
        large=factor >= bar.ratio and seconds >= bar.seconds,
        p_value=estimate.p_value(beyond=0 if factor >= bar.clear else np.log(bar.noise)),
    )


def _exponent_changes(pairs: pd.DataFrame) -> Iterator[Change]:
    """The slope of the paired ratios is the change in exponent, free of the spread between problems."""
    pairs = pairs[pairs["series"].notna() & (pairs["solve_seconds"] > 0) & (pairs["solve_seconds_before"] > 0)]
    names = ["dataset", "axis", *(name for name in varying(pairs) if name not in ("axis", "size", "kernel", "base"))]
    for _, own in pairs.groupby("series", sort=False):
        if own["size"].nunique() < 3:
            continue
        sizes = own["size"].to_numpy(dtype=float)
        before = PowerLaw(sizes, own["solve_seconds_before"]).exponent.value
        step = PowerLaw(sizes, own["solve_seconds"] / own["solve_seconds_before"]).exponent
        yield Change(
            kind="exponent",
            subject=method(own.iloc[0], names),
            description=f"{before:.2f} -> {before + step.value:.2f}",
            worse=step.value > 0,
            large=abs(step.value) >= _LEAST_EXPONENT,
            p_value=step.p_value(beyond=np.log(_DRIFT) / np.log(sizes.max() / sizes.min())),
        )


def _accuracy_changes(pairs: pd.DataFrame) -> list[Change]:
    """A formulation on a dataset, then single configurations. One that scored the same on every fold is no test."""
    pairs = pairs.assign(moved=pairs["accuracy"] != pairs["accuracy_before"])
    whole, single = [], []
    for own in groups(pairs, ["formulation", "solver", "dataset"]):
        if not own["moved"].any():
            continue
        name = method(own.iloc[0], ["dataset"])
        whole.append(_accuracy_change(own, name))
        if own["subject"].nunique() > 1:
            single += [(name, _accuracy_change(one, key)) for key, one in own.groupby("subject") if one["moved"].any()]
    return _beyond_the_whole(whole, single)


def _accuracy_change(pairs: pd.DataFrame, subject: str) -> Change:
    # Configurations share their folds, so each fold is one observation however many of them there are.
    folds = pairs.groupby(["repeat", "fold"])[["accuracy_before", "accuracy"]].mean()
    test_ratio = (pairs["n_test"] / pairs["n_train"]).astype(float).mean()
    step = corrected_mean(folds["accuracy"] - folds["accuracy_before"], test_ratio, pairs["n_test"].mean())
    return Change(
        kind="accuracy",
        subject=subject,
        description=" -> ".join(f"{cells.percent(share)}%" for share in folds.mean()),
        worse=step.value < 0,
        large=abs(step.value) >= _LEAST_ACCURACY,
        p_value=step.p_value(),
    )
