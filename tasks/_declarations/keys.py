"""The hashes that identify a result. Every axis enters them through its declared stage, so none can be forgotten."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import yaml

from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._data import preparation
from marginbench.tasks._declarations.axes import Stage
from marginbench.tasks._families._base.formulation import Formulation, Method
from marginbench.tasks._families.registry import ADDED_AXES, FAMILIES, without_implied
from marginbench.tasks._kernels import fitted
from marginbench.tasks._released import format_1

_LENGTH = 20  # hexadecimal digits
_as_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode
_NO_ARGUMENTS = yaml.safe_dump({})  # the usual case, and YAML takes longer than all the rest of a key


def digest(*parts: object) -> str:
    """A short hash of JSON-able values, the same in every process and release."""
    return text_digest(_as_json(parts))


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_LENGTH]


def stage_values(method: Method, stage: Stage) -> list[Any]:
    """What a key holds for one stage: the released axes by position, then any added ones off their defaults."""
    placed = [method.settings.get(name, unused) for name, unused in format_1.KEY_PLACES[stage].items()]
    added = added_values(method, stage)
    return [*placed, added] if added else placed


def added_values(method: Method, stage: Stage) -> Mapping[str, Any]:
    """The method's value of each added axis of the stage that is off its default."""
    if not (names := [axis.name for axis in ADDED_AXES if axis.stage is stage and axis.name in method.settings]):
        return {}
    values = without_implied({**method.settings, "family": method.formulation.family})
    return {name: values[name] for name in names if name in values}


def declared_revisions() -> dict[str, int]:
    """The revision of each shipped formulation and family, of fold preparation and of the kernels."""
    formulations = {name: entry["revision"] for name, entry in catalog("formulations").items()}
    families = {name: family.revision for name, family in FAMILIES.items()}
    return {**formulations, **families, "preparation": preparation.REVISION, "kernels": fitted.REVISION}


def formulation_identity(formulation: Formulation) -> str:
    # Ours go by name, so that moving a private module reruns nothing.
    code = formulation.name if formulation.shipped else formulation.target
    # As YAML, because the keys of a user's mappings need not be text.
    arguments = yaml.safe_dump(dict(formulation.arguments)) if formulation.arguments else _NO_ARGUMENTS
    # A dataset's digest has no names in it, and a user's classifier is given labels that follow from them.
    labels = [list(formulation.labels.values())] if formulation.labels else []
    parts = formulation.family, code, arguments, formulation.revision, *labels
    # The release's keys hold no revision of the family.
    revision = FAMILIES[formulation.family].revision
    return digest(*parts) if revision == format_1.REVISION else digest(*parts, revision)
