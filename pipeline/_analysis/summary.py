"""A row for each configuration: its folds' outcomes, and each measure aggregated as it is declared."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.collapse import collapse_notes
from marginbench._analysis.labels import group_numbers, listing
from marginbench._analysis.setups import timing_notes
from marginbench._analysis.statistics import corrected_margin
from marginbench._store.columns import LABELS
from marginbench._store.results import Results
from marginbench.tasks._families._base.measure import Aggregate, Measure
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._released.format_1 import SUMMARY_MEASURES, in_order
from marginbench.tasks._worker.measures import WORST_CASE
from marginbench.tasks._worker.records import MEASURES, joined_reasons
from marginbench.tasks._worst_case.bracket import AttackKind

STATUSES = tuple(status.value for status in Status)
FAILURES = ("timeout", "out_of_memory", "crashed", "error")
_AGGREGATED = [measure for measure in MEASURES.values() if measure.aggregate is not None]


def summarize(results: Results) -> pd.DataFrame:
    """The planned configurations, in grid order, with what their fold-solves recorded.

    ``recorded`` counts outcomes, ``models`` those that gave a model, ``failed`` those in FAILURES, and each status has
    a count of its own. Measures are aggregated over the fold-solves that gave a model. ``complete`` is true when every
    planned one did; otherwise ``note`` says how many. ``timing_note`` says why its times do not compare with the
    sweep's latest, if they do not. ``why_empty`` has the reasons of all its folds. ``attack`` is the weakest kind that
    a fold had, and ``collapse_note`` says what is wrong with any models that cannot tell classes apart.
    """
    summary = results.configurations.set_index("configuration")
    rows = results.rows
    models = rows[rows["has_model"]]
    counts = _counts(rows, models).reindex(summary.index, fill_value=0)
    counts.insert(2, "complete", (counts["models"] >= summary["planned"]).fillna(False).astype(bool))
    summary = pd.concat([summary, counts, _aggregates(models).reindex(summary.index)], axis=1)
    summary["note"] = pd.Series(
        [
            None if complete else f"only {count} of {planned} folds gave a model"
            for complete, count, planned in zip(summary["complete"], summary["models"], summary["planned"], strict=True)
        ],
        index=summary.index,
        dtype=object,
    )
    summary["timing_note"] = timing_notes(rows)
    reasons = models[["configuration", "why_empty"]].dropna().drop_duplicates().set_index("configuration")["why_empty"]
    several = reasons.index.duplicated(keep=False)
    summary["why_empty"] = pd.concat([reasons[~several], reasons[several].groupby(level=0).agg(joined_reasons)])
    attacks = models[["configuration", "attack"]].dropna().drop_duplicates()
    by_strength = attacks.sort_values("attack", key=lambda kinds: kinds.map(list(AttackKind).index))
    summary["attack"] = by_strength.groupby("configuration")["attack"].last()
    summary["collapse_note"] = collapse_notes(models)
    return summary.reset_index()


def summarize_for_metric(results: Results) -> pd.DataFrame:
    """The summary to show and rank. A fold that lacks the metric counts as missing, unless all its others do too."""
    summary, metric = summarize(results), results.metric
    scored = summary["configuration"].map(results.rows.groupby("configuration")[metric.name].count()).fillna(0)
    short = scored.between(1, summary["models"] - 1)
    summary.loc[short, "models"] = scored[short].astype(int)
    summary.loc[short, "complete"] = False
    summary.loc[short, "note"] = [f"only {count} folds have {metric.title}" for count in summary.loc[short, "models"]]
    return summary


def depends_on_attack(configurations: pd.DataFrame, measure: Measure[Any]) -> bool:
    """Whether ``attack_radius`` can change the measure: it is a worst case, or models were chosen by one."""
    return measure in WORST_CASE or bool(configurations["selected_by"].isin([own.name for own in WORST_CASE]).any())


def once_for_all_attacks(summary: pd.DataFrame, measure: Measure[Any]) -> pd.DataFrame:
    """The summary without the rows that only repeat the measure at another ``attack_radius``.

    They would be shown, and counted in tests, once for each radius. Of each such set the row with the most models
    stays, and ``attack_radius`` is emptied, so that methods still compare.
    """
    if depends_on_attack(summary, measure):
        return summary
    same_model = group_numbers(summary, [name for name in LABELS if name != "attack_radius"])
    if same_model.is_unique:
        return summary
    return summary.loc[summary["models"].groupby(same_model).idxmax()].assign(attack_radius=np.nan)


def outdated_warnings(results: Results) -> Iterator[str]:
    """A sentence on the results that an upgrade has put out of date, if the tables hold any."""
    rows = results.rows
    if len(names := rows.loc[rows["configuration"].isin(results.outdated), "formulation"].unique()):
        yield (
            f"Results of {listing(names)} are from before an upgrade that revised their code, and may differ now. "
            "Running their sweep again brings them up to date."
        )


def _counts(rows: pd.DataFrame, models: pd.DataFrame) -> pd.DataFrame:
    statuses = pd.DataFrame({status: rows["status"] == status for status in STATUSES})
    statuses = statuses.groupby(rows["configuration"]).sum()
    totals = {
        "recorded": statuses.sum(axis=1),
        "models": models["configuration"].value_counts().reindex(statuses.index, fill_value=0),
        "failed": statuses[list(FAILURES)].sum(axis=1),
    }
    return pd.concat([pd.DataFrame(totals), statuses], axis=1).astype(int)


def _aggregates(models: pd.DataFrame) -> pd.DataFrame:
    numbers, configuration = models[[measure.name for measure in _AGGREGATED]].astype(float), models["configuration"]
    folds = numbers.groupby(configuration)
    means, largest = folds.mean(), numbers.abs().groupby(configuration).max()
    test_ratio = means["n_test"] / means["n_train"]
    columns = {}
    for measure in _AGGREGATED:
        name = measure.name
        columns[name] = (means if measure.aggregate is Aggregate.MEAN else largest)[name]
        if measure.title:
            columns[f"{name}_std"] = folds[name].std()
            margin = corrected_margin(folds[name].std(), folds[name].count(), test_ratio, means[measure.steps])
            columns[f"{name}_low"] = np.clip(means[name] - margin, measure.least, 1)
            columns[f"{name}_high"] = np.clip(means[name] + margin, measure.least, 1)
    return pd.DataFrame({name: columns[name] for name in in_order(columns, SUMMARY_MEASURES)})
