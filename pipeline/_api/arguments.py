"""The arguments of ``marginbench.run``, checked and turned into what a sweep file and a command line would give."""

import inspect
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import ConfigKeyError

from marginbench._config.hydra_calls import explaining_errors
from marginbench._config.spaces import is_distribution
from marginbench._plan.live_objects import name_for
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.nested import set_at, texts, value_at, with_texts
from marginbench.tasks._common.secrets import Secrets, reads_only_resolvers, variables_in

_IS_DATASET = re.compile(r"config\.datasets(\.\d+)*")


def config_of(config: object) -> Path | dict[str, Any] | None:
    """The path of a sweep file, or the plain data that one would hold."""
    if config is None:
        return None
    if isinstance(config, str | os.PathLike):
        return Path(config).expanduser().absolute()
    if not isinstance(config, Mapping):
        raise InputError(f"config is a dict of keys or the path of a sweep file, not {config!r}")
    return {str(key): value for key, value in _plain(config, "config").items()}


def _plain(value: Any, place: str) -> Any:
    """The value as YAML could hold it, since the folder keeps the config."""
    if isinstance(value, DictConfig | ListConfig):
        with explaining_errors():
            value = _resolved_but_for_variables(value)
    if isinstance(value, np.ndarray | np.generic):
        if value.ndim > 1 and _IS_DATASET.fullmatch(place):
            raise _not_plain(value, place)
        value = value.tolist()
    if isinstance(value, Mapping):
        return {
            _plain(key, place): name_for(item)
            if key == "_target_" and callable(item)
            else _plain(item, f"{place}.{key}")
            for key, item in value.items()
        }
    if isinstance(value, list | tuple | range):
        return [_plain(item, f"{place}.{position}") for position, item in enumerate(value)]
    if isinstance(value, os.PathLike | Enum):
        return _plain(value.value if isinstance(value, Enum) else os.fspath(value), place)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise _not_plain(value, place)


def _resolved_but_for_variables(config: DictConfig | ListConfig) -> Any:
    """Part of the caller's config, which may refer to the rest. What came from the environment is left to be read."""
    data = OmegaConf.to_container(config, resolve=True)
    root = config
    with suppress(ConfigKeyError):  # nothing lies above the root
        while True:
            root = OmegaConf.select(root, "..")
    variables = Secrets(variables_in(str(root)))
    for place, written in texts(OmegaConf.to_container(config)):
        if "${" in written:
            kept = written if reads_only_resolvers(written) else with_texts(value_at(data, place), variables.replace)
            set_at(data, place, kept)
    return data


def _not_plain(value: Any, place: str) -> InputError:
    what = (
        f"{value.__name__} itself"
        if inspect.isclass(value) or inspect.isroutine(value)
        else f"a {type(value).__name__}"
    )
    if _IS_DATASET.fullmatch(place):
        remedy = 'Give data by a function that returns (X, y), as in {"name": "mine", "_target_": lambda: (X, y)}'
    elif is_distribution(value):
        remedy = 'In place of a distribution give a range, as in {"low": 0.01, "high": 100, "log": True}, and a search'
    else:
        remedy = 'Write an object as {"_target_": ItsClass, "an_argument": 1}, or as {"_target_": lambda: the_object}'
    return InputError(f"{place} is {what}, and a config holds only text, numbers, lists and dicts. {remedy}")


def overrides_of(overrides: object) -> list[str]:
    if overrides is None:
        return []
    if not isinstance(overrides, list | tuple) or not all(isinstance(text, str) for text in overrides):
        raise InputError(f'overrides is a list of texts, as in ["folds=5"], not {overrides!r}')
    return list(overrides)


def client_of(client: object) -> Client | None:
    if client is None:
        return None
    if not isinstance(client, Client):
        raise InputError(f"client must be a distributed.Client, not {client!r}; give an address as cluster.address")
    if client.asynchronous:
        raise InputError("client is asynchronous, and run waits for its answers; pass Client(client.scheduler.address)")
    if client.status != "running":
        raise InputError(f"client is {client.status}")
    return client
