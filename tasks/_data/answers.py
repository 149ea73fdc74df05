"""Reading a dataset until every doubt about it is known, and writing its entry with the likeliest answers."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.wording import counted
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.doubts import Doubt, DoubtError, needs_no_quotes
from marginbench.tasks._data.settings import is_list
from marginbench.tasks._data.spec import DatasetSpec, parse_dataset

_MOST_LISTED = 30


class UnsettledError(InputError):
    """Every doubt about a dataset, with the entry that would settle them."""


def settled(spec: DatasetSpec, read: Callable[[DatasetSpec], Dataset]) -> Dataset:
    """The dataset, if nothing about it is in doubt.

    One answer leads to further doubts, as the label does to a copy of it. So the data is read again with the likeliest
    answers until none is left, which also shows that the entry in the message works.
    """
    doubts: dict[str, Doubt] = {}
    entry, answered, problem = spec.entry, spec, ""
    while True:
        try:
            dataset = read(answered)
        except DoubtError as error:
            if not (new := [doubt for doubt in error.doubts if doubt.question not in doubts]):
                problem = f"\nThese answers do not settle this: {error}"
                break
            doubts |= {doubt.question: doubt for doubt in new}
            entry = _with_answers(entry, new)
            answered = parse_dataset(entry, folder=spec.folder)
            answered = replace(answered, copies=answered.copies or spec.copies)
        except InputError as error:
            if not doubts:
                raise
            problem = f"\nWith these answers, this is left to mend: {error}"
            break
        else:
            if not doubts:
                return dataset
            break
    questions = [f"  - {question}" for question in doubts]
    if len(questions) > _MOST_LISTED:
        questions[_MOST_LISTED:] = [f"  - and {len(questions) - _MOST_LISTED:,} more"]
    lines = [
        f"dataset {spec.name!r} has {counted(len(doubts), 'doubt')}, so nothing was solved:",
        *questions,
        "This entry has the likeliest answers. Check them, then paste it into a sweep file's datasets, or into the "
        "command as 'datasets=[ENTRY]':",
        f"  {_written(entry, quoted=spec.function is not None)}",
    ]
    raise UnsettledError("\n".join(lines) + problem)


def _with_answers(entry: Mapping[str, Any], doubts: Sequence[Doubt]) -> dict[str, Any]:
    """Lists and mappings grow. Of two answers that give one key a single value, the first holds."""
    answered = dict(entry)
    for key, value in (item for doubt in doubts for item in doubt.answer.items()):
        given = answered.get(key)
        if key == "groups" and given not in (None, False, value):  # there is one column of groups
            key, value, given = "drop", [value], answered.get("drop")
        if given is None or given is False:
            answered[key] = value
        elif isinstance(value, Mapping) and isinstance(given, Mapping):
            answered[key] = {**given, **value}
        elif isinstance(value, Mapping | list):  # markers for one column join a list of those for all
            added = [item for items in value.values() for item in items] if isinstance(value, Mapping) else value
            earlier = list(given) if is_list(given) else [given]
            answered[key] = [*earlier, *(item for item in dict.fromkeys(added) if item not in [*map(str, earlier)])]
        elif given == entry.get(key):
            answered[key] = value
    missing = answered.get("missing")
    if isinstance(missing, Mapping) and len(missing) > _MOST_LISTED and len(set(map(str, missing.values()))) == 1:
        answered["missing"] = next(iter(missing.values()))  # or the entry would be too long for a command
    return answered


def _written(value: object, *, quoted: bool = False) -> str:
    """In the notation that YAML and Hydra's overrides share. A secret's place holder is valid only if ``quoted``."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_written(key)}: {_written(item, quoted=quoted)}" for key, item in value.items()) + "}"
    if is_list(value):
        return f"[{', '.join(_written(item, quoted=quoted) for item in value)}]"
    if isinstance(value, str | os.PathLike):
        text = os.fspath(value)
        return (
            text if needs_no_quotes(text) and not quoted else json.dumps(text, ensure_ascii=False).replace("${", "\\${")
        )
    return json.dumps(value, default=repr)
