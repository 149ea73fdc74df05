"""The sequences of a FASTA file. Their headers often give the class away, so they are never read."""

import re
from collections.abc import Iterator
from pathlib import Path

from marginbench.tasks._common.errors import InputError

_NOT_A_RESIDUE = re.compile(r"[^A-Za-z*.\s-]")


def read_fasta(text: str, path: Path) -> Iterator[tuple[str, int]]:
    """Each sequence without the gaps of an alignment, and how many those were."""
    header_line = 0  # of the sequence being read; 0 before the first
    parts: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        if (content := line.strip()).startswith(">"):
            if header_line:
                yield _joined(parts, path, header_line)
            header_line, parts = number, []
        elif content and not content.startswith((";", "#")):
            if not header_line:
                raise InputError(f"{path}, line {number}: expected a FASTA header, which starts with '>'")
            if stray := _NOT_A_RESIDUE.search(line):
                raise InputError(f"{path}, line {number}, column {stray.start() + 1}: {stray[0]!r} is not a residue")
            parts += content.split()
    if not header_line:
        raise InputError(f"{path} holds no sequences")
    yield _joined(parts, path, header_line)


def _joined(parts: list[str], path: Path, line: int) -> tuple[str, int]:
    aligned = "".join(parts)
    residues = aligned.replace("-", "").replace(".", "")
    if not (sequence := residues.upper().rstrip("*")):
        raise InputError(f"{path}, line {line}: no sequence follows this header")
    return sequence, len(aligned) - len(residues)
