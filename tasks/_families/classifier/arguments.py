"""From a user's entry to a classifier, and what can be told about it before it is fitted."""

from collections.abc import Mapping
from typing import Any

from marginbench.tasks._common.catalog import locate, parameters_of
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._families._base.list_arguments import grid_advice, list_arguments


def instantiate(node: Any) -> Any:
    """Config as objects: a mapping with a ``_target_`` is called with its other keys, at any depth.

    A key that the target does not take, such as ``svc__C`` or a step's name, goes to ``set_params`` as in scikit-learn.
    """
    if isinstance(node, list):
        return [instantiate(item) for item in node]
    if not isinstance(node, Mapping):
        return node
    arguments = {key: instantiate(value) for key, value in node.items() if key != "_target_"}
    if "_target_" not in node:
        return arguments
    target = locate(node["_target_"])
    has_parts = hasattr(target, "set_params")
    of_parts = {
        key: arguments.pop(key)
        for key in list(arguments)
        if (has_parts or "__" in str(key)) and not _takes(target, key)
    }
    made = target(**arguments)
    if of_parts:
        made.set_params(**of_parts)
    return made


def _takes(function: Any, name: str) -> bool:
    """Whether it may be called with that argument. One whose signature cannot be read is left to say so itself."""
    parameters = parameters_of(function)
    return (
        parameters is None
        or name in parameters
        or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    )


def has_parameter(function: Any, name: str) -> bool:
    return name in (parameters_of(function) or ())


def last_step(classifier: Any) -> tuple[str, Any]:
    """A Pipeline's final classifier, with the prefix of its parameters. Anything else is its own last step."""
    if not hasattr(type(classifier), "named_steps"):
        return "", classifier
    name, step = classifier.steps[-1]
    prefix, final = last_step(step)
    return f"{name}__{prefix}", final


def refuse_lists_of_candidates(entry: Mapping[str, Any]) -> None:
    """Refuse a list or a mapping that scikit-learn would refuse in every fit, as it would ``C: [0.1, 10]``."""
    for node, name in list_arguments(entry):
        made, (step, _, parameter) = instantiate(node), name.rpartition("__")
        owner = made.get_params().get(step) if step and hasattr(made, "get_params") else made
        if _is_refused(owner, parameter):
            value_kind = "a list" if isinstance(node[name], list) else "that mapping"
            raise InputError(f"{name} takes one value, not {value_kind}. {grid_advice(name, node[name])}")


def _is_refused(estimator: Any, name: str) -> bool:
    """Whether one of scikit-learn's own estimators blames this parameter. Its ``fit`` checks those before the data."""
    if not type(estimator).__module__.startswith("sklearn.") or not hasattr(estimator, "fit"):
        return False
    try:
        estimator.fit(None, None)
    except Exception as error:  # anything else is about the missing data
        return f"{name!r} parameter" in str(error)
    return False
