"""A row for each configuration: its folds' outcomes, and each measure aggregated as it is declared."""

import numpy as np
import pandas as pd
from scipy import special

from marginbench._analysis.fixed_test import fixed_test_interval
from marginbench._analysis.fold_scores import ScoreTable, fold_steps, fold_totals, whole_training_rows
from marginbench._analysis.frames import once_per_sweep
from marginbench._analysis.labels import group_numbers
from marginbench._analysis.statistics import corrected_margin, fresh_folds
from marginbench._store.columns import FIXED_TEST, LABELS
from marginbench._store.results import Results
from marginbench._store.row_table import Rows
from marginbench.tasks._common.garbage import collecting_seldom
from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._declarations import class_totals
from marginbench.tasks._declarations.class_totals import AREA, CORRECT, CURVES, PREDICTED, TRUE
from marginbench.tasks._declarations.measures import BRIER, LOG_LOSS, WORST_CASE, Aggregate, Measure
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.records import MEASURES, METRICS, joined_reasons
from marginbench.tasks._worst_case.bracket import weakness

STATUSES = tuple(status.value for status in Status)
FAILURES = ("timeout", "out_of_memory", "crashed", "error")
LARGEST_SHARE = "largest_class_share"
_AGGREGATED = [measure for measure in MEASURES.values() if measure.aggregate is not None]
_POOLED = {name: metric.pooled for name, metric in METRICS.items() if metric.pooled}


@once_per_sweep
def summarize(results: Results) -> pd.DataFrame:
    """The planned configurations, in grid order, with what their fold-solves recorded.

    ``recorded`` counts outcomes, ``models`` those that gave a model, ``failed`` those in FAILURES, and each status has
    a count of its own. Measures are aggregated over the fold-solves that gave a model. ``complete`` is true when every
    planned one did. ``why_empty`` has the reasons of all its folds, and ``attack`` is the weakest kind that a fold had.
    ``largest_class_share`` is of the rows that its models were tested on, and ``dataset_content`` is equal for
    datasets that are one table.
    """
    summary, rows = results.configurations.set_index("configuration"), results.table
    places, has_model = _places_of_rows(results), rows["has_model"].to_numpy(dtype=bool, na_value=False)
    counts = _counts(rows["status"], has_model, places, len(summary)).set_axis(summary.index)
    counts.insert(2, "complete", (counts["models"] >= summary["planned"]).fillna(False).astype(bool))
    aggregates = _aggregates(results, has_model, places).set_axis(summary.index)
    summary = pd.concat([summary, counts, aggregates], axis=1)
    reasons = _distinct(rows, has_model, "why_empty").set_index("configuration")["why_empty"]
    several = reasons.index.duplicated(keep=False)
    summary["why_empty"] = pd.concat([reasons[~several], reasons[several].groupby(level=0).agg(joined_reasons)])
    attacks = _distinct(rows, has_model, "attack")
    by_strength = attacks.sort_values("attack", key=lambda kinds: kinds.map(weakness))
    summary["attack"] = by_strength.groupby("configuration")["attack"].last()
    summary[LARGEST_SHARE] = _pooled_scores(results)[LARGEST_SHARE].to_numpy()
    contents = {name: about.get("content") or about.get("digest") for name, about in results.datasets.items()}
    summary["dataset_content"] = summary["dataset"].map(contents).astype(object)
    return summary.reset_index()


@once_per_sweep
def summarize_for_metric(results: Results) -> pd.DataFrame:
    """The summary to show and rank by the sweep's metric."""
    return summarize_for(results, results.metric)


def summarize_for(results: Results, metric: Measure) -> pd.DataFrame:
    """The summary in which a fold that lacks ``metric`` counts as missing, unless all its others lack it too.

    The new column ``largest_class_score`` is what always answering the largest class scores by that metric, or by a
    loss what always giving the classes' shares as probabilities does.
    """
    summary = summarize(results)
    scored = pd.Series(
        np.bincount(_places_of_rows(results)[results.table[metric.name].notna()], minlength=len(summary))
    )
    short = scored.between(1, summary["models"] - 1)
    return summary.assign(
        models=summary["models"].mask(short, scored),
        complete=summary["complete"] & ~short,
        largest_class_score=_pooled_scores(results).get(f"{metric.name}_largest", summary[LARGEST_SHARE]),
    )


def depends_on_attack(configurations: pd.DataFrame, measure: Measure) -> bool:
    """Whether ``attack_radius`` can change the measure: it is a worst case, or models were chosen by one."""
    return measure in WORST_CASE or bool(configurations["selected_by"].isin([bound.name for bound in WORST_CASE]).any())


