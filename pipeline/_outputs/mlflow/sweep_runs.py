"""One sweep's runs in a store: which are current, and the least change that makes the others so."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from marginbench._outputs.mlflow.records import ADDED_TAGS, RunRecord, metrics_fingerprint
from marginbench._outputs.mlflow.run_names import is_renamed
from marginbench._outputs.mlflow.runs import (
    CONFIGURATION_TAG,
    FINGERPRINT_TAG,
    NAME_TAG,
    PARENT_TAG,
    RETIRED,
    SWEEP_TAG,
    Held,
    RunAmendment,
    StoredRun,
)
from marginbench._outputs.mlflow.store import Store

_ByConfiguration = dict[str | None, list[StoredRun]]  # None has the sweep's own runs


class SweepRuns:
    """A sweep's runs in the store: read once, then kept up to date as they are written.

    The parent is the run of the sweep itself. Each configuration has a child run. What a user did to them stands: a
    run keeps the name that they gave it, and one that they deleted is not made again for the same results.

    After an error this no longer knows what the store holds, and must be read again.
    """

    def __init__(self, store: Store, sweep_id: str, name: str, owner_tags: Mapping[str, str]) -> None:
        self.store, self.sweep_id = store, sweep_id
        self._name, self._parent_tags = name, {**owner_tags, SWEEP_TAG: sweep_id}
        self._parents: list[StoredRun] = []
        self._children: _ByConfiguration = {}
        self._deleted: _ByConfiguration = {}  # by a user. Those that we delete are RETIRED
        for run in store.runs.of_sweep(sweep_id):
            if run.is_deleted:
                if run.fingerprint != RETIRED:
                    self._deleted.setdefault(run.configuration, []).append(run)
            elif run.configuration is None:
                self._parents.append(run)
            else:
                self._children.setdefault(run.configuration, []).append(run)

    @property
    def parent_was_deleted(self) -> bool:
        """Whether a user deleted the parent, and no new child has needed another since."""
        return not self._parents and None in self._deleted

    def parent(self) -> StoredRun:
        if not self._parents:
            self._parents.append(self._new_parent())
        return self._parents[0]

    def _new_parent(self) -> StoredRun:
        """It has the name and the description that a user gave to the present one."""
        notes = self.store.notes(self._parents[0].id) if self._parents else {}
        tags = {**notes, **self._parent_tags, NAME_TAG: self._name}
        return self.store.create(_name_for(self._parents, self._name), tags)

    def open_parent(self) -> None:
        """Mark the parent as RUNNING, and as this folder's under its present name."""
        parent = self.parent()
        name = _name_for([parent], self._name)
        self.store.reopen(parent.id)
        self.store.runs.amend([RunAmendment(id=parent.id, name=name, tags={**self._parent_tags, NAME_TAG: self._name})])
        self._parents[0] = replace(parent, status="RUNNING", name=name, given_name=self._name)

    def choose_parent(self, sweep: RunRecord) -> StoredRun:
        """Choose a parent run that has the sweep's metrics or has none, or else create one.

        Metrics cannot be removed from a run, so a parent with other exponents has to be replaced. The last digits of a
        fit vary between CPUs and can change its fingerprint, so the values are compared before a parent is given up.
        """
        suitable = (
            run for run in self._parents if _can_take_metrics(run, sweep) or self.store.has_metrics_of(run, sweep)
        )
        parent = next(suitable, None) or self._new_parent()
        self._parents = [parent, *(run for run in self._parents if run.id != parent.id)]
        return parent

    def fill_parent(self, sweep: RunRecord) -> None:
        """Write the sweep's tags and metrics to the run that ``choose_parent`` chose, without repeating a point."""
        parent = self.parent()
        if not _can_take_metrics(parent, sweep):  # then it was chosen because it has them already, apart from rounding
            self.store.tag(parent.id, sweep.tags)
            return
        self.store.tag(parent.id, {**sweep.tags, FINGERPRINT_TAG: metrics_fingerprint(sweep)})
        # MLflow ignores a repeated point only if every digit agrees. That holds for the measured costs, whose step is
        # their size. It does not hold for fitted values, at step 0, so those that the run has are not sent again.
        logged = self.store.metric_keys(parent.id)
        points = [point for point in sweep.metrics if point.step > 0 or point.key not in logged]
        self.store.fill(parent.id, replace(sweep, metrics=points))

    def has_run(self, configuration: str) -> bool:
        return configuration in self._children or configuration in self._deleted

    def outdated(self, records: Mapping[str, RunRecord]) -> list[str]:
        """The configurations whose runs must be made or changed."""
        deleted, _ = self._holding({name: records[name] for name in records.keys() - self._children}, self._deleted)
        return [name for name, record in records.items() if name not in deleted and not self._is_current(name, record)]

    def _is_current(self, configuration: str, record: RunRecord) -> bool:
        runs = self._children.get(configuration, [])
        return len(runs) == 1 and _matches(runs[0], record) and runs[0].name == _name_for(runs, record.name)

    def would_keep_all(self, parts: Iterable[Mapping[str, RunRecord]]) -> bool:
        """Whether publishing these records, which come in parts, would leave each configuration its run."""
        kept = {name for records in parts for name in self._holding(records, self._children)[0]}
        return kept >= {name for name, runs in self._children.items() if runs[-1].fingerprint != RETIRED}

    def _holding(
        self, records: Mapping[str, RunRecord], runs: _ByConfiguration
    ) -> tuple[dict[str, StoredRun], dict[str, Held]]:
        """For each record, any of the runs that holds its values. Also what those that differ from it hold."""
        stored = {name: runs[name] for name in records if name in runs}
        unlike = [run.id for name, found in stored.items() for run in found if not _matches(run, records[name])]
        held = self.store.runs.held(unlike) if unlike else {}
        return {name: run for name in stored if (run := _run_to_keep(stored[name], records[name], held))}, held

    def put(self, records: Mapping[str, RunRecord]) -> None:
        """Leave exactly one run for each of these configurations, keeping one that holds the same values."""
        kept, held = self._holding(records, self._children)
        if others := [run for name in records for run in self._children.get(name, ()) if run is not kept.get(name)]:
            self.store.runs.retire(others)
        if kept:
            self.store.runs.amend([_amendment(run, records[name], held) for name, run in kept.items()])
        for name, run in kept.items():
            self._remember(run.id, run.parent, records[name], _name_for([run], records[name].name))
        if new := {name: record for name, record in records.items() if name not in kept}:
            self._create(new)

    def _create(self, records: Mapping[str, RunRecord]) -> None:
        shared = {SWEEP_TAG: self.sweep_id, PARENT_TAG: self.parent().id}
        tagged = [
            replace(
                record,
                name=_name_for(self._children.get(configuration, ()), record.name),
                tags={**shared, **record.tags, FINGERPRINT_TAG: record.fingerprint, NAME_TAG: record.name},
            )
            for configuration, record in records.items()
        ]
        for record, written, run_id in zip(records.values(), tagged, self.store.runs.create(tagged), strict=True):
            self._remember(run_id, shared[PARENT_TAG], record, written.name)

    def _remember(self, run_id: str, parent: str | None, record: RunRecord, name: str) -> None:
        run = StoredRun(
            id=run_id,
            name=name,
            status=record.status,
            configuration=record.tags[CONFIGURATION_TAG],
            parent=parent,
            fingerprint=record.fingerprint,
            given_name=record.name,
        )
        self._children[run.configuration] = [run]

    def strays(self, configurations: Collection[str]) -> list[StoredRun]:
        """The runs of these configurations that are under a parent which was replaced or deleted."""
        parent = self.parent().id
        return [run for name in configurations for run in self._children.get(name, ()) if run.parent != parent]

    def adopt(self, strays: Sequence[StoredRun]) -> None:
        self.store.runs.amend([RunAmendment(id=run.id, tags={PARENT_TAG: self.parent().id}) for run in strays])

    def superseded(self, configurations: Collection[str]) -> list[StoredRun]:
        """The runs of all other configurations, which have left the tables, and the parents that were replaced."""
        gone = [run for name, runs in self._children.items() if name not in configurations for run in runs]
        return gone + self._parents[1:]


