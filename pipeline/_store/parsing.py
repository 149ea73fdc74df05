"""Parsing the rows of the ledger's tables, and refusing those that marginbench cannot have written.

Reading and repair use the same functions, so a repair removes exactly what a reader would refuse.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, wraps
from itertools import chain
from typing import Any, ParamSpec, TypeGuard, TypeVar

import yaml

from marginbench._store import choices, saved
from marginbench._store.columns import COLUMNS
from marginbench._store.schema import dump
from marginbench.tasks._common.yaml_aliases import check_aliases
from marginbench.tasks._declarations.measure import LARGEST_INTEGER
from marginbench.tasks._declarations.measures import (
    ACCURACY,
    CLASS_AREAS,
    CONFUSION,
    FINISHED,
    HAS_MODEL,
    INNER_FAILURES,
    INNER_ID,
    INNER_SOLVES,
    STATUS,
    TRACE,
)
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.tuning import InnerFailure

Row = Sequence[Any]
P = ParamSpec("P")
T = TypeVar("T")

_NUMBERS = {int, float}
_STATUSES = {status.value for status in Status}
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError, yaml.YAMLError)
_REQUIRED_LABELS = {"dataset", "formulation", "family"}
_DESCRIPTION = {"digest": str, "rows": int, "features": int, "class_names": list, "source": str}


class DamageError(Exception):
    """Part of a ledger is not as it was written. The message says which part."""


def decoded(stored: bytes) -> str | bytes:
    """A connection's ``text_factory``. Text that is not UTF-8 stays bytes, so that only its own row is refused."""
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return stored