def once_for_all_attacks(summary: pd.DataFrame, measure: Measure) -> pd.DataFrame:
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
    rows, pooled, length = results.table, _pooled_scores(results), len(results.configurations)
    # An empty value is added at the end. Without any, pandas 3.1 sums sorted groups by a less exact method, and the
    # last digit of a configuration's mean would depend on the other configurations.
    configuration = np.append(places[has_model], length)

    def values(name: str) -> pd.Series:
        return pd.Series(np.append(rows[name].astype(float).to_numpy()[has_model], np.nan))

    def by_configuration(column: pd.Series, statistic: str) -> pd.Series:
        return column.groupby(configuration).agg(statistic).reindex(range(length))

    n_test = by_configuration(values("n_test"), "mean")
    n_train = by_configuration(pd.Series(np.append(whole_training_rows(rows)[has_model], np.nan)), "mean")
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
            low, high = (np.clip(score + sign * margin, measure.least, measure.most) for sign in (-1, 1))
            columns |= {name: score, f"{name}_std": std, f"{name}_low": low, f"{name}_high": high}
    return _with_fixed_test_intervals(pd.DataFrame(columns), results, places)


def _with_fixed_test_intervals(table: pd.DataFrame, results: Results, places: Ints) -> pd.DataFrame:
    ids, is_fixed = results.configurations["configuration"], results.configurations["split"] == FIXED_TEST
    for name, metric in METRICS.items():
        if (scored := is_fixed & table[name].notna()).any():
            scores = ScoreTable(results.table, metric, scored.to_numpy()[places])
            table.loc[scored, [f"{name}_low", f"{name}_high"]] = [
                fixed_test_interval(scores[id_]) for id_ in ids[scored]
            ]
    return table


def _places_of_rows(results: Results) -> Ints:
    """For each row, the position of its configuration."""
    return pd.Index(results.configurations["configuration"], dtype=object).get_indexer(
        pd.Index(results.table["configuration"], dtype=object)
    )


@once_per_sweep
@collecting_seldom()
def _pooled_scores(results: Results) -> pd.DataFrame:
    """A row for each configuration, over its folds that gave a model.

    Each pooled metric has four columns: its score; ``NAME_std``, the standard deviation of what the folds add to it,
    scaled as if the score were their mean; ``NAME_steps``, from ``fold_steps``; and ``NAME_largest``, the score of
    always answering the largest class. ``largest_class_share`` is of all the folds' test rows together.
    """
    rows, places = results.table, _places_of_rows(results)
    has_model = rows["has_model"].to_numpy(dtype=bool, na_value=False)
    sums = np.zeros((len(results.configurations), CURVES + 1, 1))
    for index, totals in fold_totals(rows, has_model):
        sums = class_totals.widened(sums, totals.shape[-1])
        np.add.at(sums[..., : totals.shape[-1]], places[index], totals)
    # The folds' totals are read a second time, since those of a large sweep would not fit in memory together.
    added = {name: np.full(len(rows), np.nan) for name in _POOLED}
    for index, totals in fold_totals(rows, has_model):
        for name, score in _POOLED.items():
            added[name][index] = class_totals.slopes(score, sums[places[index]], totals)
    tested, constant = sums[:, TRUE], _always_the_largest(sums[:, TRUE])
    shares = tested / np.where(tested.any(axis=1), tested.sum(axis=1), np.nan)[:, None]
    classes = results.configurations["dataset"].map(
        lambda name: len(results.datasets.get(name, {}).get("class_names", ()))
    )
    columns = {
        LARGEST_SHARE: shares.max(axis=1),
        f"{LOG_LOSS.name}_largest": special.entr(shares).sum(axis=1),
        f"{BRIER.name}_largest": (1 - (shares**2).sum(axis=1)) / np.where(classes == 2, 2, 1),
    }
    sizes = rows[["n_test"]].astype(float).assign(n_train=whole_training_rows(rows), count=1)
    sizes = sizes[has_model].groupby(places[has_model]).sum()
    n_test, n_train, count = sizes.reindex(range(len(sums))).to_numpy(dtype=float).T
    average_fold, fresh = np.nan_to_num(tested / count[:, None]), fresh_folds(count, n_test / n_train)
    for name, score in _POOLED.items():
        folds = pd.Series(added[name]).where(rows[name].notna().to_numpy()).groupby(places)
        spread = (folds.std() * folds.count()).reindex(range(len(sums))).to_numpy()
        spread = np.where(spread < class_totals.SLOPE_ERROR, 0, spread)
        columns |= {name: score(sums), f"{name}_std": spread, f"{name}_largest": score(constant)}
        columns[f"{name}_steps"] = fold_steps(score, average_fold, fresh)
    return pd.DataFrame(columns)


def _always_the_largest(tested: Floats) -> Floats:
    """The totals of models that always answer their largest class, from (configurations, classes) test rows."""
    totals = np.zeros((len(tested), CURVES + 1, tested.shape[1]))
    is_largest = np.arange(tested.shape[1]) == tested.argmax(axis=1, keepdims=True)
    totals[:, TRUE], totals[:, CORRECT] = tested, is_largest * tested
    totals[:, PREDICTED] = is_largest * tested.sum(axis=1, keepdims=True)
    totals[:, AREA], totals[:, CURVES] = tested / 2, tested
    return totals
