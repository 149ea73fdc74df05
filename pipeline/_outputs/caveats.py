"""Caveats: what a reader should know before quoting a number. The terminal, the report and the studies show them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

import pandas as pd

from marginbench._analysis.diagnostics import (
    collapses,
    distinct_models,
    failed_inner_solves,
    grid_edges,
    unlike_leaders,
)
from marginbench._analysis.exponents import WIDE_MARGIN, series_names
from marginbench._analysis.frames import records
from marginbench._analysis.labels import (
    DATA_LABELS,
    SCALING_LABELS,
    SOLVER_LABELS,
    groups,
    label_aware,
    method,
    method_names,
    text,
    varying,
)
from marginbench._analysis.setups import METHOD, Setups
from marginbench._analysis.summary import FAILURES, summarize
from marginbench._outputs import cells
from marginbench._outputs.annotations import mixture, solve_exponents
from marginbench._outputs.shortening import shortened
from marginbench._store.columns import FIXED_TEST
from marginbench._store.results import Results
from marginbench._store.row_table import Rows
from marginbench.tasks._common.wording import counted, listing
from marginbench.tasks._data.imbalance import imbalance
from marginbench.tasks._declarations.measures import ACCURACY
from marginbench.tasks._families._base.collapse import Collapse
from marginbench.tasks._families.registry import FAMILIES
from marginbench.tasks._worker.records import reason_in
from marginbench.tasks._worker.software import TIMING_METHOD

_MOST_OF_A_KIND = 8
_MOST_NAMED = 3
_MOST_CAUSE_COLUMNS = 200
_WITHOUT_A_MODEL = [*FAILURES, "infeasible"]
_SCORING_REMEDIES = {
    "timeout": "raise limits.seconds and run again",
    "out_of_memory": "raise limits.memory and run again",
}


class Topic(StrEnum):
    """What a caveat is about."""

    FAILURES = "failures"
    OUTDATED = "outdated results"
    COLLAPSE = "collapsed models"
    WORST_CASE = "worst cases"
    SCORES = "scores"
    GRID_EDGES = "the edges of grids"
    EXPONENTS = "exponents"
    TIMING = "times"
    FONTS = "fonts"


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


def timing_caveats(rows: Rows) -> Iterator[Caveat]:
    """What a reader must know before quoting or comparing the times of these rows."""
    setups = Setups.of_timed(rows)
    if setups.mixed:
        yield Caveat(Topic.TIMING, f"Not all times were taken alike ({mixture(setups)}).")
    if earlier := [number for number in setups.parts.get(METHOD, ()) if int(number) < TIMING_METHOD]:
        yield Caveat(
            Topic.TIMING,
            f"Times taken by timing method {listing(earlier)}, before an upgrade, can be too long and their exponents "
            "too high. Run the sweep in a new `output` to time it again.",
        )


def font_caveat(characters: set[str]) -> Caveat:
    """The caveat on figures that have these characters, which no font has."""
    return Caveat(
        Topic.FONTS,
        f"No font on the machine that made the figures has the characters {listing(sorted(characters), 12, '')}, so "
        "the figures' files show boxes for them. Install a font that has them, such as Noto, and run "
        "`marginbench report` on the sweep's folder.",
    )


def _failures(results: Results) -> Iterator[str]:
    """Each formulation whose fold-solves gave no model or missed the tolerance, the worst first."""
    summary, rows = summarize(results), results.table
    if not summary[[*_WITHOUT_A_MODEL, "inaccurate"]].any(axis=None):
        return
    names = method_names(summary, [name for name in varying(summary) if name not in (*DATA_LABELS, *SCALING_LABELS)])
    counts = summary[[*SOLVER_LABELS, "dataset", "recorded", "inaccurate", *_WITHOUT_A_MODEL]]
    counts = counts.assign(method=names, lost=counts[_WITHOUT_A_MODEL].sum(axis=1))
    failed = rows.loc[rows["status"].isin(FAILURES), [*SOLVER_LABELS, "message"]]
    causes = {method(part.iloc[0]): _cause(part["message"]) for part in groups(failed, SOLVER_LABELS)}
    troubled = [part for part in groups(counts, SOLVER_LABELS) if part[["lost", "inaccurate"]].any(axis=None)]
    for part in sorted(troubled, key=lambda part: -part["lost"].sum() / part["recorded"].sum()):
        yield _failure_counts(part) + causes.get(method(part.iloc[0]), "")


def _failure_counts(counts: pd.DataFrame) -> str:
    ran, lost, inaccurate = counts[["recorded", "lost", "inaccurate"]].sum()
    clauses = []
    if lost:
        verb = "gave no model" if counts["infeasible"].any() else "failed"
        share = f"all {ran:,}" if lost == ran else f"{lost:,} of {ran:,}"
        datasets = listing(counts.loc[counts["lost"] > 0, "dataset"].unique(), _MOST_NAMED)
        outcomes = cells.outcomes(counts[_WITHOUT_A_MODEL].sum())
        clauses.append(f"{verb} in {share} fold-solves, on {datasets} ({outcomes})")
    if inaccurate:
        clauses.append(f"missed the tolerance in {inaccurate:,} of {ran:,} fold-solves")
    always = counts.groupby("method", sort=False)[["lost", "recorded"]].sum().query("0 < lost == recorded").index
    hopeless = f" No fold gave a model for {listing(always)}." if lost < ran and len(always) else ""
    return f"{method(counts.iloc[0])} {', and '.join(clauses)}.{hopeless}"


def _inner_failures(results: Results) -> Iterator[str]:
    for failed in sorted(groups(failed_inner_solves(results), SOLVER_LABELS), key=len, reverse=True):
        datasets, candidates = (
            listing(failed[name].dropna().unique(), _MOST_NAMED) for name in ("dataset", "candidate")
        )
        yield (
            f"{method(failed.iloc[0])} had {counted(len(failed), 'inner solve')} with nothing to choose by, on "
            f"{datasets} ({cells.outcomes(failed['status'].value_counts())}). select counted those as the worst, to "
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
        symptoms = (
            f"The model {Collapse(str(kind)).symptom} for {listing(part['formulation'].unique())}, on "
            f"{listing(part['dataset'].unique(), _MOST_NAMED)}."
            for kind, part in alike.groupby("collapse", sort=False)
        )
        start = f"Some models have collapsed, in {count} configurations, which are marked *."
        yield " ".join([start, *symptoms, str(advice)]).strip()


def _unscored_worst_cases(results: Results) -> Iterator[str]:
    rows = results.table
    unscored = rows["has_model"] & (rows["attack_radius"] > 0) & rows["score_seconds"].isna()
    for part in groups(rows.loc[unscored, ["formulation", "scoring_failure"]], ["scoring_failure"]):
        folds = f"{counted(len(part), 'fold')} of {listing(part['formulation'].unique())}"
        if failure := text(part["scoring_failure"].iloc[0]):
            remedy = _SCORING_REMEDIES.get(failure, "why_empty in results.csv has the cause")
            yield (
                f"Worst-case scoring ended in {failure} for {folds}. Accuracy is not affected, but the worst-case "
                f"means leave those folds out; {remedy}."
            )
        else:
            yield (
                f"No worst-case scoring is recorded for {folds}, so their worst cases are loose or missing. Running "
                "their sweep with metric=certified_accuracy solves them again; select and refit then go by it too."
            )


def _single_fits(results: Results) -> Iterator[str]:
    """Methods that may depend on the seed, and were fitted only once for a fixed test set."""
    models = distinct_models(results)
    # Our own solvers draw nothing at random, so only noise or a user's classifier can make another fit differ.
    on_kernels = [name for name, family in FAMILIES.items() if family.default_kernels]
    may_vary = ~models["family"].isin(on_kernels) | (models["noise"] > 0)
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
    if (reasons := reasons.astype(object).mask(is_short & reasons.isna(), unrecorded)).isna().all():
        return
    names, counts = varying(models), models["formulation"].value_counts()
    for (reason, wholly), lacking in models.groupby([reasons, models[metric.name].isna()], sort=False):
        which: list[str] = []
        for formulation, rows in lacking.groupby("formulation", sort=False):
            each = (f"{method(row, names)} on {row['dataset']}" for row in records(rows))
            which += [str(formulation)] if len(rows) == counts[formulation] else each
        where = "for {}, which is not ranked" if wholly else "in some folds of {}, whose mean leaves them out"
        yield f"{cells.capitalised(metric.title)} is empty {where.format(listing(which))}: {reason}."


def _chosen_by_another_metric(results: Results) -> Iterator[str]:
    models, metric = distinct_models(results), results.metric.name
    for other, names in models[models["selected_by"] != metric].groupby("selected_by")["formulation"]:
        yield f"The settings of {listing(names.unique())} were selected by {other}, not by {metric}."


def _misleading_accuracy(results: Results) -> Iterator[str]:
    if results.metric is not ACCURACY:
        return
    models = distinct_models(results)
    for rows in groups(models[~label_aware(models)], ["dataset"]):
        name = rows["dataset"].iloc[0]
        if (counts := results.datasets.get(name, {}).get("class_counts")) and (cause := imbalance(counts)):
            names, leaders = varying(rows), unlike_leaders(rows) or ()
            scores = [f"{cells.percent(row['balanced_accuracy'])}% for {method(row, names)}" for row in leaders]
            example = f" Balanced accuracy is {scores[0]}, the most accurate, and {scores[1]}." if scores else ""
            yield f"Accuracy can mislead on {name}: {cause}.{example} See metric=balanced_accuracy."


def _bounds(results: Results) -> Iterator[str]:
    summary = summarize(results)
    if (label_aware(summary) & (summary["models"] > 0)).any():
        yield "Accuracies whose rule for ties looks at the true label are only bounds, and are not ranked."


def _edges(results: Results) -> Iterator[str]:
    places = defaultdict(list)
    for edge in grid_edges(results):
        choice = f"{edge.name}={text(edge.value)}, the {'largest' if edge.is_largest else 'smallest'} value in its grid"
        places[edge.formulation, choice].append(f"{edge.dataset} ({edge.count} of {edge.folds} folds)")
    for (formulation, choice), datasets in places.items():
        yield (
            f"{formulation} keeps choosing {choice}, on {listing(datasets)}. A better one may lie beyond that edge, "
            "if the method takes any."
        )


def _loose_exponents(results: Results) -> Iterator[str]:
    """The exponents that should not be quoted as they stand, by cause."""
    exponents = solve_exponents(results)
    names, fitted = series_names(exponents), exponents.dropna(subset="exponent")

    def which(fits: pd.DataFrame) -> str:
        return listing((f"{method(row, names)} in {row['axis']}" for row in records(fits)), _MOST_NAMED)

    if len(missing := exponents.drop(index=fitted.index)):
        yield f"No exponent could be fitted for {len(missing):,} of {len(exponents):,} series: {which(missing)}."
    causes = {
        "Rough exponents, from sizes that are too few, too close or too small to publish": fitted["rough"],
        f"Loose exponents, with no 95% interval or one wider than ±{WIDE_MARGIN}": fitted["is_wide"],
        "Exponents with a note, such as a line that bends or sizes left out": fitted["has_remarks"],
    }
    for cause, applies in causes.items():
        if applies.all() and len(fitted) > 1:
            yield f"{cause}: all {len(fitted):,}."
        elif applies.any():
            yield f"{cause}: {applies.sum():,} of {len(fitted):,} ({which(fitted[applies])})."


def _times(results: Results) -> Iterator[str]:
    yield from (caveat.text for caveat in timing_caveats(results.table))
    models = distinct_models(results)
    if len(names := models.loc[models["fit_seconds"].isna() & models["solve_seconds"].notna(), "formulation"].unique()):
        yield (
            f"No time is shown for {listing(names)}, whose results have no fit_seconds. summary.csv has their "
            "solve_seconds. To time them, run their sweep in a new `output`."
        )


# The gravest first.
_FINDERS: dict[Callable[[Results], Iterable[str]], Topic] = {
    _failures: Topic.FAILURES,
    _inner_failures: Topic.FAILURES,
    _outdated: Topic.OUTDATED,
    _collapsed: Topic.COLLAPSE,
    _unscored_worst_cases: Topic.WORST_CASE,
    _single_fits: Topic.SCORES,
    _empty_metric: Topic.SCORES,
    _chosen_by_another_metric: Topic.SCORES,
    _misleading_accuracy: Topic.SCORES,
    _bounds: Topic.SCORES,
    _edges: Topic.GRID_EDGES,
    _loose_exponents: Topic.EXPONENTS,
    _times: Topic.TIMING,
}