def _run_to_keep(runs: Sequence[StoredRun], record: RunRecord, held: Mapping[str, Held]) -> StoredRun | None:
    """A run with the record's values, or else one with its results from an earlier release, which can be amended."""
    same = next((run for run in runs if _matches(run, record)), None)
    return same or next((run for run in runs if _matches(run, record.as_held(held[run.id]))), None)


def _name_for(runs: Sequence[StoredRun], name: str) -> str:
    """The name that a user gave to one of the runs, or else ``name``."""
    return next((run.name for run in runs if is_renamed(run.name, run.given_name, name)), name)


def _amendment(run: StoredRun, record: RunRecord, held: Mapping[str, Held]) -> RunAmendment:
    name, tags = _name_for([run], record.name), {NAME_TAG: record.name}  # a wider grid needs longer names
    if run.fingerprint == record.fingerprint:
        return RunAmendment(id=run.id, name=name, tags=tags)
    tags |= {tag: record.tags[tag] for tag in ADDED_TAGS if tag in record.tags} | {FINGERPRINT_TAG: record.fingerprint}
    return RunAmendment(id=run.id, name=name, tags=tags, added=record.beyond(held[run.id]))


def _can_take_metrics(parent: StoredRun, sweep: RunRecord) -> bool:
    """Whether the parent has no metrics yet, or was last given these very ones."""
    return parent.fingerprint in (metrics_fingerprint(sweep), "", None)


def _matches(run: StoredRun, record: RunRecord) -> bool:
    return (run.fingerprint, run.status) == (record.fingerprint, record.status)
