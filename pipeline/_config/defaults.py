"""Every config key with its default, the shipped experiments, and refusing keys that are not among them."""

from collections.abc import Mapping
from copy import deepcopy
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from marginbench._config.yaml_files import read_config
from marginbench.tasks._common.errors import InputError, unknown
from marginbench.tasks._common.nested import merged
from marginbench.tasks._families.registry import AXES

CONF = Path(str(files("marginbench.conf")))
GROUPS = ("experiment", "cluster")
# Each block of settings for single entries, with the list whose entries it names.
BLOCKS = {"per_dataset": "datasets", "per_formulation": "formulations"}
_OPEN = (*BLOCKS, "cluster.options")  # their keys are the user's to choose
# As `Axis.implied`, for the other keys. When a default in conf/ changes, its first value goes here.
_IMPLIED = {"copies": "apart", "sizes": {"base": {"classes": 3}}}


def group_options(group: str) -> list[str]:
    """The names of the shipped configs in one of Hydra's groups, such as ``experiment``."""
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


def about_experiment(name: str) -> str:
    text = (CONF / f"experiment/{name}.yaml").read_text(encoding="utf-8")
    return text.partition("# about: ")[2].partition("\n")[0]


def studies() -> list[str]:
    """The pages that ``study`` may name. Each has an experiment of the same name that asks for it."""
    return [name for name in group_options("experiment") if _shipped(f"experiment/{name}").get("study") == name]


def defaults(experiment: str | None = None) -> dict[str, Any]:
    """Every key with its default, or with its value in a shipped experiment."""
    axes = {name: axis.default for name, axis in AXES.items()}
    return _with_experiment({**_shipped("config"), **axes, "cluster": _shipped("cluster/local")}, experiment)


def implied(experiment: str | None = None) -> dict[str, Any]:
    """As ``defaults``, but with the value that each key has in a recorded config that does not name it."""
    axes = {name: axis.implied for name, axis in AXES.items() if axis.implied != axis.typed_default}
    return _with_experiment(merged(defaults(), _IMPLIED | axes), experiment)


def _with_experiment(config: dict[str, Any], experiment: str | None) -> dict[str, Any]:
    if experiment is not None and experiment not in group_options("experiment"):
        raise unknown("experiment", experiment, group_options("experiment"))
    return deepcopy(merged(config, _shipped(f"experiment/{experiment}") if experiment else {}))


@cache
def _shipped(name: str) -> dict[str, Any]:
    return read_config(CONF / f"{name}.yaml").content


def check_keys(given: Mapping[str, Any], known: Mapping[str, Any], prefix: str = "") -> None:
    """Refuse a key that ``known`` lacks, and anything but a mapping where it has one."""
    for key, value in given.items():
        path = f"{prefix}{key}"
        if path == "experiment":  # a name would have been taken out, as the choice of a config
            raise unknown(path, value, group_options(path))
        if key not in known:
            allowed = known if prefix else dict.fromkeys([*known, *GROUPS])
            raise unknown("key", path, (f"{prefix}{name}" for name in allowed))
        if isinstance(known[key], Mapping):
            if not isinstance(value, Mapping):
                keys = f" with the keys {', '.join(known[key])}" if known[key] else ""
                raise InputError(f"{path} must be a mapping{keys}, not {value!r}")
            if path not in _OPEN:
                check_keys(value, known[key], f"{path}.")
