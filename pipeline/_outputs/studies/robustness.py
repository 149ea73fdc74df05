"""Worst-case accuracy against the attack's radius: where the robust model is the safer, and what that costs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import mean

import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.caveats import caveats
from marginbench._analysis.labels import (
    DATA_LABELS,
    dataset_title,
    groups,
    label_aware,
    listing,
    method_names,
    settings,
    text,
    varying,
)
from marginbench._analysis.statistics import ALPHA, Difference, holm
from marginbench._analysis.summary import summarize
from marginbench._outputs.html.blocks import Section, Table
from marginbench._outputs.html.style import Palette
from marginbench._outputs.html.worst_case import band_plot
from marginbench._outputs.studies.nested import methods_table, protocol, rank_findings
from marginbench._outputs.studies.paired import FoldResults, Row, WorstCaseLead, format_difference
from marginbench._store.columns import selected_axes
from marginbench._store.results import Results
from marginbench.tasks._declarations.measures import ATTACKED_ACCURACY, CERTIFIED_ACCURACY

TITLE = "Worst-case accuracy: what the robust model gains, and what it costs"
INTRODUCTION = (
    "An attacker may move each test example by up to a given radius. The share that is still classified rightly lies "
    "in a bracket: it is at least the certified accuracy, which is proved, and at most the attacked accuracy, which "
    "an attack leaves. This page asks whether the robust SVM, which is trained for such moves, is safer than rivals "
    "that are tuned for them."
)
_ROLES = {
    "robust_ipm": "the robust M-SVM; nu stays at its default unless the grid lists it",
    "ordinary": "the ordinary M-SVM: robust_ipm with radius 0",
    "mkl_newton": "multiclass MKL",
    "svc": "one-against-one LIBSVM",
}
_RADIUS, _LOW, _HIGH = "attack_radius", CERTIFIED_ACCURACY.name, ATTACKED_ACCURACY.name


@dataclass(frozen=True, kw_only=True, eq=False)
class RobustLead:
    """The robust model less another on the same folds, in the worst case at one radius and in ``clean`` accuracy."""

    robust: Row
    other: Row
    worst: WorstCaseLead
    clean: Difference


def sections(results: Results) -> Iterator[Section]:
    summary = summarize(results)
    summary = summary[summary["axis"].isna() & ~label_aware(summary) & summary[_LOW].notna() & summary[_HIGH].notna()]
    if not (summary[_RADIUS] > 0).any():
        yield Section(title="Findings", findings=["No worst case has been bracketed. It needs an attack_radius."])
    else:
        yield from _RobustnessPage(results, summary).sections()


class _RobustnessPage:
    def __init__(self, results: Results, summary: pd.DataFrame) -> None:
        names = varying(summary)
        self._results, self._conditions = results, [name for name in names if name in DATA_LABELS and name != _RADIUS]
        self._summary = summary.assign(
            method=method_names(summary, [name for name in names if name not in DATA_LABELS]),
            place=[dataset_title(row, self._conditions) for row in summary.to_dict("records")],
        )
        self._leads = list(_leads(self._summary, FoldResults(results.rows)))
        self._p_values = dict(zip(self._leads, holm([lead.worst.p_value for lead in self._leads]), strict=True))
        clean = holm([lead.clean.p_value() for lead in self._leads])
        self._clean_p_values = dict(zip(self._leads, clean, strict=True))

    def sections(self) -> Iterator[Section]:
        summary = self._summary
        pairs: dict[tuple[str, str], list[RobustLead]] = {}
        for lead in self._leads:
            pairs.setdefault((lead.robust["method"], lead.other["method"]), []).append(lead)
        bands = band_plot(summary.assign(line=summary["method"]), self._conditions, Palette(summary["formulation"]))
        attacked = summary[summary[_RADIUS] > 0]
        conditions = [settings(row, [*self._conditions, _RADIUS]) for row in attacked.to_dict("records")]
        yield Section(
            title="Findings",
            findings=[
                *(self._verdict(*names, leads) for names, leads in pairs.items()),
                *rank_findings(attacked.assign(condition=conditions), CERTIFIED_ACCURACY),
            ],
            blocks=[
                bands,
                self._by_method(
                    "worst_case", "Certified to attacked accuracy, %: means over the folds.", cells.worst_case
                ),
            ],
        )
        yield Section(title="Paired tests", blocks=[self._test_table()])
        caption = (
            "Accuracy without an attack, %, of the models in the first table: the mean (standard deviation). The tests "
            "above are paired, and Holm-corrected among themselves."
        )
        yield Section(
            title="The cost in clean accuracy",
            findings=[self._cost(*names, leads) for names, leads in pairs.items()],
            blocks=[self._by_method("accuracy", caption, cells.mean_score)],
        )
        yield Section(
            title="Protocol",
            findings=[*protocol(self._results, summary), self._largest_classes()],
            blocks=[methods_table(summary, _ROLES)],
        )
        yield Section(title="Cautions", findings=caveats(self._results, summary))

    def _verdict(self, robust: str, other: str, leads: Sequence[RobustLead]) -> str:
        significant = [lead for lead in leads if self._p_values[lead] < ALPHA]
        wins = [lead for lead in significant if lead.worst.sign > 0]
        losses = [lead for lead in significant if lead.worst.sign < 0]
        verdict = (
            f"Against {other}, {robust} is significantly safer {_places(wins)}, and significantly less safe "
            f"{_places(losses)}."
        )
        if collapsed := sum(lead.robust["collapsed"] > 0 for lead in wins):
            verdict += f" It cannot tell some classes apart in {collapsed} of its {cells.counted(len(wins), 'win')}."
        signs, means = [lead.worst.sign for lead in leads], _at_each_radius(leads, _mean_worst_case_lead)
        return (
            f"{verdict} Of {cells.counted(len(leads), 'case')}, its bracket is the higher in {signs.count(1)}, the "
            f"lower in {signs.count(-1)}, and level in {signs.count(0)}. Its mean lead, in points, is {means}."
        )

    def _cost(self, robust: str, other: str, leads: Sequence[RobustLead]) -> str:
        significant = [lead for lead in leads if self._clean_p_values[lead] < ALPHA]
        gains, losses = (_places([lead for lead in significant if sign * lead.clean.value > 0]) for sign in (1, -1))
        means = _at_each_radius(leads, lambda own: _points(mean(lead.clean.value for lead in own)))
        lowest = min(leads, key=lambda lead: lead.clean.value)
        return (
            f"Without an attack, the mean accuracy of {robust} less that of {other}, in points, is {means}. The lowest "
            f"is {format_difference(lowest.clean)}, {_places([lowest])}. It is significantly less accurate {losses}, "
            f"and significantly more accurate {gains}."
        )

    def _largest_classes(self) -> str:
        counts = {name: self._results.datasets[name]["class_counts"] for name in self._summary["dataset"].unique()}
        shares = (f"{text(name)} {cells.percent(max(own) / sum(own))}%" for name, own in counts.items())
        return f"No attack moves a model that always predicts the largest class. Its share is: {', '.join(shares)}."

    def _by_method(self, name: str, caption: str, cell: Callable[[Row], str]) -> Table:
        summary, rows = self._summary, []
        for own in groups(summary, ["place"]):
            for _, alike in own.groupby(_RADIUS):
                shown = {row["method"]: cell(row) for row in alike.to_dict("records")}
                rows.append(
                    _row_labels(alike.iloc[0]) | {key: shown.get(key, "") for key in summary["method"].unique()}
                )
        return Table(name=name, caption=f"{caption} {cells.legend(summary)}".strip(), rows=rows, words=("dataset",))

    def _test_table(self) -> Table:
        several = len({lead.robust["method"] for lead in self._leads}) > 1
        rows = [
            _row_labels(lead.robust)
            | {
                "robust": lead.robust["method"] if several else "",
                "against": lead.other["method"],
                "least lead": format_difference(lead.worst.least),
                "greatest lead": format_difference(lead.worst.most)
                if lead.worst.most.value != lead.worst.least.value
                else "",
                "p": cells.p_value(p_value),
                "safer": ("robust" if lead.worst.sign > 0 else lead.other["method"]) if p_value < ALPHA else "",
                "clean accuracy": format_difference(lead.clean),
            }
            for lead, p_value in self._p_values.items()
        ]
        caption = (
            "The robust model less the other, in points, fold by fold, with Nadeau and Bengio's 95% interval. The "
            "least lead is its certified accuracy less the other's attacked accuracy, and the greatest is the other "
            "way round; it is shown where it differs. p tests the one that is nearer to 0, and is 1 if 0 lies between "
            "them, so a loose bound cannot make a winner. p is Holm-corrected over the table; the intervals are not."
        )
        return Table(name="paired", caption=caption, rows=rows, words=("dataset", "robust", "against", "safer"))


def _leads(summary: pd.DataFrame, folds: FoldResults) -> Iterator[RobustLead]:
    """Each configuration that trains with a radius against each that does not, under each attack."""
    has_radius = (summary["radius"] > 0) | summary["select"].map(lambda select: "radius" in selected_axes(text(select)))
    for own in groups(summary[summary[_RADIUS] > 0], DATA_LABELS):
        for robust in own[has_radius[own.index]].to_dict("records"):
            for other in own[~has_radius[own.index]].to_dict("records"):
                worst, clean = folds.worst_case_lead(robust, other), folds.difference(robust, other)
                if pd.notna(worst.least.value):
                    yield RobustLead(robust=robust, other=other, worst=worst, clean=clean)


def _row_labels(row: Row | pd.Series) -> dict[str, str]:
    return {"dataset": row["place"], "attack radius": text(row[_RADIUS])}


def _places(leads: Sequence[RobustLead]) -> str:
    """``on glass (radius 0.2, 0.3), wine (radius 0.3)``: the datasets with their attack radii."""
    radii: dict[str, list[float]] = {}
    for lead in leads:
        radii.setdefault(lead.robust["place"], []).append(lead.robust[_RADIUS])
    named = [f"{place} (radius {listing(sorted(own))})" for place, own in radii.items()]
    return f"on {listing(named, most=len(named))}" if named else "nowhere"


def _at_each_radius(leads: Sequence[RobustLead], figure: Callable[[Sequence[RobustLead]], str]) -> str:
    return ", ".join(
        f"{figure([lead for lead in leads if lead.robust[_RADIUS] == radius])} at radius {text(radius)}"
        for radius in sorted({lead.robust[_RADIUS] for lead in leads})
    )


def _points(share: float) -> str:
    return cells.number(100 * share, "+z.1f")


def _mean_worst_case_lead(leads: Sequence[RobustLead]) -> str:
    """``+1.4 to +1.5``, or one figure if the two ends round alike."""
    least = _points(mean(lead.worst.least.value for lead in leads))
    most = _points(mean(lead.worst.most.value for lead in leads))
    return least if least == most else f"{least} to {most}"
