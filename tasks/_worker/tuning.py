"""Going away: import from ``records``."""

from marginbench.tasks._worker.records import InnerFailure

__all__ = ["InnerFailure"]
