"""What a reader cannot settle about a dataset, and stops to ask."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from marginbench.tasks._common.errors import InputError


@dataclass(frozen=True)
class Doubt:
    """A decision that neither the file, a key nor a convention settles.

    Attributes:
        question: What is unclear and where, with the key for each way to settle it.
        answer: The likeliest way, as keys of the dataset's entry.
    """

    question: str
    answer: Mapping[str, Any]


class DoubtError(InputError):
    """Doubts that stop one step of reading. ``load_dataset`` takes their answers, to find those of the later steps."""

    def __init__(self, *doubts: Doubt) -> None:
        super().__init__(*doubts)
        self.doubts = doubts

    def __str__(self) -> str:
        return "\n".join(doubt.question for doubt in self.doubts)


def in_doubt(question: str, **answer: Any) -> DoubtError:
    """The error for one doubt, as in ``raise in_doubt("line 2 may be the header; ...", header=2)``."""
    return DoubtError(Doubt(question, answer))


def stop_for(doubts: Iterable[Doubt]) -> None:
    if found := tuple(doubts):
        raise DoubtError(*found)
