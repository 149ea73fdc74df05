"""Every family and every axis, found where it is declared, so that no list of them has to be kept."""

import pkgutil
from collections.abc import Collection, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

from marginbench.tasks import _families
from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._data import preparation
from marginbench.tasks._declarations import axes
from marginbench.tasks._declarations.axes import Axis, Stage
from marginbench.tasks._declarations.keys import ALWAYS_WRITTEN, implied_labels
from marginbench.tasks._families._base.certified import CertifiedFamily
from marginbench.tasks._families._base.family import Family
from marginbench.tasks._families._base.formulation import Formulation
from marginbench.tasks._families._base.steps import CertifiedSolution
from marginbench.tasks._families.classifier.family import CLASSIFIER
from marginbench.tasks._kernels import fitted

T = TypeVar("T")


def declared_in(module: ModuleType, kind: type[T]) -> list[T]:
    """The module's variables of that class, in the order of their declaration."""
    return [value for value in vars(module).values() if isinstance(value, kind)]


def by_name(declarations: list[Any]) -> dict[str, Any]:
    """Declarations by their names. One may be listed many times, but two may not share a name."""
    found: dict[str, Any] = {}
    for declaration in declarations:
        if found.setdefault(declaration.name, declaration) is not declaration:
            raise TypeError(f"two declarations are called {declaration.name!r}")
    return found


def _find_families() -> list[Family[Any]]:
    """The instances in the ``family.py`` of each folder here whose name has no leading underscore."""
    folders = [found.name for found in pkgutil.iter_modules(_families.__path__) if found.ispkg]
    modules = [import_module(f"{_families.__name__}.{name}.family") for name in folders if not name.startswith("_")]
    return [family for module in modules for family in declared_in(module, Family)]  # type: ignore[type-abstract]


FAMILIES: dict[str, Family[Any]] = by_name(_find_families())
CERTIFIED_FAMILIES = {name: family for name, family in FAMILIES.items() if isinstance(family, CertifiedFamily)}
# The family of a user's formulation whose entry names none.
DEFAULT_FAMILY = CLASSIFIER

AXES: dict[str, Axis[Any]] = by_name(
    declared_in(axes, Axis) + [axis for family in FAMILIES.values() for axis in (*family.axes, *family.optional_axes)]
)
FOLD_AXES = [axis for axis in AXES.values() if axis.stage is Stage.FOLD]
# Each axis whose default is the value of a fold axis, as `radius` follows `noise`, with the name of that fold axis.
FOLLOWED_AXES = {name: axis.default for name, axis in AXES.items() if axis.automatic and axis.default in AXES}
# The axes that a key or a stored row leaves out at their implied values.
ADDED_AXES = [axis for axis in AXES.values() if axis.name not in ALWAYS_WRITTEN]


def declared_revisions() -> dict[str, int]:
    """The revision of each shipped formulation and family, of fold preparation and of the kernels."""
    formulations = {name: entry["revision"] for name, entry in catalog("formulations").items()}
    families = {name: family.revision for name, family in FAMILIES.items()}
    return {**formulations, **families, "preparation": preparation.REVISION, "kernels": fitted.REVISION}


def solve_certified(formulation: Formulation, problem: Any, *, tol: float, **options: Any) -> CertifiedSolution:
    """Solve and certify a problem that is already built, as benchmarks do."""
    return CERTIFIED_FAMILIES[formulation.family].solve_problem(formulation, problem, tol=tol, **options)


def learns_kernel_weights(formulation: Formulation) -> bool:
    return FAMILIES[formulation.family].learns_kernel_weights and not formulation.mean_kernel


def default_value(axis: Axis[Any], labels: Mapping[str, Any]) -> Any:
    """What the axis's default comes to in a configuration. ``labels`` has its fold axes and its ``family``."""
    family = FAMILIES.get(labels.get("family", ""))
    return axis.resolve(axis.typed_default, labels, family.defaults if family else {})


def without_implied(labels: Mapping[str, Any]) -> dict[str, Any]:
    """The labels as a key or an id holds them, so that adding an axis changes neither."""
    implied = implied_labels(labels, AXES)
    return {name: value for name, value in labels.items() if name not in implied}


def with_implied(labels: Mapping[str, Any], selected: Collection[str] = ()) -> dict[str, Any]:
    """The labels with the implied value of each axis that they use and leave out, other than the ``selected`` ones."""
    missing = [axis for axis in ADDED_AXES if axis.name not in labels and axis.name not in selected]
    return {**{axis.name: axis.implied_in(labels) for axis in missing if _is_used(axis, labels)}, **labels}


def _is_used(axis: Axis[Any], labels: Mapping[str, Any]) -> bool:
    if axis.stage is Stage.FOLD or axis in axes.COMMON_AXES:
        return True
    if (family := FAMILIES.get(labels.get("family", ""))) is None:
        return False
    entry = catalog("formulations").get(labels.get("formulation", ""), {})
    return axis.overridden_by not in labels and (axis in family.axes or axis.name in entry.get("axes", ()))


def label_blind_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The default of each axis whose value in ``settings`` looks at the true label. It is empty if none does."""
    return {name: axis.typed_default for name, axis in AXES.items() if settings.get(name) in axis.label_aware}
