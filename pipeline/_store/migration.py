"""Converting a folder of ledger format 1. No other code knows what that format's rows held or lacked."""

import json
import os
import re
import sqlite3
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from marginbench._store import model
from marginbench._store.choices import TUNING
from marginbench._store.columns import COLUMNS, SELECTED_BY, without_secrets
from marginbench._store.connection import LedgerConnection, check_integrity, new_ledger, private_copy
from marginbench._store.entries import Entry
from marginbench._store.files import write_text
from marginbench._store.recorded import with_owner_mark
from marginbench._store.schema import BACKUP, TABLES, DamageError, Row, config_columns, config_from_yaml, dump, insert
from marginbench.tasks._common.nested import with_texts
from marginbench.tasks._common.secrets import Secrets, secrets_of
from marginbench.tasks._declarations import measures
from marginbench.tasks._declarations.confusion import Confusion
from marginbench.tasks._declarations.keys import FIRST_REVISION
from marginbench.tasks._families._base.collapse import Collapse, one_class_on_test
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._families.registry import AXES, declared_revisions, label_blind_defaults
from marginbench.tasks._worker.records import MEASURES

OLD_FILE, OLD_DESCRIPTION = "ledger.format-1.sqlite", "model.format-1.json"

_FROM_CONFUSION = [measure for measure in MEASURES.values() if measure.of == "confusion"]
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, yaml.YAMLError)
_NOTE = re.compile(r"(\d+) of \d+ inner solves (gave no model|gave no worst case), first (\w+)")
# In a `select` label, a space or a bar separates only outside the quotes of a text.
_QUOTED = r'"(?:\\.|[^"\\])*"'
_SELECTED_NAME, _CANDIDATE = re.compile(rf"([^ =]+)=((?:{_QUOTED}|[^ ])+)"), re.compile(rf"(?:{_QUOTED}|[^|])+")


def is_old(connection: LedgerConnection) -> bool:
    """Whether the ledger has format 1, whose tables had no checksums. The number in its header may be damaged."""
    found = connection.definitions()
    return "results" in found and not any("checksum" in words for words in found.values())


def convert(old: LedgerConnection, file: Path) -> None:
    """Write what a ledger of format 1 holds into ``file``, in today's format. Raises ``DamagedLedgerError``."""
    converter = RowConverter(old)
    with old.transaction() as source, new_ledger(file, like=old.path) as db:
        check_integrity(source)
        for table in TABLES:
            with closing(source.execute(f"SELECT * FROM {table}")) as rows:  # an open cursor would keep its lock
                insert(db, table, (converter(table, row) for row in rows))


def converted_copy(path: Path, scratch: Path) -> LedgerConnection:
    """A private copy of a ledger of any format in the folder ``scratch``, in today's format."""
    with closing(private_copy(path, scratch)) as copy:
        if not is_old(copy):
            return LedgerConnection(path, scratch / path.name)
        convert(copy, scratch / BACKUP)
    (scratch / path.name).unlink()
    return LedgerConnection(path, scratch / BACKUP)


def convert_model(old: LedgerConnection) -> None:
    """Complete the description of the folder's refitted model, or withdraw one that was chosen with the true labels."""
    folder = old.path.parent
    with suppress(OSError, *_MALFORMED):  # it then counts as missing or damaged
        about = json.loads((folder / model.DESCRIPTION).read_bytes())
        if label_blind_defaults(about["settings"]):
            (folder / model.DESCRIPTION).replace(folder / OLD_DESCRIPTION)
            return
        added: dict[str, Any] = {}
        if "sha256" not in about:
            files = [folder / model.PICKLE, *filter(Path.is_file, (folder / model.CODE).rglob("*.py"))]
            added["sha256"] = {path.relative_to(folder).as_posix(): model.checksum(path) for path in files}
        if model.HOLDS_SECRET not in about and _secrets(old).are_in((folder / model.PICKLE).read_bytes()):
            added[model.HOLDS_SECRET] = True
        if added:
            write_text(folder / model.DESCRIPTION, json.dumps(added | about, indent=2))


def _secrets(old: LedgerConnection) -> Secrets:
    """The credentials among the arguments of users' code, which format 1 recorded and its messages may repeat."""
    found: dict[str, str] = {}
    with suppress(sqlite3.Error, *_MALFORMED):  # the conversion meets that damage too
        for (config,) in old.db.execute("SELECT config FROM runs").fetchall():
            found |= secrets_of(json.loads(config), {}).stand_ins
    return Secrets(found)


