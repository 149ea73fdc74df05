"""Running the searches of many folds side by side: each gets its next round as soon as its last one has ended."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from marginbench._plan.configuration import Configuration
from marginbench._run.resuming import is_due
from marginbench._run.selection import FoldSearch, Outcomes
from marginbench.tasks._declarations.keys import digest
from marginbench.tasks._worker.job import Fold, Job

Work = tuple[Configuration, Job]


class Searches:
    """The searches of one run. ``outcomes`` is the run's own mapping, which grows.

    Attributes:
        unproposed: How many inner solves each configuration's searches have yet to propose. Searches that
            began alike will go on alike, as those of several attack radii do, so only the first of them counts.
    """

    def __init__(self, outcomes: Outcomes) -> None:
        self.by_fold: dict[tuple[Configuration, Fold], FoldSearch] = {}
        self.unproposed: Counter[Configuration] = Counter()
        self._outcomes = outcomes
        self._waiting: dict[str, list[FoldSearch]] = defaultdict(list)  # by the key that they wait for
        self._awaited: Counter[FoldSearch] = Counter()  # how many keys each waits for
        self._counted: set[FoldSearch] = set()
        self._starts: set[str] = set()  # a hash of the first round of each of those
        self._still_due: set[str] = set()  # solved again in vain, which one run does only once

    def begin(self, configuration: Configuration, fold: Fold) -> Iterator[Work]:
        """The solves of a fold's search, up to the first round that must run before it can go on."""
        search = self.by_fold[configuration, fold] = FoldSearch(configuration, fold)
        return self._continue(search)

    def after(self, job: Job) -> Iterator[Work]:
        """The solves that follow, now that this one has an outcome."""
        if is_due(job, self._outcomes[key := job.key]):
            self._still_due.add(key)
        for search in self._waiting.pop(key, ()):
            self._awaited[search] -= 1
            yield from self._continue(search)

    def _continue(self, search: FoldSearch) -> Iterator[Work]:
        while search.solves_to_propose and not self._awaited[search]:
            is_first, jobs = not search.trials, search.next_round(self._outcomes)
            start = digest([job.key for job in jobs]) if is_first and search.solves_to_propose else None
            if start and start not in self._starts:
                self._starts.add(start)
                self._counted.add(search)
                self.unproposed[search.configuration] += search.solves_to_propose
            elif search in self._counted:
                self.unproposed[search.configuration] -= len(jobs)
            for job in jobs if search.solves_to_propose else ():
                if is_due(job, self._outcomes.get(key := job.key)) and key not in self._still_due:
                    self._waiting[key].append(search)
                    self._awaited[search] += 1
            yield from ((search.configuration, job) for job in jobs)
