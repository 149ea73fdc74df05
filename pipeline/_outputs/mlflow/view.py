"""How MLflow's page of runs should show an experiment: its columns, its order and its charts.

Left alone, the page shows no metrics or parameters, hides the runs that match a filter under their sweep, and draws
charts too narrow for their titles. The view suits the sweep that was published last. It is kept in a tag of the
experiment, which every MLflow server lists under Views as ``marginbench``. The tag's format and the state's fields come
from MLflow's front end, and are not documented.
"""

import base64
import json
import time
import zlib
from collections.abc import Sequence
from typing import Any

from mlflow import MlflowClient

from marginbench._outputs.mlflow.records import NAME_WIDTH, ChildRecords, RunRecord

VIEW_TAG = "mlflow.sharedViewState.marginbench"
_COMPRESSED = "deflate;"  # how MLflow marks a compressed state
_MOST_CHARACTERS = 5000  # in an experiment's tag, on an older server
# MLflow nests runs only while they are sorted by their start. A sweep's run ends last, so here it heads its own runs.
_ORDER = {"orderByKey": "attributes.`end_time`", "orderByAsc": False}
_NAME_COLUMN = "attributes.`Run Name`"
# Widths are in pixels. A column needs this much for each character, and this much for its margins and its icon.
_CHARACTER, _MARGINS = 7.5, 40
_LEAST_NAME_CHARACTERS, _LEAST_SETTING_CHARACTERS = 32, 8
_LAST_COLUMNS = {
    "params.`formulation`": 160,
    "params.`dataset`": 160,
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
_MAIN_SECTION = "Main results"
_PLAIN_SECTION = "Model metrics"  # where MLflow charts a metric with no slash in its key


def save_view(client: MlflowClient, experiment_id: str, children: ChildRecords, sweep: RunRecord) -> None:
    """Give the experiment the view for this sweep, unless a user has saved over it."""
    if '"updatedAt"' in client.get_experiment(experiment_id).tags.get(VIEW_TAG, ""):  # only MLflow's page writes that
        return
    # MLflow groups the charts of metrics by their keys up to the last slash.
    sections = {key.rpartition("/")[0] for key in (*children.metric_keys, *sweep.metrics, *sweep.series)} - {""}
    metric = children.results.metric.name
    for kept in (sorted(sections), []):  # if the sections do not fit, MLflow lays them out
        state = json.dumps(view_state(metric, children.labels, kept, children.name_width))
        packed = _COMPRESSED + base64.b64encode(zlib.compress(state.encode())).decode()
        tag = json.dumps({"name": "marginbench", "createdAt": round(1000 * time.time()), "state": packed})
        if len(tag) <= _MOST_CHARACTERS:
            break
    client.set_experiment_tag(experiment_id, VIEW_TAG, tag)


def read_view(tag: str) -> dict[str, Any]:
    """The state in a tag, or a plain one if the tag holds none."""
    try:
        return dict(json.loads(zlib.decompress(base64.b64decode(json.loads(tag)["state"].removeprefix(_COMPRESSED)))))
    except (AttributeError, KeyError, TypeError, ValueError, zlib.error):
        return view_state("accuracy", [], [], NAME_WIDTH)


def view_state(metric: str, settings: Sequence[str], sections: Sequence[str], name_width: int) -> dict[str, Any]:
    """The view as MLflow's front end keeps it. MLflow adds a chart for every other metric to its section."""
    widths = {
        _NAME_COLUMN: _pixels(min(max(name_width, _LEAST_NAME_CHARACTERS), NAME_WIDTH)),
        f"metrics.`{metric}`": _pixels(len(metric)),
        **{f"params.`{name}`": _pixels(max(len(name), _LEAST_SETTING_CHARACTERS)) for name in settings},
        **_LAST_COLUMNS,
    }
    return {
        **_ORDER,
        "selectedColumns": list(widths)[1:],
        "columnOrder": list(widths),
        "columnWidths": widths,
        "compareRunCharts": [
            {"uuid": key, "type": "BAR", "metricKey": key, "metricSectionId": _MAIN_SECTION, "isGenerated": True}
            for key in (metric, "solve_seconds")
        ],
        "compareRunSections": [
            {"uuid": name, "name": name, "display": True, "isReordered": False, "isGenerated": True, "columns": 1}
            for name in (_MAIN_SECTION, *sections, _PLAIN_SECTION)
        ],
        "isAccordionReordered": True,
    }


def _pixels(characters: int) -> int:
    return round(_MARGINS + _CHARACTER * characters)
