"""What a worker and its child process tell each other, and the answer about one fold-solve that the driver gets.

They exchange pickles over a pair of pipes. A new child sends its ``Instruments``. To each ``Run`` it then replies with
pairs of the job's key and some ``News``. A Dask worker imports this, so it loads no solver.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.software import Software


@dataclass(frozen=True, kw_only=True)
class Instruments:
    """What the process that solved computes and measures with.

    Attributes:
        timing_method: The revision of how solves are timed.
        clock_tick: The least step of its CPU clock, in seconds.
        exact_peak: Whether it can measure a solve's own peak of memory, or only its size before and after.
    """

    software: Software
    timing_method: int
    clock_tick: float
    exact_peak: bool


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """Where, when and under which limits a fold-solve ran. ``finished`` is in ISO 8601, UTC."""

    limit_seconds: float
    limit_mb: float
    host: str
    cpu: str
    version: str
    finished: str


@dataclass(frozen=True, kw_only=True)
class ScoringFailure:
    """Why a solved model's worst case was not found: a limit, a crash or an exception."""

    status: Status
    message: str


@dataclass(frozen=True, kw_only=True)
class Answer:
    """How one fold-solve ended, with all that was measured up to that point.

    Attributes:
        has_model: Whether it gave a model. Only such fold-solves have scores, and enter the summary's means.
        measures: What was computed from the fold, the problem and the fit, by the measure's name.
        scores: Likewise from the test examples, for each of the job's rows. Empty if no model was scored.
        scoring_failure: What stopped the search for the worst case. The rows that it had not reached lack those scores.
        threads: The most threads that a numerical library could use.
        prepare_seconds: The CPU time for the fold, its kernels and the problem.
        fit_seconds: The CPU time from scaled features to a model or an exception, as if nothing had been cached.
        wall_seconds: The whole fold-solve, by the clock.
        peak_mb: The process's resident peak.
        rise_mb: How far building and solving raised it.
        refitted: The pickled model, if the job was a refit that gave one.
        files: For each of the job's rows, what it asked to save, by kind. None stands for what could not be.
        instruments: None until the supervisor adds it, and if the process died before it could say.
        provenance: None until the supervisor adds it, and if the solve never reached a worker.
    """

    status: Status
    has_model: bool = False
    message: str | None = None
    traceback: str | None = None
    measures: Mapping[str, Any] = field(default_factory=dict)
    scores: Sequence[Mapping[str, Any]] = ()
    scoring_failure: ScoringFailure | None = None
    threads: int | None = None
    prepare_seconds: float | None = None
    fit_seconds: float | None = None
    wall_seconds: float | None = None
    peak_mb: float | None = None
    rise_mb: float | None = None
    refitted: bytes | None = None
    files: Sequence[Mapping[str, bytes | None]] = ()
    instruments: Instruments | None = None
    provenance: Provenance | None = None


@dataclass(frozen=True, kw_only=True)
class Run:
    """Run the job at ``index``. Work that plainly needs more than ``memory`` bytes is refused.

    ``data`` and ``jobs`` are None if the child has them already. They are pickles that only the child opens, so that
    the worker itself imports no solver and no user's code.
    """

    index: int
    memory: int
    data: bytes | None
    jobs: bytes | None


class Phase(StrEnum):
    """What the child is doing. Each phase after ``STARTING`` has the time limit to itself."""

    STARTING = "starting"
    WARMING_UP = "warming up"
    PREPARING = "preparing"
    SOLVING = "solving"
    SCORING = "scoring"  # predicting the test examples
    ATTACKING = "scoring the worst case"  # for one row


@dataclass(frozen=True, kw_only=True)
class Finished:
    """The job's answer. ``leaked`` says that it left memory or threads in use, so later jobs need a new process."""

    answer: Answer
    leaked: bool


# A phase that begins, the answer that stands if the next search for a worst case does not finish, or the end.
News = Phase | Answer | Finished
