"""A job queue's options as they were written, where YAML would make numbers of them.

Without quotes, YAML reads the wall time ``12:00:00`` in base 60 as 43200, and the account ``0123`` in base 8 as 83.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import yaml

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.nested import value_at

# The options that go into a job's script as text.
TEXT_OPTIONS = ("walltime", "queue", "account", "project", "job_name")


class _TextLoader(yaml.SafeLoader):
    """Leaves numbers and Booleans as text."""


for _kind in ("int", "float", "bool"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


def is_number(value: object) -> bool:
    """Booleans count, since YAML makes one of a queue that is named ``on``."""
    return isinstance(value, int | float)


def written(text: str, keys: Sequence[str]) -> str | None:
    """How a YAML text spells the value under those keys."""
    try:
        return value_at(yaml.load(text, _TextLoader), keys)
    except yaml.YAMLError:
        return None


def option_places(name: str) -> list[list[str]]:
    """Where a cluster's config, and any other, holds an option."""
    return [["options", name], ["cluster", "options", name]]


def written_in(files: Iterable[Path], places: Sequence[Sequence[str]], value: object) -> str | None:
    """How the files spell ``value`` at any of the places; None if none of them has it there."""
    found: dict[str, Path] = {}
    for file in files:
        try:
            text = file.read_text(encoding="utf-8-sig")
            data = yaml.safe_load(text)
        except (OSError, ValueError, yaml.YAMLError):  # then the value did not come from this file
            continue
        for keys in places:
            if value_at(data, keys) == value and (spelling := written(text, keys)):
                found[spelling] = file
    if len(found) > 1:
        listed = " and ".join(f"{spelling} in {file}" for spelling, file in found.items())
        raise InputError(f"YAML reads {places[0][-1]} as {value} both from {listed}; put the values in quotes")
    return next(iter(found), None)
