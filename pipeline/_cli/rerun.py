"""``marginbench rerun``: one fold-solve in this process, with no limits, for a debugger. Nothing is recorded."""

import argparse
import json
import pdb
import pickle
import traceback
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from marginbench._config.compose import Composed
from marginbench._config.defaults import defaults
from marginbench._config.settings import parse_settings
from marginbench._outputs.terminal import Terminal
from marginbench._plan.configuration import Configuration
from marginbench._plan.plan import make_plan
from marginbench._store.ledger import Ledger
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._worker.host import instruments
from marginbench.tasks._worker.job import Fold
from marginbench.tasks._worker.measures import CONFUSION
from marginbench.tasks._worker.records import MEASURES, records_of
from marginbench.tasks._worker.runner import Runner


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="marginbench rerun", description=__doc__.partition(": ")[2])
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("key", metavar="KEY", help="a key from results.csv, or the start of one")
    parser.add_argument("--pdb", action="store_true", help="open the debugger where an exception is raised")
    given = parser.parse_args(arguments)
    terminal = Terminal()
    with closing(Ledger(given.folder)) as ledger:
        config, place = ledger.origin(given.key)
    plan = make_plan(parse_settings(Composed(data={**defaults(), **config, "tracking": {"enabled": False}})))
    configuration = next((c for c in plan.configurations if place.configuration in (c.id, c.supersedes)), None)
    if configuration is None:
        raise InputError("the recorded config no longer leads to this fold-solve; run the sweep again first")
    fold = Fold(repeat=place.repeat, index=place.fold)
    candidate = _chosen_candidate(configuration, place.selected)
    # Where no candidate could be chosen, the failure lies in the inner solves.
    unchosen = candidate is None
    job = configuration.inner_jobs(fold, 0)[0] if candidate is None else configuration.job(fold, candidate)
    terminal.say(f"{terminal.name(configuration.labels)}, repeat {place.repeat}, fold {place.fold}")
    if job.key != place.key and not unchosen:
        terminal.say("Its data or code has changed since the recorded solve.")
    try:
        answer = Runner().run_or_raise(replace(job, save=frozenset()), pickle.loads(plan.payloads[job.data]))
    except Exception as error:
        traceback.print_exc()
        if given.pdb:
            pdb.post_mortem(error.__traceback__)
        return 1
    ((_, record),) = records_of(job, replace(answer, instruments=instruments()))
    for name, value in record.items():
        if MEASURES[name].exported and name != CONFUSION.name:
            terminal.say(f"{name}: {value}")
    return 0


def _chosen_candidate(configuration: Configuration, stored: Mapping[str, Any]) -> int | None:
    choices = [json.loads(json.dumps(configuration.stored_choice(at))) for at in range(len(configuration.candidates))]
    # Release 0.1.0 also recorded a choice of values that had no effect, which are no longer candidates.
    known = {name: value for name, value in stored.items() if any(name in choice for choice in choices)}
    return choices.index(known) if known in choices else None