def _parser(part: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Makes a function raise ``DamageError`` where a value is malformed, is missing or has the wrong type."""

    def decorate(parse: Callable[P, T]) -> Callable[P, T]:
        @wraps(parse)
        def checked(*args: P.args, **kwargs: P.kwargs) -> T:
            try:
                return parse(*args, **kwargs)
            except _MALFORMED as error:
                raise DamageError(f"{part} cannot be read") from error

        return checked

    return decorate


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _loaded(text: object, kind: type[T]) -> T:
    if not isinstance(text, str) or not isinstance(value := json.loads(text), kind):
        raise TypeError
    return value


def is_key(value: object) -> TypeGuard[str]:
    """Whether a value can be a result's key or a configuration's id."""
    return isinstance(value, str) and value.isascii() and value.isprintable() and value != ""


def _columns(text: object) -> dict[str, Any]:
    return _fitting_columns(_loaded(text, dict))


def _fitting_columns(values: dict[str, Any]) -> dict[str, Any]:
    """Check that the values fit the columns of the results that they are named after."""
    for name in _whole_numbers(tuple(values), tuple(map(type, values.values()))):
        _require(abs(values[name]) <= LARGEST_INTEGER and values[name] % 1 == 0)
    return values


@lru_cache(maxsize=1024)  # a sweep's records come in a few shapes, so each shape is checked once
def _whole_numbers(names: tuple[str, ...], types: tuple[type, ...]) -> list[str]:
    """Check the types of the values with these names, and return the names of those that must be whole numbers."""
    present = {name: kind for name, kind in zip(names, types, strict=True) if kind is not type(None)}
    for name in present.keys() & COLUMNS.keys():
        _require(present[name] in (_NUMBERS if COLUMNS[name] in _NUMBERS else {COLUMNS[name]}))
    return [name for name in present if COLUMNS.get(name) is int]


def _check_matrix(rows: list[list[Any]], types: set[type], least_width: int) -> None:
    (width,) = set(map(len, rows))
    _require(width >= least_width and set(map(type, chain.from_iterable(rows))) <= types)


@_parser("a result")
def record(text: object) -> dict[str, Any]:
    """A fold-solve's measures. Those of a later version, which this one does not know, are accepted."""
    measures = _columns(text)
    if None in measures.values():
        measures = {name: value for name, value in measures.items() if value is not None}
    _require(measures[STATUS.name] in _STATUSES)
    _require(ACCURACY.name in measures or not measures.get(HAS_MODEL.name))
    _require(set(map(type, measures.get("kernel_weights", ()))) <= _NUMBERS)
    if confusion := measures.get(CONFUSION.name):
        _require(all(true >= 0 and predicted >= 0 and count > 0 for true, predicted, count in confusion))
        _check_matrix(confusion, {int}, 3)
    if areas := measures.get(CLASS_AREAS.name):
        _require({code for code, _ in areas} <= {true for true, _, _ in confusion or ()})
        _check_matrix(areas, _NUMBERS, 2)
    if trace := measures.get(TRACE.name):
        _check_matrix(trace, _NUMBERS, 2)
    for file in saved.files_of(measures).values():
        _require(re.fullmatch("[0-9a-f]{64}", file.checksum) and type(file.size) is int)
    if FINISHED.name in measures:
        datetime.fromisoformat(measures[FINISHED.name])
    return measures


def check_weights(measures: dict[str, Any], kernel_count: int | None) -> None:
    """Check a record against the number of kernels of its configuration, if it has one that names its kernels."""
    weights = measures.get("kernel_weights")
    if weights and kernel_count and kernel_count != len(weights):
        raise DamageError("a result's kernel weights do not match its kernels")


@_parser("the sweep's id")
def sweep_id(rows: Iterable[Row]) -> str:
    ((id_,),) = rows
    _require(re.fullmatch("[0-9a-f]{32}", id_))
    return id_


@_parser("a run's config")
def run(row: Row) -> tuple[dict[str, Any], dict[str, Any]]:
    """A run's config, with keys as JSON has them, and its environment. The config's two copies must agree."""
    _, as_json, as_yaml, described = row
    config, environment = _loaded(as_json, dict), _loaded(described, dict)
    _require(isinstance(as_yaml, str) and _as_json(as_yaml) == dump(config))
    _require(all(isinstance(environment.get(name, {}), dict) for name in ("versions", "revisions")))
    return config, environment


@lru_cache(maxsize=8)  # a config that lists 100,000 seeds takes a second, and every reading checks it
def _as_json(text: str) -> str:
    check_aliases(text, "it")
    # The C parser is ten times as fast. It may be missing, and it refuses the surrogates of an undecodable file name.
    with suppress(AttributeError, yaml.YAMLError):
        return dump(yaml.load(text, yaml.CSafeLoader))
    return dump(yaml.safe_load(text))


@_parser("a dataset's description")
def dataset(row: Row) -> dict[str, Any]:
    name, text = row
    description = _loaded(text, dict)
    _require(isinstance(name, str) and all(isinstance(description[key], kind) for key, kind in _DESCRIPTION.items()))
    _require(isinstance(description.get("notes", []), list))
    return description


@_parser("a configuration")
def configuration(row: Row) -> tuple[dict[str, Any], list[str]]:
    """A configuration's labels, and the names of its kernels."""
    id_, run_id, labelled, content, entries, kernels = row
    labels, kernel_names = _columns(labelled), _loaded(kernels, list)
    _loaded(entries, dict)
    _require(is_key(id_) and isinstance(run_id, int) and isinstance(content, str))
    _require(all(labels[name] for name in _REQUIRED_LABELS) and all(isinstance(name, str) for name in kernel_names))
    return labels, kernel_names


@_parser("a fold's selected settings")
def selected(text: object) -> dict[str, Any]:
    stored = _columns(text)
    _require(isinstance(stored.get(choices.SELECTED, {}), dict))
    _require(all(isinstance(name, str) for name in stored.get(choices.KERNEL_NAMES, ())))
    tuning = _fitting_columns(stored.get(choices.TUNING, {}))
    _require(not tuning or (tuning[INNER_ID.name] and tuning[INNER_SOLVES.name]))
    for failure in tuning.get(INNER_FAILURES.name, ()):
        _require(all(isinstance(failure[name], kind) for name, kind in InnerFailure.__annotations__.items()))
    return stored


@_parser("a configuration's list of folds")
def check_cells(rows: Iterable[Row]) -> None:
    """Check all the cells of one configuration, in the table's order. Each repeat has the same folds, from 0."""
    folds, chosen = defaultdict(list), set()
    for _, repeat, fold, key, choice, note in rows:
        _require((key is None or is_key(key)) and type(fold) is int and not isinstance(note, bytes | int | float))
        folds[repeat].append(fold)
        chosen.add(choice)
    (numbers,) = set(map(tuple, folds.values()))
    _require(numbers == tuple(range(len(numbers))) and all(type(repeat) is int and repeat >= 0 for repeat in folds))
    for choice in chosen - {None}:
        selected(choice)
