"""Keeping the folder's record of progress up to date while a sweep runs."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from marginbench._analysis.summary import FAILURES
from marginbench._plan.configuration import Configuration
from marginbench._run.pace import Pace
from marginbench._run.resuming import Outcome
from marginbench._store.progress import RunProgress, write_progress
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.answer import Answer
from marginbench.tasks._worker.job import Job

_LEAST_SECONDS = 1.0  # between two writes
_WRITING_SHARE = 0.02  # the most of the driver's time that they may take


class ProgressTracker:
    def __init__(
        self, folder: Path, configurations: Sequence[Configuration], unproposed: Counter[Configuration]
    ) -> None:
        """``unproposed`` counts the inner solves that searches will propose, and is kept up to date by them."""
        self.pace, self._unproposed = Pace(configurations), unproposed
        self._folder, self._progress, self._next_write = folder, RunProgress(), 0.0

    def expect(self, configuration: Configuration, job: Job, earlier: Outcome | None, *, due: bool) -> None:
        """Count a job of the stage that is about to begin."""
        if due:
            self.pace.add([configuration])
        if job.fold.inner is None:
            self._progress.again += due and earlier is not None
        elif earlier is None or due:
            self._progress.inner_left += 1
        else:
            self._count_inner(earlier.status)

    def observe(self, configuration: Configuration, job: Job, answer: Answer, *, again: bool) -> None:
        self.pace.observe(configuration, answer.wall_seconds or 0.0)
        if job.fold.inner is None:
            self._progress.again -= again
        else:
            self._progress.inner_left -= 1
            self._count_inner(answer.status)

    def write(self, *, now: bool = False) -> None:
        if now or time.monotonic() > self._next_write:
            start = time.monotonic()
            left = self._progress.inner_left + self._unproposed.total()
            seconds = self.pace.seconds_left(self._unproposed)
            write_progress(self._folder, replace(self._progress, inner_left=left, seconds_left=seconds))
            self._next_write = start + max(_LEAST_SECONDS, (time.monotonic() - start) / _WRITING_SHARE)

    def _count_inner(self, status: Status) -> None:
        self._progress.inner_failed += status in FAILURES
        self._progress.inner_done += status not in FAILURES
