"""Which MLflow store a sweep's folder belongs to, for the commands that come after its run."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from marginbench._config.defaults import defaults
from marginbench._config.tracking import Tracking, parse_tracking, sqlite_path, with_path
from marginbench.tasks._common.errors import InputError, unknown


def tracking_of(config: Mapping[str, Any] | None, folder: Path | None, overrides: Sequence[str]) -> Tracking | None:
    """The first of: an override, the sweep's own ``tracking.uri``, MLFLOW_TRACKING_URI, the store that it used."""
    tracking = dict((config or defaults())["tracking"])
    if config is not None and folder is not None:
        uri = tracking["uri"] or os.environ.get("MLFLOW_TRACKING_URI") or config["store"]
        tracking["uri"] = uri and _after_move(uri, Path(config["output"]), folder)
    for override in overrides:
        key, _, value = override.partition("=")
        if key not in (allowed := [f"tracking.{name}" for name in tracking]):
            raise unknown("key", key, allowed)
        tracking["enabled"] = True
        words = {"true": True, "false": False, "null": None}
        tracking[key.removeprefix("tracking.")] = words.get(value.lower(), value.strip("'\""))
    if tracking["enabled"] and "***" in (tracking["uri"] or ""):
        raise InputError("the store's password is not kept with a sweep; give it again as tracking.uri=URI")
    return parse_tracking(tracking)


def _after_move(uri: str, was: Path, folder: Path) -> str | None:
    """The store's URI after the sweep's folder has moved from ``was``, with or without a SQLite file."""
    store = sqlite_path(uri)
    if store is None or store.is_file() or was == folder.absolute():
        return uri
    if (moved := Path(os.path.abspath(folder / os.path.relpath(store, was)))).is_file():
        return with_path(uri, moved)
    return uri if store.parent.is_dir() else None
