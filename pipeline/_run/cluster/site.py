"""What Dask's own configuration, such as a site's jobqueue.yaml, sets for a job queue."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask

from marginbench._config import spelling
from marginbench.tasks._common.nested import value_at


def site_options(section: str) -> dict[str, Any]:
    """The settings under ``jobqueue.<section>``, named as the arguments are. dask-jobqueue's defaults are left out."""
    keys = ["jobqueue", section]
    current, defaults, given = (
        with_underscores(value_at(config, keys) or {})
        for config in (dask.config.config, dask.config.merge(*dask.config.defaults), dask.config.collect())
    )
    # A site may have chosen the very value that is the default.
    options = {name: value for name, value in current.items() if name in given or value != defaults.get(name)}
    for name in spelling.TEXT_OPTIONS:
        if spelling.is_number(value := options.get(name)):
            options[name] = spelling.written_in(_files(), [[*keys, name]], value) or str(value)
    return options


def with_underscores(options: dict[str, Any]) -> dict[str, Any]:
    """The options that are set, under the names of Python's arguments. Dask's files use hyphens."""
    return {str(name).replace("-", "_"): value for name, value in options.items() if value not in (None, "")}


def _files() -> Iterator[Path]:
    for path in map(Path, dask.config.paths):
        yield from sorted(path.glob("*.[yY]*[mM][lL]")) if path.is_dir() else [path]
