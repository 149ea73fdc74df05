"""One entry of the config's ``datasets``, checked and with its paths resolved."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._common.errors import InputError, unknown
from marginbench.tasks._data.formats.options import Column, Dialect, stem
from marginbench.tasks._data.function import DatasetFunction
from marginbench.tasks._data.settings import VALUE_CHECKS, check_keys, column_list, find_files, is_list
from marginbench.tasks._data.synthetic import check_synthetic

_SYNTHETIC_KEYS = ("name", "synthetic")
_SHIPPED_KEYS = ("name", "shipped", "rows", "groups", "drop", "views", "copies")
_DIALECT_KEYS = tuple(item.name for item in fields(Dialect))
# The keys for files that the spec holds just as they were checked.
_COMMON_KEYS = ("drop", "categorical", "keep", "rows", "spelling", "copies")
_TABLE_KEYS = ("label", *_COMMON_KEYS, "dates", "missing", "unlabelled", "test_labels", "join")
_FILE_KEYS = ("name", "path", "groups", "test", "views", *_TABLE_KEYS, *_DIALECT_KEYS)
# Beside ``_target_``, every other key is an argument of the function.
_FUNCTION_KEYS = ("name", "_target_", "arguments", "groups", "views", *_COMMON_KEYS)

# The entry of a function's Bunch that holds its groups.
RETURNED_GROUPS = "groups"


@dataclass(frozen=True, kw_only=True)
class DatasetSpec:
    """Where a dataset comes from: one of ``shipped``, ``synthetic``, ``function``, ``paths`` and ``view_files``.

    Attributes:
        synthetic: The arguments of ``synthetic`` other than the seed.
        paths, test: One table, or a FASTA file for each class.
        keep: Columns to use as they are, even if they would be left out or made constant.
        dates: Columns to read as numbers of days, each with the spelling of its dates.
        missing: The markers of a missing cell, for all columns or for some; None for the usual ones.
        unlabelled: What to do with a row that has no label: ``refuse`` or ``drop``. If None, it is a doubt.
        test_labels: The class that each of these labels stands for in the test file.
        spelling: ``loose`` or ``exact``: whether Oak and oak are one word. If None, that is a doubt.
        copies: ``together`` or ``apart``: whether identical rows stay on one side of every split.
        join: How the rows of views in files are paired: by ``id`` or by ``position``.
        entry, folder: What it was parsed from, to be parsed again with the answers to doubts.
        returned_groups: Whether to use any groups that the function returns; false once the entry sets ``groups``.
    """

    name: str
    shipped: str | None = None
    synthetic: Mapping[str, int] | None = field(default=None, hash=False)
    function: DatasetFunction | None = None
    paths: tuple[Path, ...] = ()
    view_files: Mapping[str, Path] = field(default_factory=dict, hash=False)
    view_columns: Mapping[str, tuple[Column, ...]] = field(default_factory=dict, hash=False)
    test: tuple[Path, ...] = ()
    label: Column | None = None
    groups: Column | None = None
    returned_groups: bool = False
    drop: tuple[Column, ...] = ()
    categorical: tuple[Column, ...] = ()
    keep: tuple[Column, ...] = ()
    dates: Mapping[Column, str] = field(default_factory=dict, hash=False)
    missing: tuple[str, ...] | Mapping[Column, tuple[str, ...]] | None = field(default=None, hash=False)
    unlabelled: str | None = None
    test_labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    spelling: str | None = None
    copies: str | None = None
    rows: int | None = None
    join: str | None = None
    dialect: Dialect = field(default_factory=Dialect)
    entry: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    folder: Path = field(default=Path(), compare=False, repr=False)


def parse_dataset(entry: str | Mapping[str, Any], *, folder: Path) -> DatasetSpec:
    """Check a shipped dataset's name, a path or a mapping. Relative paths start from ``folder``."""
    if isinstance(entry, str | os.PathLike):
        entry = _from_text(os.fspath(entry), folder)
    if not isinstance(entry, Mapping):
        raise InputError(f"a dataset is a name, a path or a mapping, not {entry!r}")
    try:
        return replace(_spec(entry, folder), entry=entry, folder=folder)
    except InputError as error:
        called = entry.get("name") or entry.get("_target_") or entry.get("path") or dict(entry)
        raise InputError(f"dataset {called!r}: {error}") from None


def _spec(entry: Mapping[str, Any], folder: Path) -> DatasetSpec:
    if "_target_" in entry:
        return _function_spec(entry)
    check_keys(entry, dict.fromkeys((*_FILE_KEYS, *_SHIPPED_KEYS, *_SYNTHETIC_KEYS, "_target_")), "key")
    if entry.get("path") is not None or _views_are_files(entry.get("views")):
        return _files_spec(entry, folder)
    source = "synthetic" if "synthetic" in entry else entry.get("shipped", entry.get("name"))
    if source is None:
        raise InputError("it needs a path, a _target_, or the name of a shipped dataset")
    if not isinstance(source, str) or source not in catalog("datasets"):
        raise InputError(f"no path is given, and {unknown('dataset', source, catalog('datasets'))}")
    return _synthetic_spec(entry) if source == "synthetic" else _shipped_spec(entry, source)


def _from_text(text: str, folder: Path) -> dict[str, str]:
    """The mapping that a bare name or path stands for."""
    if text in catalog("datasets"):
        return {"name": text}
    if any(mark in text for mark in "./\\*?") or (text and os.path.exists(folder / text)):
        return {"path": text}
    raise InputError(f"{unknown('dataset', text, catalog('datasets'))}, or the path of a file")


