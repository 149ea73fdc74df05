"""Merging sweeps' folders into one, in a single transaction of the target's ledger."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from marginbench._store import model
from marginbench._store.folder import locked, write_config
from marginbench._store.ledger import Ledger, ledger_path
from marginbench._store.merging.configurations import Shown, add_run, arrange, merge_configurations
from marginbench._store.merging.findings import Conflict, ConflictKind, MergeFindings
from marginbench._store.merging.folders import MergedFolder
from marginbench._store.merging.records import merge_records
from marginbench._store.migration import converted_copy
from marginbench._store.progress import RunProgress, write_progress
from marginbench._store.schema import FILE, config_from_yaml, last_id
from marginbench._store.superseded import keep_superseded
from marginbench._store.upkeep import make_sound
from marginbench.tasks._common.errors import InputError


@contextmanager
def merged(folders: Sequence[Path], into: Path, say: Callable[[str], None]) -> Iterator[MergeFindings]:
    """Merge the folders into ``into``, which stays locked during the block so that its tables can be written.

    Every source is copied and checked before the target is created or changed. ``say`` is told of a repair.
    """
    with ExitStack() as lock:
        with ExitStack() as copies:
            sources = [copies.enter_context(_checked_copy(folder)) for folder in _sources(folders, into)]
            lock.enter_context(locked(into))
            make_sound(into, say)
            with closing(Ledger(into, create=True, say=say)) as ledger, ledger.writing() as db:
                findings, removed = _merge(MergedFolder(into, db), sources)
        if findings.added or findings.improved:
            write_progress(into, RunProgress())  # what its latest run had left may now be answered
        if removed and (reason := model.reason_not_to_use(into, removed)):
            model.withdraw(into)
            findings.withdrawn = reason
        yield findings


def _sources(folders: Sequence[Path], into: Path) -> list[Path]:
    """Each folder once, without the target. Refuses a target that cannot be written without changing a source."""
    around = [parent for parent in into.resolve().parents if parent.exists()]
    sources: list[Path] = []
    for folder in folders:
        try:
            path = ledger_path(folder)
        except OSError as error:
            raise InputError(f"cannot read {folder}: {error}") from error
        if any(other.exists() and folder.samefile(other) for other in (into, *sources)):
            continue
        if any(map(folder.samefile, around)):
            raise InputError(f"{into} is inside {folder}, which a merge must leave untouched; choose another --into")
        if (into / FILE).exists() and path.samefile(into / FILE):
            raise InputError(f"{into / FILE} and {path} are links to one file; choose another --into")
        sources.append(folder)
    return sources


@contextmanager
def _checked_copy(folder: Path) -> Iterator[MergedFolder]:
    """A source as of one moment. Reading the file itself for the whole merge would stall a driver that runs there."""
    with (
        TemporaryDirectory(prefix="marginbench-") as scratch,
        closing(converted_copy(folder / FILE, Path(scratch))) as copy,
    ):
        copy.check()
        yield MergedFolder(folder, copy.db)


def _merge(target: MergedFolder, sources: Sequence[MergedFolder]) -> tuple[MergeFindings, list[str]]:
    """Returns the findings, and the ids of the target's own configurations that left its tables."""
    shown, excluded = arrange([target, *sources])
    findings = MergeFindings(conflicts=list(excluded.values()))
    if removed := [stored.entry.id for stored in excluded if stored.ledger is target]:
        findings.superseded = keep_superseded(target.folder)
        target.db.executemany("DELETE FROM configurations WHERE id = ?", [(id_,) for id_ in removed])
        target.db.executemany("DELETE FROM cells WHERE configuration = ?", [(id_,) for id_ in removed])
    if (latest := target.run(last_id(target.db, "runs"))) is None:
        runs = (source.run(last_id(source.db, "runs"), target.folder) for source in sources)
        if latest := next(filter(None, runs), None):
            write_config(target.folder, config_from_yaml(latest[1]))
    merge_records(target, sources, findings)
    merge_configurations(target, shown, findings)
    # The latest run says where the folder is published, so it must not be one that came with a configuration.
    if target.run(last_id(target.db, "runs")) != latest:
        add_run(target, latest)
    _locate_conflicts(target, shown, findings.conflicts)
    return findings, removed


def _locate_conflicts(target: MergedFolder, shown: Shown, conflicts: Sequence[Conflict]) -> None:
    """Fill in the configuration and fold of each conflict between results, if its key has a row in the tables."""
    by_key = defaultdict(list)
    for conflict in conflicts:
        if conflict.kind is ConflictKind.RESULT:
            by_key[conflict.key].append(conflict)
    labels = {stored.entry.id: stored.entry.labels for stored in shown}
    for id_, repeat, fold, key in target.db.execute("SELECT configuration, repeat, fold, key FROM cells"):
        for conflict in by_key.pop(key, ()):
            conflict.configuration, conflict.labels, conflict.place = id_, labels[id_], (repeat, fold)
