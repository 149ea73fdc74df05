"""What a reader cannot settle about a dataset, and stops to ask."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from marginbench.tasks._common.errors import InputError

_UNQUOTED = re.compile(r"(?!(?i:true|false|yes|no|on|off|null|inf|nan)$)[A-Za-z_][A-Za-z0-9_./-]*")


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
    """Doubts that stop one step of reading. ``answers.settled`` answers them, to find the later steps' doubts."""

    def __init__(self, *doubts: Doubt) -> None:
        super().__init__(*doubts)
        self.doubts = doubts

    def __str__(self) -> str:
        return "\n".join(doubt.question for doubt in self.doubts)


def in_doubt(question: str, **answer: Any) -> DoubtError:
    """The error for one doubt, as in ``raise in_doubt("line 2 may be the header; ...", header=2)``."""
    return DoubtError(Doubt(question, answer))


@contextmanager
def gathering(doubts: list[Doubt]) -> Iterator[None]:
    """Add the block's doubts to the list and go on, where the next steps do not depend on its result."""
    try:
        yield
    except DoubtError as error:
        doubts += error.doubts


def needs_no_quotes(text: str) -> bool:
    """Whether YAML, Hydra and a shell all read this as text without quotes."""
    return _UNQUOTED.fullmatch(text) is not None
