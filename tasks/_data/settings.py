"""Checks on the value of each key of a ``datasets`` entry."""

import glob
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeGuard

import pandas as pd

from marginbench.tasks._common.checks import flag, one_of, shown
from marginbench.tasks._common.errors import InputError, unknown
from marginbench.tasks._data.dates import ISO
from marginbench.tasks._data.formats.options import SUFFIXES, WHITESPACE, Column, Dialect, format_of_name

# Takes a key and its value, and returns the value as the spec holds it or raises InputError.
_ValueCheck = Callable[[str, Any], Any]

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": WHITESPACE, " ": WHITESPACE}
_DECIMAL_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}


def check_keys(entry: Mapping[str, Any], allowed: Collection[str], what: str) -> None:
    for key in entry:
        if key not in allowed:
            raise unknown(what, key, allowed)


def is_list(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, Sequence) and not isinstance(value, str)


def find_files(value: object, folder: Path) -> tuple[Path, ...]:
    """The files behind a path, a folder, a glob or a list of those."""
    if value is None:
        return ()
    if is_list(value) and value:
        return tuple(dict.fromkeys(path for item in value for path in find_files(item or "", folder)))
    if not isinstance(value, str | os.PathLike) or not value or "\0" in str(value):
        raise InputError(f"{value!r} is not a path")
    pattern = os.path.expanduser(value)
    path = Path(os.path.abspath(folder / pattern))
    if os.path.isfile(path):
        return (path,)
    if os.path.isdir(path):
        found = [path / name for name in glob.glob("*", root_dir=path) if format_of_name(Path(name))]
        if not found:
            raise InputError(f"the folder {path} holds no file with a known suffix; name its files with a glob")
    else:
        found = [Path(os.path.abspath(folder / name)) for name in glob.glob(pattern, root_dir=folder)]
    # Sorted as text, so that every system gives the same order of rows.
    if not (files := sorted(filter(os.path.isfile, found), key=Path.as_posix)):
        raise InputError(f"there is no file {path}")
    return tuple(files)


def column_list(key: str, value: Any) -> tuple[Column, ...]:
    """None, one column or a list of them, as a tuple."""
    if value is None:
        return ()
    columns = tuple(value) if is_list(value) else (value,)
    if any(type(column) not in (str, int) for column in columns):
        raise InputError(f"{key} must be a list of columns' names or numbers, not {value!r}")
    return columns


def _of_type(kind: Any, wanted: str) -> _ValueCheck:
    def check(key: str, value: Any) -> Any:
        if isinstance(value, bool) or not isinstance(value, kind):
            raise InputError(f"{key} must be {wanted}, not {shown(value)}")
        return value

    return check


_text = _of_type(str, "text")


def _name(key: str, value: Any) -> str:
    name = str(_of_type(str | int, "text")(key, value))
    if not name.strip():
        raise InputError("name is empty")
    return name


def _count(key: str, value: Any) -> int:
    if _of_type(int, "a whole number")(key, value) < 1:
        raise InputError(f"{key} must be at least 1, not {value}")
    return value


def _format(key: str, value: Any) -> str:
    return one_of(*SUFFIXES)(key, _text(key, value))


def _separator(key: str, value: Any) -> str:
    separator = _SEPARATOR_NAMES.get(_text(key, value), value)
    if separator != WHITESPACE and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f"separator must be one character, comma, semicolon, tab or whitespace, not {separator!r}")
    return separator


def _decimal(key: str, value: Any) -> str:
    if _text(key, value) not in _DECIMAL_MARKS:
        raise unknown(key, value, ("point", "comma"))
    return _DECIMAL_MARKS[value]


def _encoding(key: str, value: Any) -> str:
    encoding = _text(key, value) or Dialect.encoding
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(f"unknown encoding {encoding!r}; use a name such as utf-8, utf-16 or cp1252") from None
    return encoding


def _cell(key: str, value: Any) -> str:
    """A cell's text. YAML makes something else of null, yes and no unless they are in quotes."""
    return str(_of_type(str | int | float, "words or numbers, with quotes around null, yes and no")(key, value)).strip()


def _markers(key: str, value: Any) -> tuple[str, ...]:
    return tuple(_cell(key, marker) for marker in (value if is_list(value) else [value]))


def _missing(key: str, value: Any) -> tuple[str, ...] | dict[Column, tuple[str, ...]]:
    if isinstance(value, Mapping):
        return {column: _markers(key, value[column]) for column in column_list(key, list(value))}
    return _markers(key, value)


def _dates(key: str, value: Any) -> dict[Column, str]:
    if not isinstance(value, Mapping):
        return dict.fromkeys(column_list(key, value), ISO)
    for spelling in value.values():
        try:
            if spelling != ISO and "%" not in _text(key, spelling):
                raise ValueError("it has no %")
            pd.to_datetime(["1"], format=spelling, errors="coerce")
        except (ValueError, re.error) as error:
            raise InputError(f"dates: {spelling!r} is no spelling such as '%d/%m/%Y' or {ISO}: {error}") from None
    return {column: value[column] for column in column_list(key, list(value))}


def _test_labels(key: str, value: Any) -> dict[str, str]:
    pairs = _of_type(Mapping, "a mapping from the test file's labels to classes")(key, value)
    renamed = {_cell(key, old): _cell(key, new) for old, new in pairs.items()}
    if not all(renamed.values()):
        raise InputError("test_labels must give a class for each label, and one is empty")
    return renamed


VALUE_CHECKS: dict[str, _ValueCheck] = {
    "name": _name,
    "_target_": _of_type(str, "a function's dotted name, such as sklearn.datasets.load_iris"),
    "arguments": _of_type(Mapping, "a mapping of the function's arguments"),
    "synthetic": _of_type(Mapping, "a mapping of examples, classes and features"),
    **dict.fromkeys(("rows", "examples", "classes", "features"), _count),
    **dict.fromkeys(("label", "groups"), _of_type(str | int, "a column's name or number")),
    **dict.fromkeys(("drop", "categorical", "keep"), column_list),
    "dates": _dates,
    "missing": _missing,
    "unlabelled": one_of("refuse", "drop"),
    "join": one_of("id", "position"),
    "spelling": one_of("loose", "exact"),
    "copies": one_of("together", "apart"),
    "test_labels": _test_labels,
    "format": _format,
    "quotes": flag,
    "separator": _separator,
    "decimal": _decimal,
    "header": lambda key, value: value if isinstance(value, bool) else _count(key, value),
    "encoding": _encoding,
    "sheet": _of_type(str | int, "a sheet's name or number"),
    "sparse": flag,
}
