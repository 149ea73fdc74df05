"""A row for each configuration: its folds' outcomes, and each measure aggregated as it is declared."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.collapse import collapse_notes
from marginbench._analysis.fixed_test import fixed_test_interval
from marginbench._analysis.fold_scores import ScoreTable
from marginbench._analysis.labels import group_numbers, listing
from marginbench._analysis.pooling import LARGEST_SHARE, places_of_rows, pooled_scores
from marginbench._analysis.setups import timing_notes
from marginbench._analysis.statistics import corrected_margin
from marginbench._store.columns import FIXED_TEST, LABELS
from marginbench._store.results import Results
from marginbench._store.row_table import Rows
from marginbench.tasks._common.types import Bools, Ints
from marginbench.tasks._declarations.measure import Aggregate, Measure
from marginbench.tasks._declarations.measures import WORST_CASE
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._released.format_1 import SUMMARY_MEASURES, in_order
from marginbench.tasks._worker.records import MEASURES, METRICS, joined_reasons
from marginbench.tasks._worst_case.bracket import weakness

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
    ``largest_class_share`` is of the rows that its models were tested on, and ``dataset_content`` is equal for
    datasets that are one table.
    """
    return results.derived(_summarize)


def _summarize(results: Results) -> pd.DataFrame:
    summary, rows = results.configurations.set_index("configuration"), results.table
    places, has_model = places_of_rows(results), rows["has_model"].to_numpy(dtype=bool, na_value=False)
    counts = _counts(rows["status"], has_model, places, len(summary)).set_axis(summary.index)
    counts.insert(2, "complete", (counts["models"] >= summary["planned"]).fillna(False).astype(bool))
    aggregates = _aggregates(results, has_model, places).set_axis(summary.index)
    summary = pd.concat([summary, counts, aggregates], axis=1)
    summary["note"] = pd.Series(
        [
            None if complete else f"only {count} of {planned} folds gave a model"
            for complete, count, planned in zip(summary["complete"], summary["models"], summary["planned"], strict=True)
        ],
        index=summary.index,
        dtype=object,
    )
    summary["timing_note"] = timing_notes(rows)
    reasons = _distinct(rows, has_model, "why_empty").set_index("configuration")["why_empty"]
    several = reasons.index.duplicated(keep=False)
    summary["why_empty"] = pd.concat([reasons[~several], reasons[several].groupby(level=0).agg(joined_reasons)])
    attacks = _distinct(rows, has_model, "attack")
    by_strength = attacks.sort_values("attack", key=lambda kinds: kinds.map(weakness))
    summary["attack"] = by_strength.groupby("configuration")["attack"].last()
    summary["collapse_note"] = collapse_notes(rows)
    summary[LARGEST_SHARE] = pooled_scores(results)[LARGEST_SHARE].to_numpy()
    contents = {name: about.get("content") or about.get("digest") for name, about in results.datasets.items()}
    summary["dataset_content"] = summary["dataset"].map(contents).astype(object)
    return summary.reset_index()


def summarize_for_metric(results: Results) -> pd.DataFrame:
    """The summary to show and rank by the sweep's metric."""
    return results.derived(_summarize_for_metric)


def _summarize_for_metric(results: Results) -> pd.DataFrame:
    return summarize_for(results, results.metric)


def summarize_for(results: Results, metric: Measure[Any]) -> pd.DataFrame:
    """The summary in which a fold that lacks ``metric`` counts as missing, unless all its others lack it too.

    The new column ``largest_class_score`` is what always answering the largest class scores by that metric.
    """
    summary = summarize(results)
    scored = pd.Series(np.bincount(places_of_rows(results)[results.table[metric.name].notna()], minlength=len(summary)))
    short = scored.between(1, summary["models"] - 1)
    notes = summary["note"].copy()
    notes[short] = [f"only {count} folds have {metric.title}" for count in scored[short]]
    return summary.assign(
        models=summary["models"].mask(short, scored),
        complete=summary["complete"] & ~short,
        note=notes,
        largest_class_score=pooled_scores(results)[f"{metric.name}_largest" if metric.pooled else LARGEST_SHARE],
    )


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
    if not results.outdated:
        return
    rows = results.table[["configuration", "formulation"]]
    if len(names := rows.loc[rows["configuration"].isin(results.outdated), "formulation"].unique()):
        yield (
            f"Results of {listing(names)} are from before an upgrade that revised their code, and may differ now. "
            "Running their sweep again brings them up to date."
        )


def _distinct(rows: Rows, has_model: Bools, name: str) -> pd.DataFrame:
    """Each configuration with each value that its models have in a column."""
    return rows.loc[has_model, ["configuration", name]].dropna().drop_duplicates()


def _counts(status: pd.Series, has_model: Bools, places: Ints, length: int) -> pd.DataFrame:
    statuses = pd.DataFrame({name: np.bincount(places[status == name], minlength=length) for name in STATUSES})
    totals = {
        "recorded": statuses.sum(axis=1),
        "models": np.bincount(places[has_model], minlength=length),
        "failed": statuses[list(FAILURES)].sum(axis=1),
    }
    return pd.concat([pd.DataFrame(totals), statuses], axis=1).astype(int)


def _aggregates(results: Results, has_model: Bools, places: Ints) -> pd.DataFrame:
    """A row for each configuration. It reads one measure at a time, since together they may not fit in memory."""
    rows, pooled, length = results.table, pooled_scores(results), len(results.configurations)
    # An empty value is added at the end. Without any, pandas 3.1 sums sorted groups by a less exact method, and the
    # last digit of a configuration's mean would depend on the other configurations.
    configuration = np.append(places[has_model], length)

    def values(name: str) -> pd.Series:
        return pd.Series(np.append(rows[name].astype(float).to_numpy()[has_model], np.nan))

    def by_configuration(column: pd.Series, statistic: str) -> pd.Series:
        return column.groupby(configuration).agg(statistic).reindex(range(length))

    n_test, n_train = (by_configuration(values(name), "mean") for name in ("n_test", "n_train"))
    columns = {}
    for measure in _AGGREGATED:
        column = values(name := measure.name)
        if measure.aggregate is Aggregate.MEAN:
            columns[name] = by_configuration(column, "mean")
        else:
            columns[name] = by_configuration(column.abs(), "max")
        if measure.title:
            score, std, steps = columns[name], by_configuration(column, "std"), n_test
            if measure.pooled:
                score, std, steps = (pooled[name + suffix] for suffix in ("", "_std", "_steps"))
            margin = corrected_margin(std, by_configuration(column, "count"), n_test / n_train, steps)
            low, high = (np.clip(score + sign * margin, measure.least, 1) for sign in (-1, 1))
            columns |= {name: score, f"{name}_std": std, f"{name}_low": low, f"{name}_high": high}
    table = pd.DataFrame({name: columns[name] for name in in_order(columns, SUMMARY_MEASURES)})
    return _with_fixed_test_intervals(table, results, places)


def _with_fixed_test_intervals(table: pd.DataFrame, results: Results, places: Ints) -> pd.DataFrame:
    ids, is_fixed = results.configurations["configuration"], results.configurations["split"] == FIXED_TEST
    for name, metric in METRICS.items():
        if (scored := is_fixed & table[name].notna()).any():
            scores = ScoreTable(results.table, metric, scored.to_numpy()[places])
            table.loc[scored, [f"{name}_low", f"{name}_high"]] = [
                fixed_test_interval(scores[id_]) for id_ in ids[scored]
            ]
    return table
