"""Taking a folder's word for what lies outside it, as far as this user may: see ``_store/recorded.py``."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from marginbench._config.compose import Composed
from marginbench._config.defaults import defaults
from marginbench._config.hydra_calls import resolved
from marginbench._config.secrets import lacks_credentials, redact
from marginbench._config.tracking import Tracking, parse_tracking, resolve_uri
from marginbench._store import recorded
from marginbench._store.ledger import read_results
from marginbench.tasks._common.errors import InputError, MarginbenchError, unknown
from marginbench.tasks._common.nested import texts, value_at

Say = Callable[[str], None]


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
        if (unused := value_at(config, place)) and not recorded.is_chosen(config, folder):
            with suppress(InputError):
                if redact(resolve_uri(None)) in (unused, value_at(recorded.moved(config, folder), place)):
                    return None
            say(_not_chosen(folder, "tracking.uri", unused))
        return None
    if (named := config["tracking"]["uri"]) in config.get("interpolations", ()) and (
        uri == named or lacks_credentials(uri)
    ):
        uri = resolved({"uri": named})["uri"]
    if lacks_credentials(uri := _with_credentials(uri)):
        raise InputError("the store's credentials are not kept with a sweep; give them again in tracking.uri=URI")
    return uri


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
    if (folder := sweep.recorded_in) is None:
        return sweep
    data, written, config = deepcopy(sweep.data), dict(sweep.written), {}
    with suppress(MarginbenchError):  # the file may have come alone, and `run` repairs a damaged ledger
        config = dict(read_results(folder, configurations=()).config)
    is_chosen, along = recorded.is_chosen(config, folder), config and recorded.moved(config, folder)
    for place in sweep.inherited:
        given, was, now = (value_at(own, place) for own in (data, config, along))
        if place[0] == "relative_to":
            if given in (was, now) and was != now:
                # Either the whole project has moved, or the folder has left it.
                with_project = Path(now, os.path.relpath(config["output"], was)) == folder
                given = was if (is_chosen or given == was) and not with_project and os.path.isdir(was) else now
        elif given and not is_chosen:
            say(_not_chosen(folder, ".".join(place), written.pop(place, given)))
            given = None
        elif given in (was, now):
            given = (found := recorded.destination(config, folder, *place)) and _with_credentials(found)
        value_at(data, place[:-1])[place[-1]] = given
    for place, text in texts({**data, "tracking": None}):
        if lacks_credentials(text):
            raise InputError(
                f"a folder keeps no credentials, so its config has {text}. Run your own sweep file, or give the "
                f"whole value again, as in \"{'.'.join(map(str, place))}='...'\""
            )
    return replace(sweep, data=data, written=written)
