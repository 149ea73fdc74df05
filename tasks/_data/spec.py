"""One entry of the config's ``datasets``, checked and with its paths resolved."""

import glob
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeGuard

from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._common.errors import InputError, unknown
from marginbench.tasks._data.formats.options import SUFFIXES, WHITESPACE, Column, Dialect, format_of_name, stem
from marginbench.tasks._data.synthetic import check_synthetic

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": WHITESPACE, " ": WHITESPACE}

_SYNTHETIC_KEYS = ("name", "synthetic")
_SHIPPED_KEYS = ("name", "shipped", "rows", "groups", "drop", "views")
_FILE_KEYS = (
    *("name", "path", "label", "drop", "groups", "test", "rows", "views", "categorical", "keep"),
    *("format", "separator", "decimal", "header", "encoding", "sheet"),
)


@dataclass(frozen=True, kw_only=True)
class DatasetSpec:
    """Where a dataset comes from: one of ``shipped``, ``synthetic``, ``paths`` and ``view_files``.

    Attributes:
        synthetic: The arguments of ``synthetic`` other than the seed.
        paths, test: One table, or a FASTA file for each class.
        keep: Columns to use even if they look like row ids.
    """

    name: str
    shipped: str | None = None
    synthetic: Mapping[str, int] | None = field(default=None, hash=False)
    paths: tuple[Path, ...] = ()
    view_files: Mapping[str, Path] = field(default_factory=dict, hash=False)
    view_columns: Mapping[str, tuple[Column, ...]] = field(default_factory=dict, hash=False)
    test: tuple[Path, ...] = ()
    label: Column | None = None
    groups: Column | None = None
    drop: tuple[Column, ...] = ()
    categorical: tuple[Column, ...] = ()
    keep: tuple[Column, ...] = ()
    rows: int | None = None
    dialect: Dialect = field(default_factory=Dialect)


def parse_dataset(entry: str | Mapping[str, Any], *, folder: Path) -> DatasetSpec:
    """Check a shipped dataset's name, a path or a mapping. Relative paths start from ``folder``."""
    if isinstance(entry, str | os.PathLike):
        entry = _from_text(os.fspath(entry), folder)
    if not isinstance(entry, Mapping):
        raise InputError(f"a dataset is a name, a path or a mapping, not {entry!r}")
    try:
        _check_keys(entry, dict.fromkeys((*_FILE_KEYS, *_SHIPPED_KEYS, *_SYNTHETIC_KEYS)), "key")
        if entry.get("path") is not None or _views_are_files(entry.get("views")):
            return _files_spec(entry, folder)
        source = "synthetic" if "synthetic" in entry else entry.get("shipped", entry.get("name"))
        if source is None:
            raise InputError("it needs a path, or the name of a shipped dataset")
        if not isinstance(source, str) or source not in catalog("datasets"):
            raise InputError(f"no path is given, and {unknown('dataset', source, catalog('datasets'))}")
        return _synthetic_spec(entry) if source == "synthetic" else _shipped_spec(entry, source)
    except InputError as error:
        raise InputError(f"dataset {entry.get('name') or entry.get('path') or dict(entry)!r}: {error}") from None


def _from_text(text: str, folder: Path) -> dict[str, str]:
    if text in catalog("datasets"):
        return {"name": text}
    if any(mark in text for mark in "./\\*?") or (text and os.path.exists(folder / text)):
        return {"path": text}
    raise InputError(f"{unknown('dataset', text, catalog('datasets'))}, or the path of a file")


def _synthetic_spec(entry: Mapping[str, Any]) -> DatasetSpec:
    _check_keys(entry, _SYNTHETIC_KEYS, "key for synthetic data")
    defaults = catalog("datasets")["synthetic"]["synthetic"]
    given = _typed(entry, "synthetic", Mapping, "a mapping of examples, classes and features") or {}
    _check_keys(given, defaults, "key under synthetic")
    sizes = {key: _count(given, key) or default for key, default in defaults.items()}
    check_synthetic(**sizes)
    return DatasetSpec(name=_name(entry, "synthetic"), synthetic=sizes)


def _shipped_spec(entry: Mapping[str, Any], shipped: str) -> DatasetSpec:
    _check_keys(entry, _SHIPPED_KEYS, "key for a shipped dataset")
    own_groups = catalog("datasets")[shipped].get("groups")
    return DatasetSpec(
        name=_name(entry, shipped),
        shipped=shipped,
        groups=_groups(entry, own_groups),
        # With its grouping switched off, the column is still no feature.
        drop=_columns(entry, "drop") + ((own_groups,) if own_groups else ()),
        view_columns=_view_columns(entry),
        rows=_count(entry, "rows"),
    )


