"""``marginbench rerun``: one fold-solve in this process, with no limits, for a debugger. Nothing is recorded."""

import argparse
import json
import pdb
import pickle
import sys
import traceback
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from marginbench._api.destinations import recorded_settings
from marginbench._outputs.terminal import Terminal
from marginbench._plan.candidates import Candidate
from marginbench._plan.configuration import choice_of
from marginbench._plan.plan import make_plan
from marginbench._run.resuming import Outcome
from marginbench._run.selection import FoldSearch
from marginbench._store.ledger import Ledger
from marginbench._store.recorded import located
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.nested import texts, with_texts
from marginbench.tasks._common.secrets import Secrets, is_argument, lacks_credentials
from marginbench.tasks._common.wording import printable
from marginbench.tasks._declarations.measures import CONFUSION
from marginbench.tasks._worker.host import instruments
from marginbench.tasks._worker.job import Fold
from marginbench.tasks._worker.records import MEASURES, records_of
from marginbench.tasks._worker.runner import Runner


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="marginbench rerun", description=__doc__.partition(": ")[2])
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("key", metavar="KEY", help="a key from results.csv or tables/failures.csv, or its start")
    parser.add_argument("--pdb", action="store_true", help="open the debugger where an exception is raised")
    given = parser.parse_args(arguments)
    terminal = Terminal()
    with closing(Ledger(given.folder)) as ledger:
        config, place, inner = ledger.origin(given.key)
    if any(lacks_credentials(text) for place, text in texts(config) if is_argument(config, place)):
        terminal.say("A folder keeps no credentials, so a URL has *** for them. Write them as ${oc.env:NAME} instead.")
    plan = make_plan(recorded_settings(located(config, given.folder)))
    configuration = next((planned for planned in plan.configurations if planned.id == place.configuration), None)
    if configuration is None:
        raise InputError("the recorded config no longer leads to this fold-solve; run the sweep again first")
    fold = Fold(repeat=place.repeat, index=place.fold)
    where = f"{terminal.name(configuration.labels)}, repeat {place.repeat}, fold {place.fold}"
    recorded, search = place.key, FoldSearch(configuration, fold)
    with closing(Ledger(given.folder)) as ledger:
        records = ledger.latest() if configuration.template.search else ()
        search.replay({key: Outcome.of(record, plan.settings) for key, record in records})
    if inner and inner["position"] < len(search.trials):
        job = configuration.inner_jobs(fold, search.trials[inner["position"]])[inner["inner_fold"]]
        recorded = inner["key"]
        where += f", inner fold {inner['inner_fold']} of the candidate {inner['candidate']}"
    elif (candidate := _chosen_candidate(search.trials, place.selected, plan.settings.secrets)) is not None:
        job = configuration.job(fold, candidate)
    else:  # no candidate could be chosen, so the cause lies in the inner solves
        job = configuration.inner_jobs(fold, search.trials[0])[0]
        recorded = job.key
    hide = plan.settings.secrets.hide
    terminal.say(hide(where))
    if job.key != recorded:
        terminal.say("Its data or code has changed since the recorded solve.")
    try:
        answer = Runner().run_or_raise(replace(job, save=frozenset()), pickle.loads(plan.payloads[job.data]))
    except Exception as error:
        print(printable(hide(traceback.format_exc())), end="", file=sys.stderr)
        if given.pdb:
            pdb.post_mortem(error.__traceback__)
        return 1
    ((_, record),) = records_of(job, replace(answer, instruments=instruments()))
    for name, value in record.items():
        if MEASURES[name].exported and name != CONFUSION.name:
            terminal.say(hide(f"{name}: {value}"))
    return 0


def _chosen_candidate(trials: Sequence[Candidate], stored: Mapping[str, Any], secrets: Secrets) -> Candidate | None:
    choices = [json.loads(json.dumps(choice_of(candidate))) for candidate in trials]
    choices, stored = with_texts(choices, secrets.hide), with_texts(stored, secrets.hide)
    return trials[choices.index(stored)] if stored in choices else None
