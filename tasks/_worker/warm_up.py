"""A tiny job that runs the same code as a real one, so that importing and compiling happen before any clock starts."""

from dataclasses import replace

from marginbench.tasks._families.registry import FOLD_AXES, default_value
from marginbench.tasks._kernels.spec import bank
from marginbench.tasks._worker.job import Fold, Job, Protocol, Size, SweepMethod

_SIZE = Size(axis="examples", examples=18, classes=3, kernels=2)
_PROTOCOL = Protocol(dataset=None, size=_SIZE, settings={axis.name: default_value(axis, {}) for axis in FOLD_AXES})


def warm_up_settings(method: SweepMethod) -> dict[str, object]:
    """Each axis at its default, or at the value that its declaration gives for the warm-up."""
    labels = {**_PROTOCOL.settings, "family": method.formulation.family}
    return {
        axis.name: axis.warm_up(method.get(axis)) if axis.warm_up else default_value(axis, labels)
        for axis in method.family.axes_of(method.formulation)
    }


def warm_up_job(method: SweepMethod) -> Job:
    settings = {**_PROTOCOL.settings, **warm_up_settings(method)}
    formulation = replace(method.formulation, labels={})  # the tiny problem has classes of its own
    tiny = replace(method, formulation=formulation, kernels=method.kernels and bank(_SIZE.kernels), settings=settings)
    return Job(protocol=_PROTOCOL, fold=Fold(repeat=0, index=0), method=tiny, data="")
