"""Passing the groups of the training rows on to a user's classifier, such as a search with ``GroupKFold``."""

from collections.abc import Iterator
from typing import Any

from marginbench.tasks._common.catalog import parameters_of
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._families.classifier.arguments import has_parameter

_GROUPS = "groups"


def group_arguments(estimator: Any, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Each argument of the estimator's fit that takes the groups, with the parts that get them by it."""
    kinds = {kind.__name__ for kind in type(estimator).__mro__}
    if hasattr(type(estimator), "named_steps"):
        for name, step in estimator.steps:
            yield from group_arguments(step, f"{prefix}{name}__")
    elif kinds & {"BaseSearchCV", "RFECV"}:  # their fit does not name groups, and hands them to their cv
        # A splitter of the user's may want groups without saying so.
        is_own = hasattr(estimator.cv, "get_n_splits") and not type(estimator.cv).__module__.startswith("sklearn.")
        if is_own or _needs_groups(estimator.cv):
            yield prefix + _GROUPS, [estimator.cv]
        if "RFECV" not in kinds:  # a search hands its other arguments to its estimator
            inner = group_arguments(estimator.estimator, prefix)
            yield from ((name, parts) for name, parts in inner if name != prefix + _GROUPS)
    elif hasattr(estimator, "fit") and has_parameter(estimator.fit, _GROUPS):
        yield prefix + _GROUPS, _parts(estimator)


def check_groups(name: str, classifier: Any, lack: str | None) -> None:
    """Refuse a classifier with a part that needs groups and would get none. ``lack`` says why the rows have none."""
    reached = {id(part) for _, parts in group_arguments(classifier) for part in parts}
    for part in filter(_needs_groups, _parts(classifier)):
        if id(part) not in reached or lack:
            cause = lack or "they reach only the cv of a search or of RFECV, and a fit that names them"
            raise InputError(
                f"formulation {name!r}: {type(part).__name__} needs groups, but {cause}. You can instead list the "
                "candidates under _grid_ and choose with select, whose inner folds keep groups and copies together"
            )


def _needs_groups(part: Any) -> bool:
    from sklearn.utils.metadata_routing import get_routing_for_object  # slow to import

    is_splitter = hasattr(part, "get_n_splits")
    if is_splitter and get_routing_for_object(part).consumes("split", [_GROUPS]):
        return True
    method = getattr(part, "split" if is_splitter else "fit", None)
    parameter = (parameters_of(method) or {}).get(_GROUPS) if callable(method) else None
    return parameter is not None and parameter.default is parameter.empty


def _parts(classifier: Any) -> list[Any]:
    """The classifier, and all that it and the estimators within it hold."""
    found, waiting = {}, [classifier]
    while waiting:
        if id(part := waiting.pop()) not in found and not isinstance(part, type):
            found[id(part)] = part
            held = getattr(part, "__dict__", ()) if hasattr(part, "fit") else part
            waiting += held.values() if isinstance(held, dict) else held if isinstance(held, list | tuple) else ()
    return list(found.values())
