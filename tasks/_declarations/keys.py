"""The hashes that identify a result. Every axis enters them through its declared stage, so none can be forgotten.

Stored results answer by their keys, so what goes into a key may never change. That is why the oldest axes are written
by position, and every later one by name and only where it differs from its ``implied`` value.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from marginbench.tasks._declarations.axes import Axis, Stage

# Keys and stored runs that name no revision of a part of our code stand for this one.
FIRST_REVISION = 1

# The axes that have a place in every key, in the key's order. Each has what stands there for a method without it.
_PLACED: dict[Stage, dict[str, object]] = {
    Stage.KERNELS: {"r_a": 1.0, "n_components": None, "components_from": "noisy"},
    Stage.PROBLEM: {"radius": 0.0, "nu": 0.05, "c": 1.0, "norm": 1.0, "loss": "hinge"},
    Stage.SOLVER: {"solver": None, "tol": 1e-3},
    Stage.SCORING: {"ties": "lowest"},
}
# The axes that keys and ids hold at any value. `kappa` and `width` reach a key through the kernels.
ALWAYS_WRITTEN = frozenset({"noise", "seed", "feature_scaling", "noise_on", "kappa", "width"}.union(*_PLACED.values()))
# Those of them that a formulation did not always have, and that its id leaves out at their implied values.
_GAINED = {"mkl_newton": ("loss",)}

_LENGTH = 20  # hexadecimal digits
_as_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def digest(*parts: object) -> str:
    """A short hash of JSON-able values, the same in every process and release."""
    return text_digest(_as_json(parts))


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_LENGTH]


def implied_labels(labels: Mapping[str, Any], axes: Mapping[str, Axis[Any]]) -> set[str]:
    """The names of the labels that a key or an id leaves out."""
    written = ALWAYS_WRITTEN.difference(_GAINED.get(labels.get("formulation", ""), ()))
    return {name for name in (axes.keys() & labels.keys()) - written if labels[name] == axes[name].implied_in(labels)}


def stage_part(settings: Mapping[str, Any], axes: Mapping[str, Axis[Any]], stage: Stage) -> list[Any]:
    """What a key holds of a method's settings at one stage."""
    placed = [settings.get(name, unused) for name, unused in _PLACED[stage].items()]
    named = named_part(settings, axes, stage)
    return [*placed, named] if named else placed


def named_part(settings: Mapping[str, Any], axes: Mapping[str, Axis[Any]], stage: Stage) -> dict[str, Any]:
    """Those of the stage's settings that a key holds by name."""
    later = [axes[name] for name in settings.keys() - ALWAYS_WRITTEN if axes[name].stage is stage]
    return {axis.name: settings[axis.name] for axis in later if settings[axis.name] != axis.implied_in(settings)}
