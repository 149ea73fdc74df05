"""One sweep's runs in a store: which are current, and the least change that makes the others so."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from marginbench._outputs.mlflow.records import ADDED_TAGS, RunRecord, metrics_fingerprint
from marginbench._outputs.mlflow.runs import FINGERPRINT_TAG, PARENT_TAG, SWEEP_TAG, RunAmendment, StoredRun
from marginbench._outputs.mlflow.store import Store


class SweepRuns:
    """A sweep's runs in the store: read once, then kept up to date as they are written.

    The parent is the run of the sweep itself. Each configuration has a child run. After an error this no longer
    knows what the store holds, and must be read again.
    """

    def __init__(self, store: Store, sweep_id: str, name: str) -> None:
        self.store = store
        self._tags, self._name = {SWEEP_TAG: sweep_id}, name
        self._parents: list[StoredRun] = []
        self._children: dict[str, list[StoredRun]] = {}
        for run in store.runs.of_sweep(sweep_id):
            if run.configuration is None:
                self._parents.append(run)
            else:
                self._children.setdefault(run.configuration, []).append(run)

    def parent(self) -> StoredRun:
        if not self._parents:
            self._parents.append(self.store.create(self._name, self._tags))
        return self._parents[0]

    def open_parent(self) -> None:
        """Mark the parent as RUNNING, under the folder's present name."""
        self.store.reopen(self.parent().id, self._name)
        self._parents[0] = replace(self.parent(), status="RUNNING")

    def choose_parent(self, sweep: RunRecord) -> StoredRun:
        """Choose a parent run that has the sweep's metrics or has none, or else create one.

        Metrics cannot be removed from a run, so a parent with other exponents has to be replaced. The last digits of a
        fit vary between CPUs and can change its fingerprint, so the values are compared before a parent is given up.
        """
        suitable = (
            run for run in self._parents if _can_take_metrics(run, sweep) or self.store.has_metrics_of(run, sweep)
        )
        parent = next(suitable, None)
        if parent is None:
            notes = self.store.notes(self._parents[0].id) if self._parents else {}
            parent = self.store.create(self._name, {**notes, **self._tags})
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
        return configuration in self._children

    def is_current(self, configuration: str, record: RunRecord) -> bool:
        runs = self._children.get(configuration, [])
        return len(runs) == 1 and _matches(runs[0], record) and runs[0].name == record.name

    def put(self, records: Mapping[str, RunRecord]) -> None:
        """Leave exactly one run for each of these configurations, keeping one that holds the same values."""
        stored = {name: self._children[name] for name in records if name in self._children}
        unlike = [run.id for name, runs in stored.items() for run in runs if not _matches(run, records[name])]
        names = self.store.runs.names(unlike) if unlike else {}
        kept = {name: run for name, runs in stored.items() if (run := _run_to_keep(runs, records[name], names))}
        if others := [run for name, runs in stored.items() for run in runs if run is not kept.get(name)]:
            self.store.runs.retire(others)
        if kept:
            self.store.runs.amend([_amendment(run, records[name], names) for name, run in kept.items()])
        for name, run in kept.items():
            self._children[name] = [replace(run, name=records[name].name, fingerprint=records[name].fingerprint)]
        if new := {name: record for name, record in records.items() if name not in kept}:
            self._create(new)

    def _create(self, records: Mapping[str, RunRecord]) -> None:
        parent = self.parent().id
        tagged = [
            replace(record, tags={**self._tags, PARENT_TAG: parent, **record.tags, FINGERPRINT_TAG: record.fingerprint})
            for record in records.values()
        ]
        for (configuration, record), run_id in zip(records.items(), self.store.runs.create(tagged), strict=True):
            run = StoredRun(
                id=run_id,
                name=record.name,
                status=record.status,
                configuration=configuration,
                parent=parent,
                fingerprint=record.fingerprint,
            )
            self._children[configuration] = [run]

    def strays(self, configurations: Collection[str]) -> list[StoredRun]:
        """The runs of these configurations that are under a parent which was replaced or deleted."""
        parent = self.parent().id
        return [run for name in configurations for run in self._children[name] if run.parent != parent]

    def adopt(self, strays: Sequence[StoredRun]) -> None:
        self.store.runs.amend([RunAmendment(id=run.id, tags={PARENT_TAG: self.parent().id}) for run in strays])

    def superseded(self, configurations: Collection[str]) -> list[StoredRun]:
        """The runs of all other configurations, which have left the tables, and the parents that were replaced."""
        gone = [run for name, runs in self._children.items() if name not in configurations for run in runs]
        return gone + self._parents[1:]


def _run_to_keep(runs: Sequence[StoredRun], record: RunRecord, names: Mapping[str, set[str]]) -> StoredRun | None:
    """A run with the record's values, or else one from before a measure or a label was added, which can gain it."""
    same = next((run for run in runs if _matches(run, record)), None)
    return same or next((run for run in runs if _matches(run, record.within(names[run.id]))), None)


def _amendment(run: StoredRun, record: RunRecord, names: Mapping[str, set[str]]) -> RunAmendment:
    name = record.name if run.name != record.name else None  # a wider grid needs longer names
    if run.fingerprint == record.fingerprint:
        return RunAmendment(id=run.id, name=name)
    tags = {**{tag: record.tags[tag] for tag in ADDED_TAGS if tag in record.tags}, FINGERPRINT_TAG: record.fingerprint}
    added = record.within({*(point.key for point in record.metrics), *record.params} - names[run.id])
    return RunAmendment(id=run.id, name=name, tags=tags, added=added)


def _can_take_metrics(parent: StoredRun, sweep: RunRecord) -> bool:
    """Whether the parent has no metrics yet, or was last given these very ones."""
    return parent.fingerprint in (metrics_fingerprint(sweep), "", None)


def _matches(run: StoredRun, record: RunRecord) -> bool:
    return (run.fingerprint, run.status) == (record.fingerprint, record.status)
