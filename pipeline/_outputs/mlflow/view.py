"""How MLflow's UI should show an experiment. Left alone, it opens on pages for language models, with no metrics."""

import json

VIEW_TAG = "mlflow.sharedViewState.marginbench"
_NAME_COLUMN = "attributes.`Run Name`"
_WIDTHS = {
    _NAME_COLUMN: 480,
    "metrics.`accuracy`": 110,
    "metrics.`accuracy_std`": 130,
    "metrics.`balanced_accuracy`": 160,
    "metrics.`certified_accuracy`": 160,
    "metrics.`attacked_accuracy`": 160,
    "tags.`collapse`": 320,
    # Wide enough for every digit: cut short, 3.1e-7 would read as 3.1.
    "metrics.`solve_seconds`": 210,
    "metrics.`gap`": 210,
    "tags.`outcomes`": 200,
}


def experiment_tags(milliseconds: int) -> dict[str, str]:
    """The experiment's kind, and a saved view of its runs with room for their names."""
    state = {
        "selectedColumns": [column for column in _WIDTHS if column != _NAME_COLUMN],
        "columnOrder": list(_WIDTHS),
        "columnWidths": _WIDTHS,
    }
    return {
        "mlflow.experimentKind": "custom_model_development",
        VIEW_TAG: json.dumps({"name": "marginbench", "createdAt": milliseconds, "state": json.dumps(state)}),
    }


def page(experiment_id: str | None = None, *, has_view: bool = False) -> str:
    """The part of the UI's address that leads to an experiment's runs, or else to the list of experiments."""
    runs = "" if experiment_id is None else f"/{experiment_id}/runs"
    view = "&viewStateShareKey=marginbench" if has_view else ""
    return f"#/experiments{runs}?workflowType=machine_learning{view}"
