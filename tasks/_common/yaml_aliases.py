"""Refusing YAML whose aliases multiply its size. Ten aliases at each of nine levels stand for a billion values."""

from collections import defaultdict
from contextlib import suppress

import yaml

from marginbench.tasks._common.errors import InputError

MOST_REPEATED = 10_000  # values; Hydra takes some seconds over that many


def check_aliases(text: str, name: object) -> None:
    """Count the values that the aliases stand for, without making them. Text that is not YAML is left to its reader."""
    if "&" not in text:
        return
    sizes: dict[str | None, float] = defaultdict(float)  # by anchor
    unfinished: list[tuple[str | None, float]] = []  # each open list or mapping, with the total at its start
    total = repeated = 0.0
    with suppress(yaml.YAMLError):
        for event in yaml.parse(text, yaml.SafeLoader):
            if isinstance(event, yaml.AliasEvent):
                total, repeated = total + sizes[event.anchor], repeated + sizes[event.anchor]
            elif isinstance(event, yaml.ScalarEvent):
                total, sizes[event.anchor] = total + 1, 1
            elif isinstance(event, yaml.CollectionStartEvent):
                unfinished.append((event.anchor, total))
                total, sizes[event.anchor] = total + 1, float("inf")  # were it to hold itself
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, start = unfinished.pop()
                sizes[anchor] = total - start
            if repeated > MOST_REPEATED:
                raise InputError(f"the aliases in {name} repeat more than {MOST_REPEATED:,} values, which is the limit")
