"""Counting a plan's fold-solves, each key once, and those of them that are still to run."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

import pandas as pd

from marginbench._plan.candidates import Template
from marginbench._plan.configuration import Configuration
from marginbench._run import selection
from marginbench._run.resuming import is_due
from marginbench._store.results import configurations_frame
from marginbench.tasks._declarations.measures import WORST_CASE
from marginbench.tasks._worker.job import Job

_COUNTS = ("configurations", "total", "to_run", "attacks")


def count(configurations: Sequence[Configuration], outcomes: selection.Outcomes) -> pd.DataFrame:
    """A row for each template, with its labels and shape.

    It counts its ``configurations``, their ``total`` of fold-solves, those ``to_run``, the ``attacks`` among these, and
    the solves ``planned``, which are fewer where rows differ only in scoring. ``train_least`` is an inner fold's rows.
    """
    shapes = {configuration.template: _shape(configuration) for configuration in configurations}
    counts: dict[Template, Counter[str]] = {template: Counter() for template in shapes}
    by_protocol = defaultdict(list)  # only those with one protocol can share keys, so few keys are held at once
    for configuration in configurations:
        by_protocol[configuration.protocol.key_part].append(configuration)
    for sharing in by_protocol.values():
        keys: set[Hashable] = set()
        solves: set[Hashable] = set()
        for configuration in sharing:
            new = {key: solve for key, solve in _fold_solves(configuration, outcomes) if key not in keys}
            due = [solve for solve in new.values() if solve]
            planned = len(set(due) - solves)
            counts[configuration.template].update(configurations=1, total=len(new), to_run=len(due), planned=planned)
            if configuration.template.first_method.attack_radius:
                is_chosen_by = configuration.metric in WORST_CASE  # only then are inner solves attacked
                attacks = len(due) if is_chosen_by else min(len(due), len(configuration.folds))
                counts[configuration.template]["attacks"] += attacks
            keys.update(new)
            solves.update(due)
    labels = configurations_frame({**template.labels, "planned": counts[template]["planned"]} for template in counts)
    numbers = [{**shapes[template], **{name: counts[template][name] for name in _COUNTS}} for template in counts]
    return pd.concat([labels, pd.DataFrame(numbers)], axis=1)


def _shape(configuration: Configuration) -> dict[str, float]:
    share = 1 - configuration.selects / configuration.inner_folds
    return {**vars(configuration.shape), "train_least": share * configuration.shape.n_train}


def _fold_solves(configuration: Configuration, outcomes: selection.Outcomes) -> Iterator[tuple[Hashable, Hashable]]:
    """The key of each of its fold-solves, with ``Job.solve`` if it is to run, and else None."""

    def entry(job: Job) -> tuple[str, Hashable]:
        return (key := job.key), job.solve if is_due(job, outcomes.get(key)) else None

    for fold in configuration.folds:
        if not configuration.selects:
            yield entry(configuration.job(fold))
            continue
        search = selection.FoldSearch(configuration, fold)
        yield from (inner := dict(map(entry, jobs := search.replay(outcomes)))).items()
        # What a search proposes later is not known yet. Those that began alike will go on alike.
        later = [(jobs[-1].key, at) for at in range(search.solves_to_propose)]
        yield from zip(later, later, strict=True)
        if any(inner.values()):  # the fold's own key is not known until its inner solves have run
            yield (configuration.id, fold), configuration.job(fold).solve
        else:
            outer = search.outer_solve(outcomes)
            yield entry(outer.job) if outer.job else (outer.key, None)
