"""Caveats: what a reader should know before quoting a number. The terminal, the report and the studies show them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

import pandas as pd

from marginbench._analysis.comparisons import clear_lead, comparable
from marginbench._analysis.diagnostics import collapses, distinct_models, failed_inner_solves
from marginbench._analysis.edges import grid_edges
from marginbench._analysis.exponents import series_names
from marginbench._analysis.frames import records
from marginbench._analysis.labels import (
    DATA_LABELS,
    SCALING_LABELS,
    SOLVER_LABELS,
    groups,
    method,
    method_names,
    text,
    varying,
)
from marginbench._analysis.setups import METHOD, latest_setup, setups_of, unlike
from marginbench._analysis.summary import FAILURES, summarize, summarize_for
from marginbench._analysis.trials import is_tuned, unequal_budgets
from marginbench._outputs import cells
from marginbench._outputs.annotations import solve_exponents, timing_note
from marginbench._outputs.shortening import shortened
from marginbench._store.columns import FIXED_TEST
from marginbench._store.results import Results
from marginbench.tasks._common.wording import counted, listing
from marginbench.tasks._data.imbalance import imbalance
from marginbench.tasks._declarations.measures import ACCURACY, LOSSES, WORST_CASE, Measure
from marginbench.tasks._families._base.collapse import Collapse
from marginbench.tasks._families.registry import FAMILIES
from marginbench.tasks._worker.records import reason_in
from marginbench.tasks._worker.software import TIMING_METHOD

_MOST_OF_A_KIND = 8
_MOST_NAMED = 3
_MOST_CAUSE_COLUMNS = 200
# A column matches a method if it gains this share of what the method gains over answering the largest class.
_MATCHING_SHARE = 0.95
_WITHOUT_A_MODEL = [*FAILURES, "infeasible"]
_SCORING_REMEDIES = {
    "timeout": "raise limits.seconds and run again",
    "out_of_memory": "raise limits.memory and run again",
    "no record": "a run with metric=certified_accuracy solves them again, and select and refit then go by it too",
}


class Topic(StrEnum):
    """What a caveat is about."""

    FAILURES = "failures"
    LEAKS = "single columns"
    OUTDATED = "outdated results"
    COLLAPSE = "collapsed models"
    WORST_CASE = "worst cases"
    SCORES = "scores"
    GRID_EDGES = "the edges of grids"
    EXPONENTS = "exponents"
    TIMING = "times"
    UNTIMED = "missing times"


@dataclass(frozen=True)
class Caveat:
    """One thing that a reader should know, in a few sentences without control characters."""

    topic: Topic
    text: str


def caveats(results: Results, *topics: Topic, most: int | None = _MOST_OF_A_KIND) -> list[Caveat]:
    """The sweep's caveats, the gravest first: those on these topics, or with none given, all.

    Beyond ``most`` of one kind they are only counted, but no formulation that failed goes unnamed.
    """
    found = []
    for finder, topic in _FINDERS.items():
        if topic in topics or not topics:
            sentences = list(finder(results))
            if most is not None and len(sentences) > most and topic is not Topic.FAILURES:
                sentences[most:] = [f"Caveats like these on {topic} that are not shown: {len(sentences) - most:,}."]
            found += [Caveat(topic, text(sentence)) for sentence in sentences]
    return found


def _which(rows: pd.DataFrame) -> str:
    """``svc, forest, on iris, wine``: the formulations and datasets of these rows."""
    return f"{listing(rows['formulation'].unique())}, on {listing(rows['dataset'].unique(), _MOST_NAMED)}"


def _failures(results: Results) -> Iterator[str]:
    """Each formulation whose fold-solves gave no model or missed the tolerance, the worst first."""
    summary, rows, statuses = summarize(results), results.table, [*_WITHOUT_A_MODEL, "inaccurate"]
    if not summary[statuses].any(axis=None):
        return
    names = method_names(summary, [name for name in varying(summary) if name not in (*DATA_LABELS, *SCALING_LABELS)])
    counts = summary[[*SOLVER_LABELS, "dataset", "recorded", *statuses]]
    counts = counts.assign(method=names, lost=counts[_WITHOUT_A_MODEL].sum(axis=1), bad=counts[statuses].any(axis=1))
    failed = rows.loc[rows["status"].isin(FAILURES), [*SOLVER_LABELS, "message"]]
    causes = {method(part.iloc[0]): _cause(part["message"]) for part in groups(failed, SOLVER_LABELS)}
    troubled = [part for part in groups(counts, SOLVER_LABELS) if part["bad"].any()]
    for part in sorted(troubled, key=lambda part: -part["lost"].sum() / part["recorded"].sum()):
        name, datasets = method(part.iloc[0]), listing(part.loc[part["bad"], "dataset"].unique(), _MOST_NAMED)
        always = part.groupby("method", sort=False)[["lost", "recorded"]].sum().query("0 < lost == recorded").index
        hopeless = f" No fold gave a model for {listing(always)}." if 0 < len(always) < part["method"].nunique() else ""
        ran, outcomes = counted(part["recorded"].sum(), "fold-solve"), cells.outcomes(part[statuses].sum())
        yield f"Of {ran} of {name}, {outcomes}, on {datasets}.{hopeless}{causes.get(name, '')}"


def _inner_failures(results: Results) -> Iterator[str]:
    for failed in sorted(groups(failed_inner_solves(results), SOLVER_LABELS), key=len, reverse=True):
        datasets, candidates = (
            listing(failed[name].dropna().unique(), _MOST_NAMED) for name in ("dataset", "candidate")
        )
        yield (
            f"{method(failed.iloc[0])} had {counted(len(failed), 'inner solve')} with nothing to choose by, on "
            f"{datasets} ({cells.outcomes(failed['status'].value_counts())}). Those counted as the worst, to "
            f"the cost of {candidates or 'their candidates'}.{_cause(failed['message'])}"
        )


def _cause(messages: pd.Series) -> str:
    if not (causes := Counter(messages.dropna())):
        return ""
    cause = shortened(text(min(causes, key=lambda message: (-causes[message], message))), _MOST_CAUSE_COLUMNS)
    return f" {'The cause' if len(causes) == 1 else 'The commonest cause'}: {cause}"


def _outdated(results: Results) -> Iterator[str]:
    summary = summarize(results)
    outdated = summary["configuration"].isin(results.outdated) & (summary["recorded"] > 0)
    if len(names := summary.loc[outdated, "formulation"].unique()):
        yield (
            f"Results of {listing(names)} are from before an upgrade that revised their code, and may differ now. "
            "Running their sweep again brings them up to date."
        )


def _collapsed(results: Results) -> Iterator[str]:
    """For each remedy, a count of the collapsed configurations, with their formulations and data."""
    models = distinct_models(results)[["configuration", "formulation", "dataset"]]
    for advice, alike in collapses(results).merge(models, on="configuration").groupby("advice", sort=False):
        count = f"{alike['configuration'].nunique():,} of {len(models):,}"
        kinds = alike.groupby("collapse", sort=False)
        symptoms = (f"The model {Collapse(str(kind)).symptom} for {_which(part)}." for kind, part in kinds)
        start = f"Some models have collapsed, in {count} configurations, which are marked *."
        yield " ".join([start, *symptoms, str(advice)]).strip()


def _unscored_worst_cases(results: Results) -> Iterator[str]:
    rows = results.table
    unscored = rows["has_model"] & (rows["attack_radius"] > 0) & rows["score_seconds"].isna()
    folds = rows.loc[unscored, ["formulation", "dataset", "scoring_failure"]]
    for failure, part in folds.groupby(folds["scoring_failure"].map(text).replace("", "no record"), sort=False):
        remedy = _SCORING_REMEDIES.get(str(failure), "why_empty in results.csv has the cause")
        yield (
            f"Worst-case scoring ended in {failure} for {counted(len(part), 'fold')} of {_which(part)}. Accuracy is "
            f"not affected, but their worst cases are missing or loose; {remedy}."
        )


def single_columns(results: Results) -> tuple[Measure, dict[str, tuple[str, float]]]:
    """The sweep's metric, or accuracy for a worst case or a loss, and each dataset's best column with that score."""
    metric = ACCURACY if results.metric in (*WORST_CASE, *LOSSES) else results.metric
    return metric, {
        dataset: (column["name"], column["scores"][metric.name])
        for dataset, about in results.datasets.items()
        if (column := about.get("single_column")) and metric.name in column["scores"]
    }


def _telling_columns(results: Results) -> Iterator[str]:
    """Datasets on which one column matches the best method, where that clearly beats answering the largest class."""
    metric, columns = single_columns(results)
    summary = comparable(summarize_for(results, metric), metric)
    is_noisy = (summary[["noise", "label_noise"]] > 0).any(axis=1)  # the column was scored without noise
    rivals = summary[summary["dataset"].isin(columns) & summary["complete"] & ~is_noisy]
    for leader in records(rivals.sort_values(metric.name, ascending=False).drop_duplicates("dataset").sort_index()):
        name, score = columns[leader["dataset"]]
        best, floor = leader[metric.name], leader["largest_class_score"]
        if clear_lead(leader, metric) > 0 and score - floor >= _MATCHING_SHARE * (best - floor):
            shown = " against ".join(cells.score(value, metric) + cells.unit(metric) for value in (score, best))
            yield (
                f"On {leader['dataset']}, the column {name!r} alone matches the best method ({metric.title} {shown}). "
                "If it gives the label away, list it under drop or groups; if not, these data say little about the "
                "methods."
            )


def _single_fits(results: Results) -> Iterator[str]:
    """Methods that may depend on the seed, and were fitted only once for a fixed test set."""
    models = distinct_models(results)
    # Our own solvers draw nothing at random, so only the sweep's draws or a user's classifier can change a fit.
    on_kernels = [name for name, family in FAMILIES.items() if family.default_kernels]
    is_drawn = (models["noise"] > 0) | (models["train_share"] < 1) | models["sampler"].notna()
    may_vary = ~models["family"].isin(on_kernels) | is_drawn
    if len(once := models[may_vary & (models["split"] == FIXED_TEST) & (models["planned"] == 1)]):
        yield (
            f"On {listing(once['dataset'].unique())}, intervals and verdicts are of the one model that each method "
            f"fitted. If another seed would change {listing(once['formulation'].unique())}, set repeats=5."
        )


def _empty_metric(results: Results) -> Iterator[str]:
    models, metric = distinct_models(results), results.metric
    reasons = models["why_empty"].astype(object).map(lambda why: reason_in(why, metric), na_action="ignore")
    is_short = models[metric.name].isna() | (models["models"] < summarize(results).loc[models.index, "models"])
    unrecorded = f"no value is recorded, so a run with metric={metric.name} solves those folds again"
    for reason, lacking in models.groupby(reasons.astype(object).mask(is_short & reasons.isna(), unrecorded)):
        yield (
            f"{cells.capitalised(metric.title)} is empty in folds of {_which(lacking)}: {reason}. A mean leaves those "
            "folds out, and a method with no mean is not ranked."
        )


def _chosen_by_another_metric(results: Results) -> Iterator[str]:
    models, metric = distinct_models(results), results.metric.name
    for other, names in models[models["selected_by"] != metric].groupby("selected_by")["formulation"]:
        yield f"The settings of {listing(names.unique())} were selected by {other}, not by {metric}."


def _misleading_accuracy(results: Results) -> Iterator[str]:
    if results.metric is not ACCURACY:
        return
    for name in distinct_models(results)["dataset"].unique():
        if (counts := results.datasets.get(name, {}).get("class_counts")) and (cause := imbalance(counts)):
            yield f"Accuracy can mislead on {name}: {cause}. See metric=balanced_accuracy."


def _unequal_budgets(results: Results) -> Iterator[str]:
    if is_tuned(results) and len(unequal := unequal_budgets(results)):
        counts = (f"{listing(part['formulation'].unique())}: {count:,.0f}" for count, part in unequal.groupby("budget"))
        yield (
            f"Budgets differ, which favours the methods that tried more candidates on each fold ({'; '.join(counts)}). "
            "search.budget gives each the same, unless its space has fewer."
        )


def _edges(results: Results) -> Iterator[str]:
    places = defaultdict(list)
    for edge in grid_edges(results):
        relation, where = (" near ", "range") if edge["is_range"] else ("=", "grid")
        end = "largest" if edge["end"] > 0 else "smallest"
        choice = f"{edge['name']}{relation}{text(edge['value'])}, the {end} value in its {where}"
        places[edge["formulation"], choice].append("{dataset} ({count} of {folds} folds)".format(**edge))
    for (formulation, choice), datasets in places.items():
        yield (
            f"{formulation} keeps choosing {choice}, on {listing(datasets)}. A better one may lie beyond "
            "that edge, if the method takes any."
        )


def _unsettled_exponents(results: Results) -> Iterator[str]:
    exponents = solve_exponents(results)
    if len(unsettled := exponents[exponents["rough"]]):
        names = series_names(exponents)
        which = listing((f"{method(row, names)} in {row['axis']}" for row in records(unsettled)), _MOST_NAMED)
        yield (
            f"{len(unsettled):,} of {len(exponents):,} exponents have not settled, and are bounds at best ({which}). "
            "They need auto sizes with more sizes.seconds, or more data if they have used it all."
        )


def _times(results: Results) -> Iterator[str]:
    setups = setups_of(results.table)
    if unlike(setups, {}):
        note = timing_note(setups, latest_setup(results.table))
        yield f"Not all times were taken alike, so not all compare: they were {note}."
    if earlier := [number for number in setups.get(METHOD, ()) if int(number) < TIMING_METHOD]:
        yield (
            f"Times taken by timing method {listing(earlier)}, before an upgrade, can be too long and their exponents "
            "too high. Run the sweep in a new `output` to time it again."
        )


def _untimed(results: Results) -> Iterator[str]:
    models = distinct_models(results)
    if len(untimed := models[models["fit_seconds"].isna() & models["solve_seconds"].notna()]):
        yield f"No time is shown for {_which(untimed)}, for want of fit_seconds. To get it, run in a new `output`."


# The gravest first.
_FINDERS: dict[Callable[[Results], Iterable[str]], Topic] = {
    _failures: Topic.FAILURES,
    _inner_failures: Topic.FAILURES,
    _telling_columns: Topic.LEAKS,
    _outdated: Topic.OUTDATED,
    _collapsed: Topic.COLLAPSE,
    _unscored_worst_cases: Topic.WORST_CASE,
    _single_fits: Topic.SCORES,
    _empty_metric: Topic.SCORES,
    _chosen_by_another_metric: Topic.SCORES,
    _misleading_accuracy: Topic.SCORES,
    _unequal_budgets: Topic.SCORES,
    _edges: Topic.GRID_EDGES,
    _unsettled_exponents: Topic.EXPONENTS,
    _times: Topic.TIMING,
    _untimed: Topic.UNTIMED,
}
