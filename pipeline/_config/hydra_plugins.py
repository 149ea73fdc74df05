"""Refusing every launcher and sweeper of Hydra's but the basic ones.

Hydra only composes configs here, and the solves run afterwards on Dask. So another launcher would compose them in
processes that solve nothing, and another sweeper would get no score to optimise.
"""

import re
from collections.abc import Mapping
from typing import Any

from hydra.errors import MissingConfigException
from hydra.experimental.callback import Callback

from marginbench.tasks._common.errors import InputError

_REMEDIES = {
    "launcher": "the solves already run in parallel, with cluster.workers=N on this machine or with cluster=slurm",
    "sweeper": "list the values to try, as in c=[0.1,1,10], and add select=[c] to choose among them",
}
_KEY = re.compile(r"hydra[./](launcher|sweeper)(?:\._target_)?$")


def require_basic(**targets: str) -> Callback:
    """Refuse any other ``_target_`` than the basic one for the ``launcher`` or the ``sweeper``.

    ``conf/config.yaml`` has Hydra call this to make a callback, which it does before it starts either plugin. The check
    is not in the callback's methods, since Hydra turns their errors into warnings.
    """
    for kind, target in targets.items():
        _check(kind, target)
    return Callback()


def check_sweep_file(leaves: Mapping[str, Any]) -> None:
    """Refuse a plugin that a sweep file names by a key or in a ``defaults`` list. ``leaves`` has its dotted keys."""
    listed = leaves["defaults"] if isinstance(leaves.get("defaults"), list) else []
    for mapping in (leaves, *(entry for entry in listed if isinstance(entry, Mapping))):
        for key, name in mapping.items():
            if found := _KEY.search(str(key)):
                _check(found[1], name)


def check_missing(error: MissingConfigException) -> None:
    """If the config that Hydra lacks is a plugin's, refuse the plugin, so that nobody installs it in vain."""
    group, _, name = (error.missing_cfg_file or "").rpartition("/")
    if found := _KEY.search(group):
        _check(found[1], name)


def _check(kind: str, name: object) -> None:
    if name not in ("basic", f"hydra._internal.core_plugins.basic_{kind}.Basic{kind.title()}"):
        raise InputError(
            f"Hydra's {kind} {name!r} cannot run a sweep. Leave it out: --multirun works with the basic {kind}, "
            f"and {_REMEDIES[kind]}"
        )
