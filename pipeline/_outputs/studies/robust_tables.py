"""The page for Table 2 or Table 3 of Zhong and Fukushima. The two differ only in the setting that is varied."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.labels import listing, method, settings, text, varying
from marginbench._analysis.statistics import ALPHA, TIE_DECIMALS, holm
from marginbench._analysis.summary import summarize
from marginbench._outputs.html.blocks import Plot, Section, Table
from marginbench._outputs.html.panels import MOST_PANELS, panels
from marginbench._outputs.studies.paired import FoldResults, Row, WorstCaseLead, format_difference, marked, repeats_of
from marginbench._outputs.studies.robust_paper import (
    CITATION,
    MODELS,
    RobustOrdinaryPair,
    components_agree,
    published_accuracies,
    robust_ordinary_pairs,
)
from marginbench._store.results import Results

_HEADINGS = {"r_a": "R_a", "noise": "noise"}
_PROTOCOL = ("kernel", "kappa", "nu", "noise", "split", "feature_scaling", "noise_on", "components_from", "ties", "tol")
_LOOKS: dict[str, dict[str, Any]] = {
    "robust": {"color": "#3f90da", "marker": "o"},
    "ordinary": {"color": "#e76300", "marker": "s"},
}
_PAPER_LOOK: dict[str, Any] = {"linestyle": ":", "markerfacecolor": "white"}


class RobustTable:
    """Robust against ordinary M-SVM along ``axis``, beside the paper."""

    def __init__(self, results: Results, axis: str) -> None:
        summary = summarize(results)
        self._summary, self._rows, self._axis = summary[summary["family"] == "robust"], results.rows, axis
        self._pairs, self._folds = robust_ordinary_pairs(summary, results), FoldResults(results.rows)
        self._differences = [self._folds.difference(pair.robust, pair.ordinary) for pair in self._pairs]
        self._p_values = holm([difference.p_value() for difference in self._differences])
        leads = [self._folds.worst_case_lead(pair.robust, pair.ordinary) for pair in self._pairs]
        self._safer = list(map(_safer, leads, holm([lead.p_value for lead in leads])))
        self._pair_labels = pd.DataFrame([pair.labels for pair in self._pairs], columns=summary.columns)
        self._names = [name for name in varying(self._pair_labels) if name != axis]

    def sections(self) -> Iterator[Section]:
        if not self._pairs:
            yield Section(title="Findings", findings=["The sweep has no accuracy of a robust formulation."])
            return
        findings = [
            *self._lead_findings(),
            *self._distance_findings(),
            *self._out_of_memory_findings(),
            *self._worst_case_findings(),
            *self._fused_class_findings(),
        ]
        yield Section(title="Findings", findings=findings)
        yield Section(title="Beside the paper", blocks=[self._accuracy_table(), *self._plot()])
        yield Section(title="Paired test and worst case", blocks=[self._test_table()])
        yield Section(title="Protocol", findings=list(self._protocol()))

    def _variant(self, labels: Row) -> str:
        several = self._pair_labels["formulation"].nunique() > 1
        return method(labels, self._names) if several else settings(labels, self._names)

    def _label_cells(self, pair: RobustOrdinaryPair) -> dict[str, str]:
        labels = pair.labels
        along = {_HEADINGS[self._axis]: text(labels[self._axis])}
        return {"dataset": text(labels["dataset"]), "settings": self._variant(labels), **along}

    def _name(self, pair: RobustOrdinaryPair) -> str:
        parts = text(pair.labels["dataset"]), self._variant(pair.labels), settings(pair.labels, [self._axis])
        return " ".join(filter(None, parts))

    def _lead_findings(self) -> Iterator[str]:
        values = np.array([difference.value for difference in self._differences]).round(TIE_DECIMALS)
        if tested := int(np.sum(~np.isnan(self._p_values))):
            better, worse = (np.sum((self._p_values < ALPHA) & (sign * values > 0)) for sign in (1, -1))
            yield (
                f"Of {cells.counted(tested, 'cell')}, the robust model is significantly more accurate than the "
                f"ordinary one in {better}, and significantly less accurate in {worse}."
            )
        shared = [
            (pair.published, value) for pair, value in zip(self._pairs, values, strict=True) if not np.isnan(value)
        ]
        leads = np.array([(cell.robust - cell.ordinary, 100 * value) for cell, value in shared if cell])
        if len(leads):
            (theirs, ours), (their_mean, our_mean) = (leads > 0).sum(axis=0), leads.mean(axis=0)
            yield (
                f"The paper has the robust model ahead in {theirs} of {cells.counted(len(leads), 'cell')}, and its "
                f"mean lead is {their_mean:+.1f} points. In the same cells, ours is ahead in {ours}, with a mean lead "
                f"of {our_mean:+.1f}."
            )

    def _distance_findings(self) -> Iterator[str]:
        if len(table := published_accuracies(self._pairs)):
            distances = table["excess"].abs().groupby(table["dataset"], sort=False).mean()
            by_dataset = ", ".join(f"{name} {value:.1f}" for name, value in distances.items())
            yield (
                f"Our accuracies are {table['excess'].abs().mean():.1f} points from the paper's on average "
                f"({by_dataset}). Our 95% intervals hold {table['covered'].sum()} of its {len(table)} figures."
            )
        if agreeing := components_agree(self._pairs):
            known = [(pair.labels["r_t"], pair.published.r_t) for pair in self._pairs if pair.published]
            furthest = np.nanmax(np.abs(np.diff(np.array(known, dtype=float))))
            yield (
                f"Our mean S rounds to the paper's in {sum(agreeing)} of {cells.counted(len(agreeing), 'cell')}, and "
                f"R_t differs by at most {furthest:.3f}."
            )

    def _out_of_memory_findings(self) -> Iterator[str]:
        if empty := [pair for pair in self._pairs if pair.paper_out_of_memory]:
            sides = [side for pair in empty for side in (pair.robust, pair.ordinary) if side]
            solved, planned = (sum(side[count] for side in sides) for count in ("solved", "planned"))
            yield (
                f"Where the paper ran out of memory ({listing(map(self._name, empty))}), {solved:,} of our {planned:,} "
                "fold-solves are certified optimal."
            )

    def _worst_case_findings(self) -> Iterator[str]:
        if judged := sum(map(bool, self._safer)):
            yield (
                f"In the worst case, the robust model is significantly safer in {self._safer.count('robust')} of "
                f"{cells.counted(judged, 'cell')} and the ordinary one in {self._safer.count('ordinary')}."
            )

    def _fused_class_findings(self) -> Iterator[str]:
        for model in MODELS:
            sides = [self._folds.of(side) for pair in self._pairs if (side := getattr(pair, model)) and side["models"]]
            if sides:
                own = pd.concat(sides)
                yield (
                    f"The {model} model gives two classes the same weights in {(own['fused_pairs'] > 0).mean():.0%} of "
                    f"its folds, and its best scores tie on {own['tied'].sum() / own['n_test'].sum():.0%} of test rows."
                )

    def _accuracy_table(self) -> Table:
        rows = []
        for pair in self._pairs:
            labels, paper = pair.labels, vars(pair.published) if pair.published else {}
            row = self._label_cells(pair) | {
                "S": marked(labels, cells.number(round(labels["components"], 1), "g")),
                "paper S": cells.number(paper.get("components", np.nan), "d"),
                "R_t": marked(labels, cells.number(labels["r_t"], ".4f")),
                "paper R_t": cells.number(paper.get("r_t", np.nan), ".4f"),
            }
            for model, numeral in zip(MODELS, ("I", "II"), strict=True):
                row[model] = self._folds.over_repeats(getattr(pair, model))
                row[f"paper {numeral}"] = "-" if pair.paper_out_of_memory else cells.number(paper.get(model, np.nan))
            rows.append(row)
        caption = (
            "Accuracy, %: the mean, and in brackets the standard deviation over repeats, each of which draws new noise "
            "and folds. The paper's I is the robust model and II the ordinary one. S and R_t are means over folds."
        )
        caption += " A dash is where the paper ran out of memory." * any(p.paper_out_of_memory for p in self._pairs)
        caption = f"{caption} {cells.legend(self._summary)}".strip()
        return Table(name="accuracy", caption=caption, rows=rows, words=("dataset", "settings"))

    def _test_table(self) -> Table:
        rows = [
            self._label_cells(pair)
            | {"robust less ordinary": format_difference(difference), "p": cells.p_value(p_value)}
            | {f"{model}, worst case": _worst_case_range(getattr(pair, model)) for model in MODELS}
            | {
                "safer": safer,
                "fused pairs": _both_means(pair, "fused_pairs"),
                "ties, %": _both_means(pair, "tied"),
            }
            for pair, difference, p_value, safer in zip(
                self._pairs, self._differences, self._p_values, self._safer, strict=True
            )
        ]
        caption = (
            "The difference is in points, over the folds where both have a model, with Nadeau and Bengio's 95% "
            "interval; p is Holm-corrected over the table. The worst case runs from mean certified to mean attacked "
            "accuracy, for moves as large as the noise. A model is safer if its certified accuracy is above the "
            "other's attacked accuracy by that same test. Fused pairs and ties are means, robust / ordinary."
        )
        return Table(name="paired", caption=caption, rows=rows, words=("dataset", "settings", "safer"))

    def _plot(self) -> Iterator[Plot]:
        curves: dict[str, list[RobustOrdinaryPair]] = {}
        for pair in self._pairs:
            if pair.labels["models"] and pd.notna(pair.labels[self._axis]):
                curves.setdefault(f"{pair.labels['dataset']} {self._variant(pair.labels)}".strip(), []).append(pair)
        if not (titles := list(curves)[:MOST_PANELS]):
            return
        legend = {**_LOOKS, **{f"{model}, paper": look | _PAPER_LOOK for model, look in _LOOKS.items()}}
        figure, axes = panels(titles, legend, height=2.0)
        for panel, title in zip(axes, titles, strict=True):
            own = sorted(curves[title], key=lambda pair: pair.labels[self._axis])
            along = [pair.labels[self._axis] for pair in own]
            for model, look in _LOOKS.items():
                mean, low, high = (_percents(own, model, f"accuracy{end}") for end in ("", "_low", "_high"))
                panel.plot(along, mean, **look)
                panel.fill_between(along, low, high, color=look["color"], alpha=0.15, linewidth=0)
                panel.plot(along, [getattr(pair.published, model, np.nan) for pair in own], **look, **_PAPER_LOOK)
            panel.set(xlabel=_HEADINGS[self._axis], ylabel="accuracy, %")
        yield Plot(name="accuracy", caption="Mean accuracy with its 95% band, and the paper's.", figure=figure)

    def _protocol(self) -> Iterator[str]:
        fixed = [name for name in _PROTOCOL if self._pair_labels[name].nunique(dropna=False) == 1]
        yield f"The published figures are from {CITATION}. They are shown only at its kernel, kappa and nu."
        yield f"Ours: {settings(self._pairs[0].labels, fixed)}, and {repeats_of(self._rows, 'repeat')}."
        if (self._pair_labels["feature_scaling"] == "global").any():
            yield "As in the paper, the scaling is fitted on all rows, test rows included."
        if self._pair_labels["n_components"].notna().any():
            yield "Table 3's S is inferred: at noise 0.3 it repeats the rows of Table 2 that have S = 2, 5 and 4."
        yield "The paper leaves noise_on, components_from and ties open. The experiment robust_readings tries each."


def _percents(own: Sequence[RobustOrdinaryPair], model: str, column: str) -> list[float]:
    return [100 * side[column] if (side := getattr(pair, model)) else np.nan for pair in own]


def _worst_case_range(side: Row | None) -> str:
    """The range from certified to attacked accuracy, which holds the true worst-case accuracy."""
    if side is None or pd.isna(side["attacked_accuracy"]):
        return ""
    return marked(side, cells.interval(100 * side["certified_accuracy"], 100 * side["attacked_accuracy"], ".1f"))


def _safer(robust_lead: WorstCaseLead, p_value: float) -> str:
    """The model that is significantly safer. Empty if there is no test."""
    if np.isnan(p_value):
        return ""
    if p_value >= ALPHA:
        return "unclear"
    return "robust" if robust_lead.sign > 0 else "ordinary"


def _both_means(pair: RobustOrdinaryPair, column: str) -> str:
    def mean(side: Row | None) -> str:
        if side is None or not side["models"]:
            return "-"
        return cells.percent(side[column] / side["n_test"]) if column == "tied" else cells.number(side[column], ".1f")

    return f"{mean(pair.robust)} / {mean(pair.ordinary)}"
