"""Every config key with its default, the shipped experiments, and refusing keys that are not among them."""

from collections.abc import Mapping
from copy import deepcopy
from functools import cache
from importlib.resources import files
from typing import Any

from omegaconf import OmegaConf

from marginbench.tasks._common.errors import InputError, unknown
from marginbench.tasks._families.registry import AXES

GROUPS = ("experiment", "cluster")
AXIS_DEFAULTS = {name: axis.default for name, axis in AXES.items()}
# Each block of settings for single entries, with the list whose entries it names.
BLOCKS = {"per_dataset": "datasets", "per_formulation": "formulations"}
_OPEN = (*BLOCKS, "cluster.options")  # their keys are the user's to choose
_CONF = files("marginbench.conf")


def group_options(group: str) -> list[str]:
    """The names of the shipped configs in one of Hydra's groups, such as ``experiment``."""
    return sorted(path.name.removesuffix(".yaml") for path in (_CONF / group).iterdir() if path.name.endswith(".yaml"))


def about_experiment(name: str) -> str:
    return _text(f"experiment/{name}").partition("# about: ")[2].partition("\n")[0]


def studies() -> list[str]:
    """The pages that ``study`` may name. Each has an experiment of the same name that asks for it."""
    return [name for name in group_options("experiment") if _defaults(name)["study"] == name]


def defaults(experiment: str | None = None) -> dict[str, Any]:
    """Every key with its default, or with its value in a shipped experiment."""
    if experiment is not None and experiment not in group_options("experiment"):
        raise unknown("experiment", experiment, group_options("experiment"))
    return deepcopy(_defaults(experiment))


@cache
def _defaults(experiment: str | None) -> dict[str, Any]:
    layers = [OmegaConf.create(_text("config")), AXIS_DEFAULTS, {"cluster": OmegaConf.create(_text("cluster/local"))}]
    if experiment is not None:
        layers.append(OmegaConf.create(_text(f"experiment/{experiment}")))
    merged: Any = OmegaConf.to_container(OmegaConf.merge(*layers))
    return {key: value for key, value in merged.items() if key not in ("defaults", "hydra")}


def _text(name: str) -> str:
    return _CONF.joinpath(f"{name}.yaml").read_text(encoding="utf-8")


def check_keys(given: Mapping[str, Any], known: Mapping[str, Any], prefix: str = "") -> None:
    """Refuse a key that ``known`` lacks. Hydra accepts any key from a file, or after a plus sign."""
    for key, value in given.items():
        path = f"{prefix}{key}"
        if key not in known:
            raise unknown("key", path, (f"{prefix}{name}" for name in known))
        if isinstance(known[key], Mapping):
            if not isinstance(value, Mapping):
                keys = f" with the keys {', '.join(known[key])}" if known[key] else ""
                raise InputError(f"{path} must be a mapping{keys}, not {value!r}")
            if path not in _OPEN:
                check_keys(value, known[key], f"{path}.")


def check_dotted_key(key: str) -> None:
    """Refuse an override's key, such as ``limits.second``, that the config lacks."""
    known: Any = {**_defaults(None), "experiment": None}
    prefix = ""
    for part in key.split("."):
        if part not in known:
            raise unknown("key", prefix + part, (prefix + name for name in known))
        if prefix + part in _OPEN or not isinstance(known[part], dict):
            return
        known, prefix = known[part], f"{prefix}{part}."
