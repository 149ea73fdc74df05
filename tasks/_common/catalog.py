"""The shipped catalogues under ``conf/catalog``, and the dotted names that they and users' entries point to."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from marginbench.tasks._common.errors import InputError

# The targets that cannot be imported in this process, such as a notebook's classes on a worker. Each name has a
# function that gives the object.
UNIMPORTABLE: dict[str, Callable[[], Any]] = {}


@cache
def catalog(kind: str) -> dict[str, Any]:
    """The entries of ``datasets``, ``kernels``, ``formulations`` or ``baselines``, by name. Do not change them."""
    return yaml.safe_load((files("marginbench.conf") / "catalog" / f"{kind}.yaml").read_text(encoding="utf-8"))


@cache
def locate(target: str) -> Any:
    """The object that a ``_target_`` names. One of our solvers is found by its last part, so its module may move."""
    if target.startswith("marginbench.tasks._") and (entry := catalog("formulations").get(target.rpartition(".")[2])):
        target = entry["_target_"]
    try:
        return UNIMPORTABLE[target]() if target in UNIMPORTABLE else pkgutil.resolve_name(target)
    except (Exception, SystemExit) as error:  # importing a user's module runs it, so anything can be raised
        elsewhere = target.startswith("__main__") and target not in UNIMPORTABLE
        where = ". Only the script or notebook that defines it can run it" if elsewhere else ""
        raise InputError(f"cannot import _target_ {target!r}: {type(error).__name__}: {error}{where}") from error


def parameters_of(function: Any) -> Mapping[str, inspect.Parameter] | None:
    """The parameters of a function or class, by name. None if it has no signature, as compiled code may not."""
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return None
