"""``KEY=VALUE`` overrides in Hydra's grammar: reading them, the jobs of ``--multirun``, and applying them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, ValueType
from hydra.errors import HydraException

from marginbench._config.defaults import check_keys, defaults
from marginbench._config.yaml_files import TEXT_OPTIONS
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.nested import Place, merged, places, set_at, value_at

MAX_MULTIRUN = 1000


def parse_override(text: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([text])[0]
    except HydraException as error:
        raise InputError(
            f"cannot read {text!r} ({str(error).splitlines()[0]}). Put a value with = ~ # ' ( ) or non-ASCII letters "
            """in quotes that reach marginbench, as in "datasets=['wine (red).csv']", or use a sweep file"""
        ) from error


def multirun_jobs(texts: Sequence[str], *, multirun: bool) -> list[tuple[str, ...]]:
    """Each combination of the values that the overrides list, as in ``seed=0,1`` or ``seed=range(5)``."""
    choices = [_single_values(text, multirun) for text in texts]
    if not (count := math.prod(map(len, choices))):
        raise InputError("--multirun was given an empty range of values, so nothing would run")
    if count > MAX_MULTIRUN:
        raise InputError(f"--multirun takes at most {MAX_MULTIRUN:,} jobs; give the values as a list, as in c=[1,10]")
    return list(itertools.product(*choices))


def _single_values(text: str, multirun: bool) -> list[str]:
    override, key = parse_override(text), text.partition("=")[0]
    if not override.is_sweep_override():
        return [text]
    if not multirun:
        raise InputError(
            f"{text} names several values. Add --multirun to run a job for each, or write a list as {key}=[1,2], "
            f"or text with a comma as \"{key}='a,b'\""
        )
    if not override.is_discrete_sweep() or override.value_type is ValueType.GLOB_CHOICE_SWEEP:
        raise InputError(f"{text}: --multirun takes no glob or interval; list the options, as in size=small,large")
    return [f"{key}={value}" for value in itertools.islice(override.sweep_string_iterator(), MAX_MULTIRUN + 1)]


def apply_override(data: dict[str, Any], override: Override) -> tuple[dict[str, Any], list[Place]]:
    """The config with the override's value, and the places that this sets, with those above them."""
    text = override.input_line or ""
    if override.is_delete():
        raise InputError(f"{text}: keys cannot be removed; set the key to null or [] instead")
    keys = text.partition("=")[0].lstrip("+").split(".")
    given = _with_value(None, keys, override.value())
    for name in TEXT_OPTIONS:
        if isinstance(number := value_at(given, place := ("cluster", "options", name)), int | float):
            set_at(given, place, str(number).lower())
    check_keys(given, defaults())
    try:
        return _with_value(data, keys, value_at(given, keys)), list(places(given))
    except IndexError:
        raise InputError(f"{text}: the list has no such entry; entries are numbered from 0") from None


def _with_value(node: Any, keys: Sequence[str], value: Any) -> Any:
    """A copy of the node with the value merged in under those keys. In a list, a key is an entry's position."""
    if not keys:
        return merged(node, value)
    if isinstance(node, list):
        at = int(keys[0]) if keys[0].isdecimal() else len(node)
        return [*node[:at], _with_value(node[at], keys[1:], value), *node[at + 1 :]]
    mapping = node if isinstance(node, dict) else {}
    return {**mapping, keys[0]: _with_value(mapping.get(keys[0]), keys[1:], value)}