class RowConverter:
    """Turns the rows of format 1 into today's. It must get the tables in the order of ``TABLES``.

    That format had no checksums, so a row counts as damaged only if marginbench cannot have written it.
    """

    def __init__(self, old: LedgerConnection) -> None:
        self._folder, self._hide = old.path.parent, _secrets(old).hide
        self._revisions: dict[int, Mapping[str, int]] = {}  # by run
        self._on_linux = True
        self._classifiers: set[str] = set()  # the ids of their configurations, and the keys of their folds

    def __call__(self, table: str, row: Row) -> Row:
        try:
            return getattr(self, f"_{table}")(*row)
        except _MALFORMED as error:
            raise DamageError(f"a row of its table `{table}` cannot be read") from error

    def _sweep(self, id_: str) -> Row:
        return (id_,)

    def _runs(self, id_: int, as_json: str, as_yaml: str, described: str) -> Row:
        config, environment = json.loads(as_json), json.loads(described)
        self._revisions[id_] = dict.fromkeys(declared_revisions(), FIRST_REVISION) | environment.get("revisions", {})
        self._on_linux = environment.get("platform", "Linux").startswith("Linux")
        # Before there was a mark, a config was trusted if its folder was still where it ran.
        ran_here = config.get("output") in (os.path.abspath(self._folder), os.path.realpath(self._folder))
        if ran_here and "owner_mark" not in config:
            as_json, as_yaml = config_columns(with_owner_mark(config_from_yaml(as_yaml), self._folder))
        return int(id_), as_json, as_yaml, dump({**environment, "revisions": self._revisions[id_]})

    def _datasets(self, name: str, description: str) -> Row:
        if not json.loads(description).keys() >= {"digest", "rows", "features", "class_names", "source"}:
            raise KeyError(name)
        return name, description

    def _configurations(self, id_: str, run: int, labelled: str, content: str, entries: str, kernels: str) -> Row:
        labels = _typed(json.loads(labelled))
        if "select" in labels:
            labels.setdefault(SELECTED_BY, measures.ACCURACY.name)
        if labels["family"] == "classifier":
            self._classifiers.add(id_)
        entry = Entry(
            id=id_,
            labels=labels,
            content=content,
            keys={},
            entries=dict(json.loads(entries)),
            kernel_names=list(json.loads(kernels)),
            candidates=_candidates(labels.get("select", "")),
        )
        revisions = self._revisions.get(run) or declared_revisions()  # a repair may have lost its run
        return entry.row(run, revisions, self._hide)

    def _cells(self, id_: str, repeat: int, fold: int, key: str | None, selected: str | None, note: str | None) -> Row:
        note, selected = note and self._hide(note), selected and dump(with_texts(json.loads(selected), self._hide))
        if key and id_ in self._classifiers:
            self._classifiers.add(key)
        if selected and TUNING not in (choice := _typed(json.loads(selected))) and (found := _NOTE.match(note or "")):
            # Of failed inner solves there was at first only this note, with their count and the first one's cause.
            count, lack, status = found.groups()
            first = {"status": status if lack == "gave no model" else lack, "message": note}
            failures = [first, *[{"status": lack}] * (int(count) - 1)]
            selected = dump({**choice, TUNING: {"inner_id": f"{key} {note}", "inner_failures": failures}})
        return id_, int(repeat), int(fold), key, selected, note

    def _results(self, id_: int, key: str, text: str) -> Row:
        record = upgraded_record(_typed(json.loads(text)), of_classifier=key in self._classifiers)
        Status(record["status"])
        if not self._on_linux and "peak_mb" in record:
            record.setdefault("exact_peak", False)
        return int(id_), key, dump(without_secrets(record, self._hide))


def _typed(values: dict[str, Any]) -> dict[str, Any]:
    """The values, if each fits the column that it is named after."""
    for name in values.keys() & COLUMNS.keys():
        kind, value = COLUMNS[name], values[name]
        fits = isinstance(value, int | float) and kind(value) == value if kind is int else isinstance(value, kind)
        if not (fits or value is None or (kind is float and isinstance(value, int))):
            raise TypeError(name)
    return values


def _candidates(select: str) -> dict[str, list[Any]]:
    """The values in a label such as ``c=0.1|1|10 kappa=scale|2``. An argument's value that is not JSON stays text."""

    def value(name: str, text: str) -> Any:
        axis = AXES.get(name)
        if axis is not None and axis.automatic and text == axis.default:
            return None
        try:
            return float(text) if axis is not None and axis.type is float else json.loads(text)
        except ValueError:
            return None if text == "null" else text

    found = _SELECTED_NAME.findall(select)
    return {name: [value(name, text) for text in _CANDIDATE.findall(values)] for name, values in found}


def upgraded_record(stored: Mapping[str, Any], *, of_classifier: bool = False) -> dict[str, Any]:
    """A record with the measures that it predates but that follow from what it holds."""
    record = {name: value for name, value in stored.items() if value is not None}
    record.setdefault("has_model", "accuracy" in record)
    if "prepare_seconds" in record:
        record.setdefault("timing_method", 1)
    # A user's classifier shares no work with other solves. No other stored time is sure to cover a whole fit.
    if of_classifier and "solve_seconds" in record:
        record.setdefault("fit_seconds", record["solve_seconds"])
    if cells := record.get("confusion"):
        if missing := [measure for measure in _FROM_CONFUSION if measure.name not in record]:
            confusion = Confusion.of_cells(cells)
            record |= {measure.name: measure.value(confusion) for measure in missing}
        if "roc_auc" in record and "class_areas" not in record:  # the fold's area stands for each of its classes
            record["class_areas"] = [[code, record["roc_auc"]] for code in sorted({true for true, _, _ in cells})]
        if "collapsed" not in record:
            collapse = _collapse(record)
            record |= {"collapsed": collapse is not None, "collapse": collapse and collapse.value}
    return {name: value for name, value in record.items() if value is not None}


def _collapse(record: Mapping[str, Any]) -> Collapse | None:
    """How the model collapsed, as far as its confusion counts and fused pairs show it."""
    true, predicted, counts = np.array(record["confusion"]).T
    if np.ptp(predicted) == 0 and one_class_on_test(true.repeat(counts), predicted.repeat(counts)):
        return Collapse.ONE_CLASS
    return Collapse.FUSED if record.get("fused_pairs") else None
