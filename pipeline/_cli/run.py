"""``marginbench run``: run, resume or extend a sweep."""

from collections.abc import Sequence

from marginbench._api.running import run_sweeps
from marginbench._config.compose import compose


def main(arguments: Sequence[str]) -> int:
    return 0 if all(tally.succeeded for _, tally in run_sweeps(compose(arguments))) else 1
