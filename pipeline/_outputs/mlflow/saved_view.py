"""A ``RunsView`` as a tag of the experiment, which every MLflow server lists under Views as ``marginbench``."""

import base64
import json
import time
import zlib
from dataclasses import asdict, replace
from typing import Any

from marginbench._outputs.mlflow.view import RunsView

VIEW_TAG = "mlflow.sharedViewState.marginbench"
_OWN_FIELD = "marginbench"  # the field of the state that holds the RunsView. MLflow ignores it
_COMPRESSED = "deflate;"  # how MLflow marks a compressed state
_MOST_CHARACTERS = 5000  # in an experiment's tag, on an older server


def view_tag(view: RunsView) -> str:
    """The tag's value. A view with too many sections of charts loses the earliest, which MLflow then lays out."""
    while True:
        state = json.dumps({**view.state(), _OWN_FIELD: asdict(view)})
        packed = _COMPRESSED + base64.b64encode(zlib.compress(state.encode())).decode()
        tag = json.dumps({"name": "marginbench", "createdAt": round(1000 * time.time()), "state": packed})
        if len(tag) <= _MOST_CHARACTERS or not view.sections:
            return tag
        view = replace(view, sections=view.sections[1 + len(view.sections) // 10 :])


def read_view(tag: str | None) -> RunsView:
    """The view in a tag, or the default one if an earlier release or a user wrote the tag."""
    try:
        packed = _envelope(tag)["state"].removeprefix(_COMPRESSED)
        fields = json.loads(zlib.decompress(base64.b64decode(packed)))[_OWN_FIELD]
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
