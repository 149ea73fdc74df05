"""Passing the axis ``class_weight`` on to a user's classifier: as its own argument, or as the weights of its fit."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from marginbench.tasks._common.catalog import locate
from marginbench.tasks._common.types import Floats
from marginbench.tasks._declarations.axes import CLASS_WEIGHT
from marginbench.tasks._families.classifier.arguments import has_parameter, instantiate, last_step

_SAMPLE_WEIGHT = "sample_weight"
# scikit-learn's classifiers whose fit does not name sample_weight, and hands it to their parts.
_FORWARDING = ("VotingClassifier", "StackingClassifier", "GridSearchCV", "RandomizedSearchCV")


def why_not_weighted(entry: Mapping[str, Any]) -> str | None:
    """Why the axis cannot reach the entry's classifier. None if it can."""
    final, node = last_step(instantiate(entry))[1], _last_node(entry)
    if node.get(CLASS_WEIGHT.name) is not None or getattr(final, CLASS_WEIGHT.name, None) is not None:
        return "it sets its own class_weight"
    if _takes_class_weight(node) or _takes_sample_weight(final):
        return None
    return "it names neither an argument class_weight nor, in fit, sample_weight"


def weighted(entry: Mapping[str, Any], class_weight: str, sample_weight: Floats) -> tuple[Any, dict[str, Any]]:
    """The entry's classifier, and the arguments for its fit, such that it trains with those weights."""
    if _takes_class_weight(node := _last_node(entry := deepcopy(entry))):
        node[CLASS_WEIGHT.name] = class_weight
        return instantiate(entry), {}
    classifier = instantiate(entry)
    return classifier, {last_step(classifier)[0] + _SAMPLE_WEIGHT: sample_weight}


def _last_node(node: Any) -> Any:
    """The mapping that makes a Pipeline's final classifier, or else the node itself."""
    match node.get("steps") if hasattr(locate(node["_target_"]), "named_steps") else None:
        case [*_, [name, step]] if isinstance(last := node.get(name, step), Mapping) and "_target_" in last:
            return _last_node(last)
    return node


def _takes_class_weight(node: Mapping[str, Any]) -> bool:
    return has_parameter(locate(node["_target_"]), CLASS_WEIGHT.name)


def _takes_sample_weight(classifier: Any) -> bool:
    if has_parameter(classifier.fit, _SAMPLE_WEIGHT):
        return True
    kind = type(classifier)
    if not kind.__module__.startswith("sklearn.") or kind.__name__ not in _FORWARDING:
        return False
    parts = [part for _, part in getattr(classifier, "estimators", ())]
    parts += [getattr(classifier, name, None) for name in ("estimator", "final_estimator")]
    return all(_takes_sample_weight(part) for part in parts if hasattr(part, "fit"))
