"""Which stored results an upgrade has put out of date, by the revisions that their run recorded."""

from collections.abc import Mapping
from typing import Any

from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._declarations.keys import declared_revisions
from marginbench.tasks._families.registry import FAMILIES
from marginbench.tasks._released import format_1


def revised_since(environment: Mapping[str, Any]) -> set[str]:
    """The parts of our code whose revision is not the one that a run recorded."""
    stored = environment.get("revisions", {})
    return {name for name, now in declared_revisions().items() if stored.get(name, format_1.REVISION) != now}


def parts_used(labels: Mapping[str, Any]) -> set[str]:
    """The parts of our code that a configuration's results rest on, named as in ``declared_revisions``."""
    shipped = catalog("formulations").keys() & {labels["formulation"]}
    family = FAMILIES.get(labels["family"])
    on_kernels = "kernel" in labels or (family is not None and family.default_kernels is not None)
    return {*shipped, labels["family"], "preparation", *(["kernels"] if on_kernels else [])}
