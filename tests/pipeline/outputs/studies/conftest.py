from dataclasses import replace

import pytest

from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._outputs.studies.pages import write_study
from marginbench._plan.plan import make_plan
from marginbench._store.columns import LABELS
from marginbench._store.results import Results, configurations_frame, row_table

_ROW = {
    "status": "solved",
    "accuracy": 0.9,
    "n_train": 9000,
    "n_test": 1000,
    "cpu": "Xeon",
    "threads": 1,
    "host": "secret",
}
_ENVIRONMENT = {"versions": {"numpy": "2.0"}, "python": "3.11", "platform": "Linux", "cores": 2, "memory_gb": 8.0}


@pytest.fixture
def plan_of(tmp_path):
    def make(*arguments):
        (sweep,) = compose([*arguments, f"output={tmp_path.as_posix()}", "tracking.enabled=false"])
        return make_plan(parse_settings(sweep))

    return make


@pytest.fixture
def results_of(plan_of, tmp_path):
    """A real plan with made-up outcomes: ``outcome(row)`` gives what matters of each, or None if it has not run."""

    def make(arguments, outcome):
        plan, configurations, rows = plan_of(*arguments), [], []
        for configuration in plan.configurations:
            labels = {**dict.fromkeys(LABELS), **configuration.labels, "configuration": configuration.id}
            configurations.append({**labels, "planned": len(configuration.folds)})
            for fold in configuration.folds:
                row = {
                    **_ROW,
                    **labels,
                    "repeat": fold.repeat,
                    "fold": fold.index,
                    "n_kernels": configuration.shape.n_kernels,
                }
                if (given := outcome(row)) is not None:
                    failed = given.get("status", "solved") not in ("solved", "inaccurate")
                    rows.append({**row, "has_model": not failed, **({"accuracy": None} if failed else {}), **given})
        entries = [configuration.entry() for configuration in plan.configurations]
        return Results(
            folder=tmp_path,
            sweep_id="sweep",
            config=plan.settings.config,
            environment=_ENVIRONMENT,
            datasets=plan.datasets,
            configurations=configurations_frame(configurations),
            table=row_table(rows),
            candidates={entry.id: entry.candidates for entry in entries if entry.candidates},
        )

    return make


@pytest.fixture
def page_of(monkeypatch):
    """The page's text and its main table's rows, optionally as another study than the experiment's own."""

    def make(results, study=None, *, render=False):
        if not render:  # rendering takes most of a page's time
            monkeypatch.setattr("marginbench._outputs.studies.document.save", lambda _, path, kind: path.touch() or "")
        page = write_study(replace(results, config={**results.config, "study": study}) if study else results)
        return page.path.read_text(encoding="utf-8"), page.table and page.table.rows

    return make
