"""The control messages between a worker and its child process, which travel as pickles over a pair of pipes.

The worker sends ``Load`` for whatever the child lacks, and then ``Run``. The child sends a ``Progress`` as each
limited phase begins, one with each ``Provisional`` answer, and a last one with ``Finished``. A new child first sends
its ``Instruments``.
"""

from dataclasses import dataclass
from enum import StrEnum

from marginbench.tasks._worker.answer import Answer


@dataclass(frozen=True, kw_only=True)
class Load:
    """New inputs for the child. None keeps what it has.

    They are pickles that only the child opens, so that the worker itself imports no solver and no user's code.
    """

    data: bytes | None
    jobs: bytes | None


@dataclass(frozen=True, kw_only=True)
class Run:
    """Run the loaded job at ``index``. Work that plainly needs more than ``memory`` bytes is refused.

    ``number`` counts the runs that this child was given.
    """

    number: int
    index: int
    memory: int


class Phase(StrEnum):
    """What the child is doing. Each phase after ``STARTING`` has the time limit to itself."""

    STARTING = "starting"
    WARMING_UP = "warming up"
    PREPARING = "preparing"
    SOLVING = "solving"
    SCORING = "scoring"  # predicting the test examples
    ATTACKING = "scoring the worst case"  # for one row


@dataclass(frozen=True, kw_only=True)
class Provisional:
    """The answer so far, sent before each search for a worst case. It stands if that search does not finish."""

    answer: Answer


@dataclass(frozen=True, kw_only=True)
class Finished:
    """The job's answer. ``leaked`` says that it left memory or threads in use, so later jobs need a new process."""

    answer: Answer
    leaked: bool


@dataclass(frozen=True, kw_only=True)
class Progress:
    """News of one run. ``number`` is its ``Run``'s, and ``key`` is that of the job that the child really ran."""

    number: int
    key: str
    news: Phase | Provisional | Finished
