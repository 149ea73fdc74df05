"""Counting a plan's fold-solves, each key once, and those of them that are still to run.

The keys of one method on one protocol differ only in their fold, so they are counted together as the bits of an
integer. On a new folder no key has to be computed.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from marginbench._plan.configuration import Configuration, Template
from marginbench._run import selection
from marginbench._run.resuming import is_due
from marginbench._store.results import configurations_frame
from marginbench.tasks._worker.job import Job

# Fold-solves that differ only in their fold: a name for their keys, a name for their solves, which is the same for
# those that differ only in scoring, the bits of their folds, and the bits of those that are to run.
_Group = tuple[Hashable, Hashable, int, int]


@dataclass(slots=True)
class _Counts:
    configurations: int = 0
    total: int = 0
    to_run: int = 0
    solves: int = 0


def count(configurations: Sequence[Configuration], outcomes: selection.Outcomes) -> pd.DataFrame:
    """A row for each template, with its labels and shape.

    It counts its ``configurations``, their ``total`` of fold-solves, those ``to_run``, and the solves ``planned``.
    """
    counted: dict[Hashable, int] = {}
    solving: dict[Hashable, int] = {}
    counts: dict[Template, _Counts] = defaultdict(_Counts)
    for configuration in configurations:
        own = counts[configuration.template]
        own.configurations += 1
        for keys, solves, folds, due in _groups(configuration, outcomes):
            new = _add(counted, keys, folds)
            own.total += new.bit_count()
            own.to_run += (new & due).bit_count()
            own.solves += _add(solving, solves, new & due).bit_count()
    labels = configurations_frame({**template.labels, "planned": own.solves} for template, own in counts.items())
    numbers = [
        {**vars(template.shape), "configurations": own.configurations, "total": own.total, "to_run": own.to_run}
        for template, own in counts.items()
    ]
    return pd.concat([labels, pd.DataFrame(numbers)], axis=1)


def _add(seen: dict[Hashable, int], name: Hashable, folds: int) -> int:
    """Mark these folds as seen under the name, and return those that are new."""
    earlier = seen.get(name, 0)
    seen[name] = earlier | folds
    return folds & ~earlier


def _groups(configuration: Configuration, outcomes: selection.Outcomes) -> Iterable[_Group]:
    if configuration.selects:
        return _selecting_groups(configuration, outcomes)
    protocol, method, folds = configuration.protocol.key_part, configuration.template.methods[0], configuration.folds
    every = (1 << len(folds)) - 1
    due = _due(map(configuration.job, folds), outcomes) if outcomes else every
    return [((protocol, method.identity), (protocol, method.solve_identity), every, due)]


def _selecting_groups(configuration: Configuration, outcomes: selection.Outcomes) -> Iterator[_Group]:
    protocol, template = configuration.protocol.key_part, configuration.template
    folds, parts = template.folds, template.inner_folds
    every, waiting = (1 << len(folds) * parts) - 1, 0
    for candidate, method in enumerate(template.inner_methods):
        jobs = (job for fold in folds for job in configuration.inner_jobs(fold, candidate))
        due = _due(jobs, outcomes) if outcomes else every
        waiting |= due
        yield (protocol, method.identity, parts), (protocol, method.solve_identity, parts), every, due
    unchosen = 0
    for place, fold in enumerate(folds):
        bit = 1 << place
        if waiting >> place * parts & (1 << parts) - 1:  # the fold's own key is not known until its inner solves ran
            unchosen |= bit
        elif (job := selection.outer_solve(configuration, fold, outcomes).job) is None:
            yield configuration.id, None, bit, 0
        else:
            due = _due([job], outcomes) << place
            yield (protocol, job.method.identity), (protocol, job.method.solve_identity), bit, due
    yield configuration.id, (protocol, template.methods[0].solve_identity), unchosen, unchosen


def _due(jobs: Iterable[Job], outcomes: selection.Outcomes) -> int:
    """A bit for each job, from the lowest, which is set if the job must run."""
    return int("".join("1" if is_due(job, outcomes.get(job.key)) else "0" for job in jobs)[::-1], 2)
