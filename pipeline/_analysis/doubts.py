"""Short warnings for the top of a report: failures by method, and loose exponents."""

from collections import Counter
from collections.abc import Iterator

import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.exponents import WIDE_MARGIN, has_remarks, has_wide_interval, series_names
from marginbench._analysis.labels import (
    DATA_LABELS,
    SCALING_LABELS,
    SOLVER_LABELS,
    cut_middle,
    group_numbers,
    groups,
    listing,
    method,
    method_names,
    text,
    varying,
)
from marginbench._analysis.summary import FAILURES
from marginbench._store.inner_solves import inner_failures
from marginbench._store.row_table import Rows

_MOST_METHODS = 8  # that get a sentence each
_MOST_NAMED = 100
_MOST_MESSAGE_CHARACTERS = 200
_WITHOUT_A_MODEL = (*FAILURES, "infeasible")


def failures_by_method(summary: pd.DataFrame, rows: Rows) -> Iterator[str]:
    """Sentences on each formulation's fold-solves that gave no model or missed the tolerance, and then inner ones."""
    yield from _outer_failures(summary, rows)
    inner = groups(inner_failures(rows, [*SOLVER_LABELS, "dataset"]), SOLVER_LABELS)
    methods = sorted(inner, key=len, reverse=True)
    yield from map(_inner_sentence, methods[:_MOST_METHODS])
    if rest := [method(failures.iloc[0]) for failures in methods[_MOST_METHODS:]]:
        yield f"Inner solves of these also gave nothing to choose by: {listing(rest, _MOST_NAMED)}."


def _inner_sentence(failures: pd.DataFrame) -> str:
    candidates = failures["candidate"].dropna().unique()
    return (
        f"{method(failures.iloc[0])} had {cells.counted(len(failures), 'inner solve')} with nothing to choose by, on "
        f"{listing(failures['dataset'].unique(), 3)} ({cells.outcomes(failures['status'].value_counts())}). "
        f"select counted those as the worst, to the cost of {listing(candidates, 3) or 'their candidates'}."
    ) + _cause(failures["message"])


def _outer_failures(summary: pd.DataFrame, rows: Rows) -> Iterator[str]:
    statuses = [*_WITHOUT_A_MODEL, "inaccurate"]
    if not summary[statuses].to_numpy().any():
        return
    names = method_names(summary, [name for name in varying(summary) if name not in (*DATA_LABELS, *SCALING_LABELS)])
    counts = summary[[*SOLVER_LABELS, "dataset", "recorded", *statuses]].assign(method=names)
    troubled = counts[statuses].sum(axis=1).groupby(group_numbers(counts, SOLVER_LABELS)).transform("sum") > 0
    methods = sorted(groups(counts[troubled], SOLVER_LABELS), key=_share_without_a_model, reverse=True)
    messages = rows.loc[rows["status"].isin(FAILURES), [*SOLVER_LABELS, "message"]]
    for own in methods[:_MOST_METHODS]:
        yield _failure_sentence(own, messages)
    if rest := [method(own.iloc[0]) for own in methods[_MOST_METHODS:]]:
        yield f"Fold-solves of these also gave no model or missed the tolerance: {listing(rest, _MOST_NAMED)}."


def _share_without_a_model(counts: pd.DataFrame) -> float:
    return counts[list(_WITHOUT_A_MODEL)].to_numpy().sum() / counts["recorded"].sum()


def _failure_sentence(counts: pd.DataFrame, messages: pd.DataFrame) -> str:
    first, ran, lacking = counts.iloc[0], int(counts["recorded"].sum()), counts[list(_WITHOUT_A_MODEL)]
    parts = []
    if total := int(lacking.to_numpy().sum()):
        verb = "failed" if not lacking["infeasible"].any() else "gave no model"
        share = f"all {ran:,}" if total == ran else f"{total:,} of {ran:,}"
        datasets = listing(counts.loc[lacking.any(axis=1), "dataset"].unique(), 3)
        parts.append(f"{verb} in {share} fold-solves, on {datasets} ({cells.outcomes(lacking.sum())})")
    if inaccurate := int(counts["inaccurate"].sum()):
        parts.append(f"missed the tolerance in {inaccurate:,} of {ran:,} fold-solves")
    same = (messages[list(SOLVER_LABELS)].fillna("") == first[list(SOLVER_LABELS)].fillna("")).all(axis=1)
    sentence = f"{method(first)} {', and '.join(parts)}."
    by_method = lacking.sum(axis=1).groupby(counts["method"], sort=False).sum()
    always = by_method[(by_method > 0) & (by_method == counts.groupby("method", sort=False)["recorded"].sum())]
    if total < ran and len(always):
        sentence += f" No fold gave a model for {listing(always.index)}."
    return sentence + _cause(messages.loc[same, "message"])


def _cause(messages: pd.Series) -> str:
    if not (causes := Counter(messages.dropna())):
        return ""
    cause = cut_middle(text(min(causes, key=lambda message: (-causes[message], message))), _MOST_MESSAGE_CHARACTERS)
    return f" {'The cause' if len(causes) == 1 else 'The commonest cause'}: {cause}"


def loose_exponents(exponents: pd.DataFrame) -> Iterator[str]:
    """Sentences on the exponents that should not be quoted as they stand, by cause."""
    names, fitted = series_names(exponents), exponents.dropna(subset="exponent")

    def which(chosen: pd.DataFrame) -> str:
        return listing((f"{method(row, names)} in {row['axis']}" for row in chosen.to_dict("records")), 3)

    if len(missing := exponents[exponents["exponent"].isna()]):
        yield f"No exponent could be fitted for {len(missing):,} of {len(exponents):,} series: {which(missing)}."
    causes = {
        "Rough exponents, from sizes that are too few, too close or too small to publish": fitted["rough"],
        f"Loose exponents, with no 95% interval or one wider than ±{WIDE_MARGIN}": has_wide_interval(fitted),
        "Exponents with a note under Scaling, such as a line that bends or sizes left out": has_remarks(fitted),
    }
    for cause, applies in causes.items():
        if applies.all() and len(fitted) > 1:
            yield f"{cause}: all {len(fitted):,}."
        elif applies.any():
            yield f"{cause}: {applies.sum():,} of {len(fitted):,} ({which(fitted[applies])})."
