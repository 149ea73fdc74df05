"""``marginbench list``: the shipped experiments, datasets, kernels, formulations and baselines."""

import argparse
from collections.abc import Sequence

from rich.table import Table

from marginbench._config.defaults import about_experiment, group_options
from marginbench._outputs.terminal import Terminal
from marginbench.tasks._common.catalog import catalog


def main(arguments: Sequence[str]) -> int:
    argparse.ArgumentParser(prog="marginbench list", description=__doc__.partition(": ")[2]).parse_args(arguments)
    console = Terminal().console
    sections = {"experiments": {name: about_experiment(name) for name in group_options("experiment")}}
    for kind in ("datasets", "kernels", "formulations", "baselines"):
        sections[kind] = {name: entry["about"] for name, entry in catalog(kind).items()}
    for title, entries in sections.items():
        table = Table(box=None, show_header=False)
        table.add_column(min_width=18, no_wrap=True)
        for name, about in entries.items():
            table.add_row(name, about)
        console.print(title, style="bold")
        console.print(table)
    return 0
