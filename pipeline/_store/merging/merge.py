"""Merging sweeps' folders into one, in a single transaction of the target's ledger."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import yaml

from marginbench._store import model
from marginbench._store.folder import locked, write_config
from marginbench._store.ledger import DamagedLedgerError, Ledger, ledger_path, repair_if_damaged
from marginbench._store.merging.configurations import (
    add_run,
    exclusion_conflicts,
    locate_conflicts,
    merge_configurations,
)
from marginbench._store.merging.findings import MergeFindings
from marginbench._store.merging.layout import arrange
from marginbench._store.merging.reader import FolderReader, RunRow
from marginbench._store.merging.records import merge_records
from marginbench._store.merging.snapshot import snapshot
from marginbench._store.progress import RunProgress, write_progress
from marginbench._store.schema import FILE
from marginbench._store.superseded import keep_superseded
from marginbench.tasks._common.errors import InputError


@contextmanager
def merged(folders: Sequence[Path], into: Path, say: Callable[[str], None]) -> Iterator[MergeFindings]:
    """Merge the folders into ``into``, which stays locked during the block so that its tables can be written.

    Every source is copied and checked before the target is created or changed. ``say`` is told of a repair.
    """
    with ExitStack() as lock:
        with ExitStack() as snapshots:
            sources = [snapshots.enter_context(snapshot(folder)) for folder in _sources(folders, into)]
            lock.enter_context(locked(into))
            _make_sound(into, say)
            with closing(Ledger(into)) as ledger, ledger.writing() as db:
                findings, removed = _merge(FolderReader(into, db), sources)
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


def _make_sound(folder: Path, say: Callable[[str], None]) -> None:
    """Create the target's ledger, or check it and repair it if need be."""
    try:
        with closing(Ledger(folder, create=True, say=say)) as ledger, ledger.writing() as db:
            FolderReader(folder, db).check_records()
    except DamagedLedgerError:
        repair_if_damaged(folder, say)


def _merge(target: FolderReader, sources: Sequence[FolderReader]) -> tuple[MergeFindings, list[str]]:
    """Returns the findings, and the ids of the target's own configurations that left its tables."""
    layout = arrange([own for reader in (target, *sources) for own in reader.configurations()])
    findings = MergeFindings(conflicts=exclusion_conflicts(target, layout))
    if removed := [own.id for own in layout.excluded if own.reader is target]:
        findings.superseded = keep_superseded(target.folder)
    latest = target.latest_run() or _adopt_config(target, sources)
    merge_records(target, sources, findings)
    merge_configurations(target, layout, findings)
    # The latest run says where the folder is published, so it must not be one that came with a configuration.
    if latest is not None and target.latest_run() != latest:
        add_run(target, latest)
    locate_conflicts(target, layout, findings.conflicts)
    return findings, removed


def _adopt_config(target: FolderReader, sources: Sequence[FolderReader]) -> RunRow | None:
    """Give a target with no config the first source's, detached from that source's MLflow store and study page."""
    for source in sources:
        if (first := source.latest_run()) is not None:
            adopted = first.for_folder(source.folder, target.folder)
            write_config(target.folder, yaml.safe_load(adopted.yaml))
            return adopted
    return None
