"""A named way to fit a model, and the same with a value for each of its axes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._common.errors import unknown
from marginbench.tasks._declarations.axes import N_COMPONENTS, R_A, Axis

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Formulation:
    """An entry of ``conf/catalog/formulations.yaml``, or a user's.

    Attributes:
        family: The name of its family.
        target: The dotted name of the solver function or the classifier.
        axes: Which of its family's optional axes it uses.
        arguments: Further keyword arguments for the target.
        revision: Changes whenever its results would: declared for ours, a hash of the source for a user's.
        mean_kernel: It solves for one kernel, and so is given the unweighted mean of several.
        whole_kernel: It can solve on the whole kernel, and so is given no components when nothing is truncated.
        catalog_name: If it is one of ours, its entry in the catalogue. A sweep may give it another ``name``.
        baseline: If it is a standard classifier, its entry in their catalogue. It runs as a user's does.
        function: The solver itself, if an estimator was given it. It may have no dotted name, so ``target`` is empty.
        labels: What a user's classifier calls each class of the dataset, by the class's name. If this is empty, it
            gets the training set's own numbers.
        bounded: Whether a user's classifier is an estimator of ours, and so gets the gradient attack and the bound.
    """

    name: str
    family: str
    target: str
    axes: tuple[str, ...] = ()
    arguments: Mapping[str, Any] = field(default_factory=dict)
    revision: str = ""
    mean_kernel: bool = False
    whole_kernel: bool = False
    catalog_name: str = ""
    baseline: str = ""
    function: Callable[..., Any] | None = None
    labels: Mapping[str, int] = field(default_factory=dict)
    bounded: bool = False

    @property
    def shipped(self) -> bool:
        return bool(self.catalog_name)


def shipped_formulation(name: str, family: str | None = None) -> Formulation:
    """The catalogue's formulation of that name, which must be of ``family`` if one is given."""
    entries = {key: entry for key, entry in catalog("formulations").items() if family in (None, entry["family"])}
    if name not in entries:
        raise unknown("formulation", name, [*entries, *(() if family else catalog("baselines"))])
    entry = entries[name]
    return Formulation(
        name=name,
        family=entry["family"],
        target=entry["_target_"],
        axes=tuple(entry["axes"]),
        revision=str(entry["revision"]),
        mean_kernel=entry.get("mean_kernel", False),
        whole_kernel=entry.get("whole_kernel", False),
        catalog_name=name,
    )


class Truncation(NamedTuple):
    """How much of a kernel to keep: ``n_components`` components if that is set, else the share ``r_a`` of its trace."""

    r_a: float
    n_components: int | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Method:
    """A formulation with its settings: the value of each axis that it uses, by name. Read one as ``method[NU]``."""

    formulation: Formulation
    settings: Mapping[str, Any]

    def __getitem__(self, axis: Axis[T]) -> T:
        """The axis's value. If the formulation does not use it, its default, which may be a word."""
        return self.settings.get(axis.name, axis.typed_default)

    def get(self, axis: Axis[T]) -> T | None:
        """The axis's value, or None if the formulation does not use it."""
        return self.settings.get(axis.name)

    @property
    def truncation(self) -> Truncation:
        r_a = self.get(R_A)  # unset when n_components takes its place, and then it must cut nothing
        return Truncation(r_a=1.0 if r_a is None else r_a, n_components=self.get(N_COMPONENTS))