def _synthetic_spec(entry: Mapping[str, Any]) -> DatasetSpec:
    check_keys(entry, _SYNTHETIC_KEYS, "key for synthetic data")
    defaults = catalog("datasets")["synthetic"]["synthetic"]
    given = _given(entry, "synthetic").get("synthetic", {})
    check_keys(given, defaults, "key under synthetic")
    sizes = defaults | _given(given, *defaults)
    check_synthetic(**sizes)
    return DatasetSpec(name=_name(entry, "synthetic"), synthetic=sizes)


def _shipped_spec(entry: Mapping[str, Any], shipped: str) -> DatasetSpec:
    check_keys(entry, _SHIPPED_KEYS, "key for a shipped dataset")
    own_groups = catalog("datasets")[shipped].get("groups")
    return DatasetSpec(
        name=_name(entry, shipped),
        shipped=shipped,
        groups=_groups(entry, own_groups),
        # The column of groups must not become a feature when the user switches grouping off.
        drop=column_list("drop", entry.get("drop")) + ((own_groups,) if own_groups else ()),
        view_columns=_view_columns(entry),
        **_given(entry, "rows", "copies"),
    )


def _function_spec(entry: Mapping[str, Any]) -> DatasetSpec:
    target = VALUE_CHECKS["_target_"]("_target_", entry["_target_"])
    if _views_are_files(entry.get("views")):
        raise InputError("a function's views are lists of its columns, as in views: {size: [length, mass]}")
    inline = {key: value for key, value in entry.items() if key not in _FUNCTION_KEYS}
    arguments = {**inline, **_given(entry, "arguments").get("arguments", {})}
    default_name = re.split("[.:]", target)[-1]
    if default_name == "fetch_openml":
        # Its argument and our key both name the dataset, so either stands for the other.
        if entry.get("name") is not None and "name" not in arguments and arguments.get("data_id") is None:
            arguments["name"] = _name(entry, default_name)
        default_name = str(arguments.get("name") or f"openml-{arguments.get('data_id')}")
    withheld = tuple(key for key in _FUNCTION_KEYS if key in entry)
    return DatasetSpec(
        name=_name(entry, default_name),
        function=DatasetFunction(target=target, arguments=arguments, withheld=withheld),
        groups=_groups(entry, RETURNED_GROUPS) if "groups" in entry else None,
        returned_groups="groups" not in entry,
        view_columns=_view_columns(entry),
        **_given(entry, *_COMMON_KEYS),
    )


def _files_spec(entry: Mapping[str, Any], folder: Path) -> DatasetSpec:
    check_keys(entry, _FILE_KEYS, "key for a file")
    view_files = _view_files(entry["views"], folder) if _views_are_files(entry.get("views")) else {}
    if view_files and (entry.get("path") is not None or entry.get("test") is not None):
        raise InputError("views that are files take neither path nor test; to use those, give views as columns")
    if entry.get("test_labels") and entry.get("test") is None:
        raise InputError("test_labels renames the labels of a test file, and no test is given")
    if entry.get("join") and not view_files:
        raise InputError("join pairs the rows of views that are files, and there are none")
    paths = find_files(entry.get("path"), folder)
    files = paths or tuple(view_files.values())
    single_file = len(files) == 1 and not (isinstance(entry.get("path"), str) and (folder / entry["path"]).is_dir())
    return DatasetSpec(
        name=_name(entry, stem(files[0]) if single_file else files[0].parent.name),
        paths=paths,
        view_files=view_files,
        view_columns={} if view_files else _view_columns(entry),
        test=find_files(entry.get("test"), folder),
        groups=_groups(entry, None),
        **_given(entry, *_TABLE_KEYS),
        dialect=Dialect(**_given(entry, *_DIALECT_KEYS)),
    )


def _views_are_files(views: object) -> bool:
    if isinstance(views, Mapping):
        return any(isinstance(view, str | os.PathLike) for view in views.values())
    return views is not None


def _view_files(views: Any, folder: Path) -> dict[str, Path]:
    if not isinstance(views, Mapping):
        files = find_files(views, folder)
        if len(named := {stem(path): path for path in files}) < len(files):
            raise InputError("two views' files have the same name; give views as {name: file}")
        return named
    named = {}
    for name, value in views.items():
        if is_list(value) or len(files := find_files(value, folder)) != 1:
            raise InputError(f"view {name!r}: either every view is one file, or every view is a list of columns")
        named[str(name)] = files[0]
    return named


def _view_columns(entry: Mapping[str, Any]) -> dict[str, tuple[Column, ...]]:
    views = entry.get("views") or {}
    columns = {str(name): column_list(name, views[name]) for name in views}
    if empty := [name for name in columns if not columns[name]]:
        raise InputError(f"view {empty[0]!r} has no columns")
    return columns


def _groups(entry: Mapping[str, Any], default: str | None) -> Column | None:
    """The column of groups. ``default`` is the dataset's own, which ``groups: false`` switches off."""
    if "groups" not in entry or (entry["groups"] is True and default):
        return default
    return None if entry["groups"] is False else _given(entry, "groups").get("groups")


def _name(entry: Mapping[str, Any], default: str) -> str:
    return _given(entry, "name").get("name", default)


def _given(entry: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    """The checked values of those ``keys`` that the entry sets. A null leaves the key at its default."""
    return {key: VALUE_CHECKS[key](key, entry[key]) for key in keys if entry.get(key) is not None}