def _files_spec(entry: Mapping[str, Any], folder: Path) -> DatasetSpec:
    _check_keys(entry, _FILE_KEYS, "key for a file")
    view_files = _view_files(entry["views"], folder) if _views_are_files(entry.get("views")) else {}
    if view_files and (entry.get("path") is not None or entry.get("test") is not None):
        raise InputError("views that are files take neither path nor test; to use those, give views as columns")
    paths = _files(entry.get("path"), folder)
    files = paths or tuple(view_files.values())
    single_file = len(files) == 1 and not (isinstance(entry.get("path"), str) and (folder / entry["path"]).is_dir())
    return DatasetSpec(
        name=_name(entry, stem(files[0]) if single_file else files[0].parent.name),
        paths=paths,
        view_files=view_files,
        view_columns={} if view_files else _view_columns(entry),
        test=_files(entry.get("test"), folder),
        label=_typed(entry, "label", str | int, "a column's name or number"),
        groups=_groups(entry, None),
        drop=_columns(entry, "drop"),
        categorical=_columns(entry, "categorical"),
        keep=_columns(entry, "keep"),
        rows=_count(entry, "rows"),
        dialect=_dialect(entry),
    )


def _dialect(entry: Mapping[str, Any]) -> Dialect:
    if (file_format := _typed(entry, "format", str, "text")) not in (None, *SUFFIXES):
        raise unknown("format", file_format, SUFFIXES)
    separator = _typed(entry, "separator", str, "text")
    separator = _SEPARATOR_NAMES.get(separator, separator)
    if separator not in (None, WHITESPACE) and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f"separator must be one character, comma, semicolon, tab or whitespace, not {separator!r}")
    decimal = _typed(entry, "decimal", str, "text")
    decimal = {"point": ".", "comma": ","}.get(decimal, decimal)
    if decimal not in (None, ".", ","):
        raise unknown("decimal", decimal, ("point", "comma"))
    encoding = _typed(entry, "encoding", str, "text") or Dialect.encoding
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(f"unknown encoding {encoding!r}; use a name such as utf-8, utf-16 or cp1252") from None
    return Dialect(
        format=file_format,
        separator=separator,
        decimal=decimal,
        header=entry["header"] if isinstance(entry.get("header"), bool) else _count(entry, "header"),
        encoding=encoding,
        sheet=_typed(entry, "sheet", str | int, "a sheet's name or number"),
    )


def _files(value: object, folder: Path) -> tuple[Path, ...]:
    """The files behind a path, a folder, a glob or a list of those."""
    if value is None:
        return ()
    if _is_list(value) and value:
        return tuple(dict.fromkeys(path for item in value for path in _files(item or "", folder)))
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


def _views_are_files(views: object) -> bool:
    if isinstance(views, Mapping):
        return any(isinstance(view, str | os.PathLike) for view in views.values())
    return views is not None


def _view_files(views: Any, folder: Path) -> dict[str, Path]:
    if not isinstance(views, Mapping):
        files = _files(views, folder)
        if len(named := {stem(path): path for path in files}) < len(files):
            raise InputError("two views' files have the same name; give views as {name: file}")
        return named
    named = {}
    for name, value in views.items():
        if _is_list(value) or len(files := _files(value, folder)) != 1:
            raise InputError(f"view {name!r}: either every view is one file, or every view is a list of columns")
        named[str(name)] = files[0]
    return named


def _view_columns(entry: Mapping[str, Any]) -> dict[str, tuple[Column, ...]]:
    views = entry.get("views") or {}
    columns = {str(name): _columns(views, name) for name in views}
    if empty := [name for name in columns if not columns[name]]:
        raise InputError(f"view {empty[0]!r} has no columns")
    return columns


def _groups(entry: Mapping[str, Any], default: str | None) -> Column | None:
    if "groups" not in entry or (entry["groups"] is True and default):
        return default
    return None if entry["groups"] is False else _typed(entry, "groups", str | int, "a column's name or number")


def _columns(entry: Mapping[str, Any], key: str) -> tuple[Column, ...]:
    if (value := entry.get(key)) is None:
        return ()
    columns = tuple(value) if _is_list(value) else (value,)
    if any(type(column) not in (str, int) for column in columns):
        raise InputError(f"{key} must be a list of columns' names or numbers, not {value!r}")
    return columns


def _name(entry: Mapping[str, Any], default: str) -> str:
    name = _typed(entry, "name", str | int, "text")
    if name is not None and not str(name).strip():
        raise InputError("name is empty")
    return default if name is None else str(name)


def _count(entry: Mapping[str, Any], key: str) -> int | None:
    count = _typed(entry, key, int, "a whole number")
    if count is not None and count < 1:
        raise InputError(f"{key} must be at least 1, not {count}")
    return count


def _typed(entry: Mapping[str, Any], key: str, kind: Any, wanted: str) -> Any:
    value = entry.get(key)
    if value is not None and (isinstance(value, bool) or not isinstance(value, kind)):
        raise InputError(f"{key} must be {wanted}, not {value!r}")
    return value


def _is_list(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _check_keys(entry: Mapping[str, Any], allowed: Collection[str], what: str) -> None:
    for key in entry:
        if key not in allowed:
            raise unknown(what, key, allowed)
