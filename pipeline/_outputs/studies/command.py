"""The command that gives a sweep's config, worked out from how the config differs from its study's experiment."""

import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from marginbench._analysis.labels import text
from marginbench._config.defaults import BLOCKS, defaults

# These say where files are kept and where the solves run. They change no result, so the command leaves them out.
_IGNORED_KEYS = ("output", "study_output", "relative_to", "cluster", "tracking")


def command(config: Mapping[str, Any]) -> str:
    """The command line that reproduces this config. Absolute paths are cut to their last part."""
    name = config["study"]
    return shlex.join(["marginbench", "run", f"experiment={name}", *_overrides(config, defaults(name))])


def _overrides(config: Mapping[str, Any], shipped: Mapping[str, Any]) -> list[str]:
    # A recorded config also holds fields that are no config keys, which the shipped one lacks.
    keys = [key for key in config if key in shipped and key not in _IGNORED_KEYS]
    ours, theirs = (dict(_leaves({key: side[key] for key in keys})) for side in (config, shipped))
    changed = {path for path, value in ours.items() if path not in theirs or theirs[path] != value}
    changed -= {("search", "fixed")} if ours.get(("search", "budget")) is None else set()  # only a search reads it
    # Overriding a key for all datasets or formulations removes what the experiment set for one of them.
    changed |= {path[2:] for path in theirs if path[0] in BLOCKS and path not in ours}
    # So what the config still sets for one of them must be given again.
    changed |= {path for path in ours if path[0] in BLOCKS and path[2:] in changed}
    return [f"{'.'.join(path)}={_override_value(value)}" for path, value in ours.items() if path in changed]


def _leaves(node: Mapping[str, Any], above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in node.items():
        path = (*above, text(key))
        yield from _leaves(value, path) if isinstance(value, Mapping) else [(path, value)]


def _override_value(value: Any) -> str:
    """A value in the grammar of Hydra's overrides."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{text(key)}:{_override_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_override_value, value)) + "]"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    if PurePosixPath(value).is_absolute() or PureWindowsPath(value).is_absolute():
        value = f".../{PureWindowsPath(value).name}"
    return (
        value if re.fullmatch(r"[A-Za-z_./][\w./*-]*", value, re.ASCII) else '"' + text(value).replace('"', '\\"') + '"'
    )
