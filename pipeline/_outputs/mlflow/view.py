"""How MLflow's page of runs should show an experiment: its columns, its order and its charts.

Left alone, the page shows no metrics or parameters, hides the runs that match a filter under their sweep, and draws
charts too narrow for their titles. The view is kept in a tag of the experiment, which every MLflow server lists under
Views as ``marginbench``. The tag's format and the state's fields come from MLflow's front end, and are not documented.
"""

import base64
import json
import time
import zlib
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from marginbench._outputs.mlflow.records import NAME_WIDTH, ChildRecords, RunRecord

VIEW_TAG = "mlflow.sharedViewState.marginbench"
_VIEW_FIELD = "marginbench"  # the field of the state that holds the RunsView. MLflow ignores it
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


@dataclass(frozen=True, kw_only=True)
class RunsView:
    """What an experiment's sweeps need the page to show. The defaults suit a sweep of which nothing is known.

    ``metrics`` are those that the sweeps go by, and ``settings`` the parameters that vary in them. ``sections`` are the
    metrics' keys up to the last slash, by which MLflow groups their charts. ``name_width`` is that of the widest name.
    """

    metrics: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    sections: tuple[str, ...] = ()
    name_width: int = 0

    @classmethod
    def of_sweep(cls, children: ChildRecords, sweep: RunRecord) -> Self:
        keys = {*children.metric_keys, *sweep.metrics, *sweep.series}
        return cls(
            metrics=(children.results.metric.name,),
            settings=tuple(children.names.labels),
            sections=tuple(sorted({key.rpartition("/")[0] for key in keys} - {""})),
            name_width=children.name_width,
        )

    def joined(self, later: Self) -> "RunsView":
        """A view that also has what ``later`` needs, after what this one has."""
        return RunsView(
            metrics=tuple(dict.fromkeys((*self.metrics, *later.metrics))),
            settings=tuple(dict.fromkeys((*self.settings, *later.settings))),
            sections=tuple(dict.fromkeys((*self.sections, *later.sections))),
            name_width=max(self.name_width, later.name_width),
        )

    def state(self) -> dict[str, Any]:
        """The view as MLflow's front end keeps it, both in a saved view and in the browser."""
        return {**_ORDER, **self._columns(), **self._charts()}

    def _columns(self) -> dict[str, Any]:
        characters = min(max(self.name_width or NAME_WIDTH, _LEAST_NAME_CHARACTERS), NAME_WIDTH)
        widths = {
            _NAME_COLUMN: _pixels(characters),
            **{f"metrics.`{name}`": _pixels(len(name)) for name in self.metrics},
            **{f"params.`{name}`": _pixels(max(len(name), _LEAST_SETTING_CHARACTERS)) for name in self.settings},
        }
        widths |= _LAST_COLUMNS
        return {"selectedColumns": list(widths)[1:], "columnOrder": list(widths), "columnWidths": widths}

    def _charts(self) -> dict[str, Any]:
        """The main charts, and sections of one column. MLflow adds a chart for every other metric to its section."""
        charts = [
            {"uuid": key, "type": "BAR", "metricKey": key, "metricSectionId": _MAIN_SECTION, "isGenerated": True}
            for key in (*(self.metrics or ("accuracy",)), "solve_seconds")
        ]
        sections = [
            {"uuid": name, "name": name, "display": True, "isReordered": False, "isGenerated": True, "columns": 1}
            for name in (_MAIN_SECTION, *sorted(self.sections), _PLAIN_SECTION)
        ]
        return {"compareRunCharts": charts, "compareRunSections": sections, "isAccordionReordered": True}


def _pixels(characters: int) -> int:
    return round(_MARGINS + _CHARACTER * characters)


def view_tag(view: RunsView) -> str:
    """The tag's value. A view with too many sections of charts loses the earliest, which MLflow then lays out."""
    while True:
        state = json.dumps({**view.state(), _VIEW_FIELD: asdict(view)})
        packed = _COMPRESSED + base64.b64encode(zlib.compress(state.encode())).decode()
        tag = json.dumps({"name": "marginbench", "createdAt": round(1000 * time.time()), "state": packed})
        if len(tag) <= _MOST_CHARACTERS or not view.sections:
            return tag
        view = replace(view, sections=view.sections[1 + len(view.sections) // 10 :])


def read_view(tag: str | None) -> RunsView:
    """The view in a tag, or the default one if the tag holds none."""
    try:
        packed = _envelope(tag)["state"].removeprefix(_COMPRESSED)
        fields = json.loads(zlib.decompress(base64.b64decode(packed)))[_VIEW_FIELD]
        lists = {name: tuple(fields[name]) for name in ("metrics", "settings", "sections")}
        return RunsView(**lists, name_width=int(fields["name_width"]))
    except (AttributeError, KeyError, TypeError, ValueError, zlib.error):
        return RunsView()


def widened_tag(tag: str | None, needed: RunsView) -> str | None:
    """The tag with what one more sweep needs. None if it has that already, or if a user has saved over it."""
    stored = read_view(tag)
    if "updatedAt" in _envelope(tag) or stored.joined(needed) == stored:  # only MLflow's page writes that field
        return None
    return view_tag(stored.joined(needed))


def _envelope(tag: str | None) -> dict[str, Any]:
    try:
        return dict(json.loads(tag or "{}"))
    except (TypeError, ValueError):
        return {}
