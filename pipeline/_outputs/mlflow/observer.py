"""What a pass of publishing tells the outside, and how it is stopped."""

from contextlib import AbstractContextManager
from typing import Any, Protocol


class PublishingObserver(Protocol):
    """Receives a ``Mirror``'s progress, and can ask it to stop. In a sweep, this is the connection to the driver."""

    has_open_runs: bool

    def tell(self, event: str, value: Any = True) -> None: ...

    def is_waiting(self) -> bool:
        """Whether the present pass should stop at the end of a batch of runs."""

    def uploading(self, name: str, size: int) -> AbstractContextManager[None]:
        """Surrounds the upload of ``size`` bytes, during which the store gives no answer."""


class PassInterruptedError(Exception):
    """The observer asked the current pass to stop."""
