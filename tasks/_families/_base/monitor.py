"""An estimator's ``max_iter`` and ``verbose``, as the shipped solvers see them."""

from dataclasses import dataclass


@dataclass(kw_only=True, eq=False)
class IterationMonitor:
    """Counts the iterations of one solve over all its attempts, and prints them if asked to.

    A solver that is given none, as in a sweep, makes one with the defaults, which neither stops it nor prints.

    Attributes:
        max_iter: The most iterations in all. None leaves the solver to its own limits.
        name: The formulation's name, which starts each printed line.
        count: The iterations so far.
    """

    max_iter: int | None = None
    verbose: bool = False
    name: str = ""
    count: int = 0

    @property
    def remaining(self) -> int | None:
        """The iterations that ``max_iter`` still allows; None if it is not set."""
        return None if self.max_iter is None else max(self.max_iter - self.count, 0)

    @property
    def exhausted(self) -> bool:
        return self.remaining == 0

    def record(self, gap: float, *, iterations: int = 1) -> None:
        """Count further iterations, after which the solver's relative gap is ``gap``."""
        self.count += iterations
        if self.verbose:
            # Flushed, so that a pipe or a log file shows each line as it happens.
            print(f"{self.name}: iteration {self.count}, gap {gap:.3e}", flush=True)
