"""The series with ``auto`` sizes, side by side: each gets its next round of solves as soon as its last has ended."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from marginbench._analysis.exponents import AT_A_LIMIT, TIMED_STATUSES
from marginbench._config.settings import Settings
from marginbench._plan.configuration import Configuration, id_of
from marginbench._run import climbing
from marginbench._run.resuming import Outcome, kept_outcomes
from marginbench._store.ledger import Ledger
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.job import Fold


class _Ladder:
    """One series, with a configuration for each size that it may choose: its rungs.

    Attributes:
        keys: By size, those of the repeats that it has chosen.
        left: The seconds of its budget that are left, or 0 once it is done.
    """

    def __init__(self, rungs: Iterable[Configuration], recorded: Container[str]) -> None:
        self.rungs = {rung.label("size"): rung for rung in sorted(rungs, key=lambda rung: rung.label("size"))}
        self.budget = self.left = max(rung.auto_seconds for rung in self.rungs.values())
        self.keys: dict[int, list[str]] = {}
        for size, rung in self.rungs.items():  # what earlier runs chose is what they recorded
            known = (count for count in range(climbing.MOST_REPEATS, 0, -1) if self._key(size, count - 1) in recorded)
            self._add(size, max(next(known, 0), len(rung.folds)))

    def _key(self, size: int, repeat: int) -> str:
        return self.rungs[size].job(Fold(repeat=repeat, index=0)).key

    def _add(self, size: int, count: int) -> None:
        for _ in range(count):
            keys = self.keys.setdefault(size, [])
            keys.append(self._key(size, len(keys)))

    def planned(self, size: int) -> Configuration:
        """The rung with the repeats that have been chosen."""
        return replace(self.rungs[size], folds=[Fold(repeat=repeat, index=0) for repeat in range(len(self.keys[size]))])

    def advance(self, outcomes: Mapping[str, Outcome]) -> Iterator[Configuration]:
        """The rungs that gain repeats, up to the first round that must run before it can go on."""
        while True:
            found = {
                size: [_timing(outcomes[key]) for key in keys if key in outcomes] for size, keys in self.keys.items()
            }
            self.left = max(self.budget - climbing.spent(found), 0.0)
            if any(len(found[size]) < len(keys) for size, keys in self.keys.items()):
                return
            if not (added := climbing.next_round(list(self.rungs), found, self.budget)):
                self.left = 0.0
                return
            for size, count in added.items():
                self._add(size, count)
                yield self.planned(size)


def _timing(outcome: Outcome) -> climbing.Timing:
    solve_seconds = outcome.solve_seconds if outcome.status in TIMED_STATUSES else None
    return climbing.Timing(outcome.seconds, solve_seconds, outcome.status in (*AT_A_LIMIT, Status.CRASHED))


class Ladders:
    """The series of one plan that have ``auto`` sizes.

    Attributes:
        settings: The plan's, with a time limit that leaves a series the rest of its budget if a solve hangs.
        outcomes: Those that stand under these settings. The run adds to them.
        budget: The seconds of all the series together.
    """

    def __init__(
        self,
        configurations: Sequence[Configuration],
        settings: Settings,
        ledger: Ledger | None,
        default_memory: Callable[[], float],
    ) -> None:
        series = defaultdict(list)
        for rung in (configuration for configuration in configurations if configuration.auto_seconds):
            series[id_of({**rung.labels, "size": None})].append(rung)
        records = ledger.latest if ledger and series else tuple  # a plan without auto sizes reads no records
        recorded = {key for key, _ in records()}
        self._ladders = [_Ladder(rungs, recorded) for rungs in series.values()]
        largest = max((ladder.budget for ladder in self._ladders), default=0)
        seconds = min(settings.limits.seconds, climbing.DEAR_SHARE * largest)
        self.settings = replace(settings, limits=replace(settings.limits, seconds=seconds))
        self.outcomes = kept_outcomes(records(), self.settings, default_memory)
        self.budget = sum(ladder.budget for ladder in self._ladders)
        self._waiting: dict[str, set[_Ladder]] = defaultdict(set)  # by the key that they wait for

    def __len__(self) -> int:
        return len(self._ladders)

    @property
    def seconds_left(self) -> float:
        """The most of their budgets that they will still use."""
        return sum(ladder.left for ladder in self._ladders)

    @property
    def fold_solves(self) -> int:
        return sum(len(keys) for ladder in self._ladders for keys in ladder.keys.values())

    def begin(self) -> list[Configuration]:
        """The rungs that earlier runs chose, and those that follow from them."""
        chosen = [ladder.planned(size) for ladder in self._ladders for size in ladder.keys]
        return chosen + self._advance(self._ladders)

    def after(self, keys: Iterable[str]) -> list[Configuration]:
        """The rungs that gain repeats, now that these keys have outcomes."""
        return self._advance(list(dict.fromkeys(ladder for key in keys for ladder in self._waiting.pop(key, ()))))

    def _advance(self, ladders: Sequence[_Ladder]) -> list[Configuration]:
        rungs = [rung for ladder in ladders for rung in ladder.advance(self.outcomes)]
        for ladder in ladders:
            for key in (key for keys in ladder.keys.values() for key in keys if key not in self.outcomes):
                self._waiting[key].add(ladder)
        return rungs
