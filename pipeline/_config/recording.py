"""The config as a sweep's folder records it: with no secret, and with nothing that a copy of the project lacks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from marginbench._config.defaults import BLOCKS
from marginbench.tasks._common.nested import Place, set_at, value_at, with_texts
from marginbench.tasks._common.secrets import is_argument, redact

# An interpolation may hold a secret anywhere under these keys. The others are recorded by their values, which the
# tables show anyway.
_AS_WRITTEN = (("datasets",), ("formulations",), ("cluster",), ("tracking", "uri"))


def recorded_config(data: Mapping[str, Any], written: Mapping[Place, str], store: str | None) -> dict[str, Any]:
    """A resolved config with its interpolations as they were ``written``, and the credentials in its URLs masked.

    It gains ``store``, the MLflow store that it led to, and ``interpolations``, which lists those of its texts that
    are interpolations.
    """
    config: dict[str, Any] = with_texts(data, redact)
    for key in ("datasets", "kernels"):
        for settings in (config, *(special for block in BLOCKS for special in config[block].values())):
            if key in settings:
                settings[key] = _from_folder(settings[key], Path(data["relative_to"][key]))
    interpolations = set()
    for place, spelling in written.items():
        wanted = any(place[: len(start)] == start for start in _AS_WRITTEN) or is_argument(data, place)
        if wanted and value_at(config, place) is not None:
            set_at(config, place, redact(spelling))
            interpolations.add(redact(spelling))
    return config | {"store": store and redact(store), "interpolations": sorted(interpolations)}


def _from_folder(entry: Any, folder: Path) -> Any:
    """Datasets or kernels with each absolute path inside ``folder`` made relative. A function's arguments stay."""
    if isinstance(entry, list):
        return [_from_folder(item, folder) for item in entry]
    if isinstance(entry, Mapping):
        return entry if "_target_" in entry else {key: _from_folder(item, folder) for key, item in entry.items()}
    is_inside = isinstance(entry, str) and Path(entry).is_relative_to(folder)
    return f"./{Path(entry).relative_to(folder).as_posix()}" if is_inside else entry
