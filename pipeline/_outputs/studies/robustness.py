"""Worst-case accuracy against the attack's radius: where the robust model is the safer, and what that costs."""

from typing import Any

import pandas as pd

from marginbench._analysis.labels import DATA_LABELS, dataset_title, group_numbers, groups, settings, text, varying
from marginbench._analysis.ranks import rank_comparisons
from marginbench._outputs import cells
from marginbench._outputs.html.failures import collapse_section
from marginbench._outputs.html.figures import Palette
from marginbench._outputs.html.worst_case import band_plot
from marginbench._outputs.studies.configurations import competing, protocol
from marginbench._outputs.studies.paired import pair_up, points, with_leads
from marginbench._outputs.text_table import Row, side_by_side
from marginbench._store.results import Results
from marginbench.tasks._common.wording import listing
from marginbench.tasks._declarations.measures import CERTIFIED_ACCURACY

_ROLES = {
    "robust_ipm": "the robust M-SVM; nu stays at its default unless the grid lists it",
    "ordinary": "the ordinary M-SVM: robust_ipm with radius 0",
    "mkl_newton": "multiclass MKL",
    "svc": "one-against-one LIBSVM",
}
_RADIUS, _HEADING = "attack_radius", "attack radius"


def content(results: Results) -> dict[str, Any]:
    summary = competing(results, CERTIFIED_ACCURACY).dropna(subset=["certified_accuracy", "attacked_accuracy"])
    if not (summary[_RADIUS] > 0).any():
        return {}
    conditions = [name for name in varying(summary, DATA_LABELS) if name != _RADIUS]
    rows = summary.to_dict("records")
    summary = summary.assign(
        title=[dataset_title(row, conditions) for row in rows],
        condition=[settings(row, [*conditions, _RADIUS]) for row in rows],
        order=group_numbers(summary, ["dataset", *conditions]),
    ).sort_values(["order", _RADIUS])
    attacked = summary[summary[_RADIUS] > 0]
    tuned_radius = [configuration for configuration, grid in results.candidates.items() if "radius" in grid]
    is_robust = (attacked["radius"] > 0) | attacked["configuration"].isin(tuned_radius)
    pairs = pair_up(attacked[is_robust], attacked[~is_robust])
    worst = with_leads(results, pairs, worst_case=True).dropna(subset="least")
    clean = with_leads(results, worst)
    tests, name_robust = worst.assign(clean=clean["least_text"]), worst["method"].nunique() > 1
    shown, labels = summary.assign(dataset=summary["title"], **{_HEADING: summary[_RADIUS]}), ["dataset", _HEADING]
    counts = {name: results.datasets[name]["class_counts"] for name in summary["dataset"]}
    return {
        "summary": summary,
        "worst": [_against_one_rival(leads) for leads in groups(worst, ["method", "method_rival"])],
        "clean": [_against_one_rival(leads) for leads in groups(clean, ["method", "method_rival"])],
        "by_metric": {"metric": CERTIFIED_ACCURACY, "rankings": list(rank_comparisons(attacked, CERTIFIED_ACCURACY))},
        "bands": band_plot(summary.assign(line=summary["method"]), conditions, Palette(summary["formulation"])),
        "worst_case_rows": side_by_side(shown, cells.worst_case, labels),
        "test_rows": [_test_row(lead, name_robust=name_robust) for lead in tests.to_dict("records")],
        "accuracy_rows": side_by_side(shown, cells.mean_score, labels),
        "largest_shares": {name: max(sizes) / sum(sizes) for name, sizes in counts.items()},
        "protocol": protocol(results, summary, _ROLES),
        "collapse_tables": collapse_section(results).blocks,
    }


def _against_one_rival(leads: pd.DataFrame) -> dict[str, Any]:
    """What one robust method's leads over one rival come to, over all datasets and radii."""
    wins = leads[leads["winner"] > 0]
    means = leads.groupby(_RADIUS)[["least", "most"]].mean().map(points)
    return {
        "robust": leads["method"].iloc[0],
        "rival": leads["method_rival"].iloc[0],
        "wins": _places(wins),
        "losses": _places(leads[leads["winner"] < 0]),
        "n_wins": len(wins),
        "n_collapsed_wins": (wins["collapsed"] > 0).sum(),
        "means": {radius: " to ".join(ends.unique()) for radius, ends in means.iterrows()},
    }


def _places(leads: pd.DataFrame) -> str:
    """``on glass (radius 0.2, 0.3), wine (radius 0.3)``: the datasets with their attack radii."""
    radii = leads.groupby("title", sort=False)[_RADIUS]
    places = ", ".join(f"{title} (radius {listing(map(text, values))})" for title, values in radii)
    return f"on {places}" if places else "nowhere"


def _test_row(lead: Row, *, name_robust: bool) -> dict[str, str]:
    return {
        "dataset": lead["title"],
        _HEADING: text(lead[_RADIUS]),
        "robust": lead["method"] if name_robust else "",
        "against": lead["method_rival"],
        "least lead": lead["least_text"],
        "greatest lead": lead["most_text"] if lead["most"] != lead["least"] else "",
        "p": cells.p_value(lead["p"]),
        "safer": {1: "robust", 0: "", -1: lead["method_rival"]}[lead["winner"]],
        "clean accuracy": lead["clean"],
    }
