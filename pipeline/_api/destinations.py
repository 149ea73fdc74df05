"""Using a folder's recorded config again: its settings, paths and MLflow store. ``recorded`` says which are trusted."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from marginbench._config.compose import Composed
from marginbench._config.defaults import defaults, implied
from marginbench._config.hydra_calls import resolve, resolved
from marginbench._config.settings import Settings, parse_settings
from marginbench._config.tracking import Tracking, parse_tracking, resolve_uri
from marginbench._store import recorded
from marginbench._store.ledger import read_results
from marginbench.tasks._common.errors import InputError, MarginbenchError, unknown
from marginbench.tasks._common.nested import Place, merged, set_at, texts, value_at
from marginbench.tasks._common.secrets import lacks_credentials, redact

Say = Callable[[str], None]


def recorded_settings(config: Mapping[str, Any]) -> Settings:
    """The settings of a config from a ledger, for solving in this process: with no cluster and no MLflow."""
    keys = {key: value for key, value in recorded.escaped(config).items() if key not in ("cluster", "tracking")}
    data, written = resolve(merged(implied(), {**keys, "tracking": {"enabled": False}}), {})
    interpolations = {place: text for place, text in written.items() if text in config.get("interpolations", ())}
    return parse_settings(Composed(data=data, written=interpolations))


def tracking_of(config: Mapping[str, Any], folder: Path, overrides: Sequence[str], say: Say) -> Tracking | None:
    """The first of: an override, the sweep's own ``tracking.uri``, MLFLOW_TRACKING_URI, the store that it used."""
    tracking = dict((config or defaults())["tracking"])
    named, tracking["uri"] = tracking["uri"], None
    given: dict[str, Any] = {}
    for override in overrides:
        key, _, value = override.partition("=")
        if key not in (allowed := [f"tracking.{name}" for name in tracking]):
            raise unknown("key", key, allowed)
        words = {"true": True, "false": False, "null": None}
        given |= {"enabled": True, key.removeprefix("tracking."): words.get(value.lower(), value.strip("'\""))}
    tracking |= given
    if tracking["enabled"] and "uri" not in given and (named or not os.environ.get("MLFLOW_TRACKING_URI")):
        tracking["uri"] = _store_of(config, folder, say)
    return parse_tracking(tracking)


def _store_of(config: Mapping[str, Any], folder: Path, say: Say) -> str | None:
    """The URI of the store that the folder was published to, with its credentials. None if it cannot be used."""
    place = ("store",) if config.get("store") else ("tracking", "uri")
    if (uri := recorded.destination(config, folder, *place)) is None:
        if (unused := value_at(config, place)) and not recorded.is_trusted(config, folder):
            with suppress(InputError):
                if redact(resolve_uri(None)) in (unused, value_at(recorded.located(config, folder), place)):
                    return None
            say(_not_chosen(folder, "tracking.uri", unused))
        return None
    named = config["tracking"]["uri"]
    if named in config.get("interpolations", ()) and (uri == named or lacks_credentials(uri)):
        uri = resolved({"uri": named})["uri"]
    _require_credentials("tracking.uri", uri := _with_credentials(uri))
    return uri


def _require_credentials(key: str, value: str) -> None:
    if lacks_credentials(value):
        raise InputError(
            f"credentials are not kept with a sweep, so its config has {value}. Give the whole value again, as in "
            f"\"{key}='...'\", or run your own sweep file"
        )


def _with_credentials(uri: str) -> str:
    """MLFLOW_TRACKING_URI if that is this URI with its credentials, and else the URI."""
    whole = os.environ.get("MLFLOW_TRACKING_URI", "")
    return whole if lacks_credentials(uri) and redact(whole) == redact(uri) else uri


def _not_chosen(folder: Path, key: str, value: str) -> str:
    return (
        f"{folder} is a copy or someone else's, so its {key} is not used. To use it, add "
        f"{shlex.quote(f'{key}={redact(value)}')}"
    )


def from_its_folder(sweep: Composed, say: Say) -> Composed:
    """A sweep whose file is a folder's config.yaml, fitted to where that folder is now. Any other stays as it is."""
    if not sweep.is_recorded:
        return sweep
    folder, data, written, config = sweep.folder, deepcopy(sweep.data), dict(sweep.written), {}
    with suppress(MarginbenchError):  # the file may have come alone, and `run` repairs a damaged ledger
        config = dict(read_results(folder, configurations=()).config)
    is_trusted, now = recorded.is_trusted(config, folder), recorded.located(config, folder)
    starts = [("relative_to", key) for key in data["relative_to"] if (key,) not in sweep.replaced]
    paths = [place for place in (*starts, ("study_output",), ("tracking", "uri")) if place not in sweep.replaced]
    in_file = {place: value for place in paths if (value := value_at(data, place))}
    for place, value in in_file.items():
        if place[0] == "relative_to":
            value = value_at(now, place) if _is_as_recorded(value, config, folder, place) else value
        elif not is_trusted:
            say(_not_chosen(folder, ".".join(place), written.pop(place, value)))
            value = None
        elif _is_as_recorded(value, config, folder, place):
            value = (found := recorded.destination(config, folder, *place)) and _with_credentials(found)
        set_at(data, place, value)
    if not is_trusted and ("relative_to", "datasets") in in_file:
        start = data["relative_to"]["datasets"]
        say(f"The config's files are looked for in {start}. relative_to.datasets=DIR names another folder.")
    for place, text in texts(data):
        if place[0] != "tracking" or data["tracking"]["enabled"]:
            _require_credentials(".".join(map(str, place)), text)
    return replace(sweep, data=data, written=written)


def _is_as_recorded(value: str, config: Mapping[str, Any], folder: Path, place: Place) -> bool:
    """Whether config.yaml has the ledger's value, as it stood or from the folder, and not one that was typed in."""
    return value in (value_at(config, place), value_at(recorded.along_with(config, os.path.abspath(folder)), place))
