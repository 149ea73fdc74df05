"""A plan shares what it can between configurations, which may change no key, and counts each key once."""

import random
from dataclasses import replace

import pytest

from marginbench._cli.counting import count
from marginbench._config.compose import compose_in_python
from marginbench._config.settings import parse_settings
from marginbench._plan.plan import make_plan
from marginbench._run import selection
from marginbench._run.resuming import kept_outcomes


@pytest.fixture(scope="module")
def plan():
    """Its keys are shared by way of the radius, the attack, and a formulation that fixes what another selects."""
    config = {
        "datasets": ["iris"],
        "formulations": ["robust_ipm", "svc"],
        "folds": 2,
        "inner_folds": 2,
        "seed": [0, 1],
        "noise": [0, 0.1],
        "label_noise": [0, 0.1],
        "attack_radius": [0.1, 0.2],
        "kappa": [1, 2],
        "per_formulation": {"svc": {"c": [1, 10], "select": ["c"]}},
    }
    settings = parse_settings(compose_in_python(config, []))
    fixed = replace(settings.grids[-1], select=(), repeats=2)
    return make_plan(replace(settings, grids=(*settings.grids, fixed)))


def test_shared_hashes_are_those_of_a_method_made_afresh(plan):
    assert len({configuration.template for configuration in plan.configurations}) == len(plan.configurations) / 2
    for configuration in plan.configurations:
        for method in (method for each in configuration.candidates for method in (each.method, each.inner_method)):
            assert configuration.protocol.settings.items() <= method.settings.items()
            for name in ("identity", "solve_identity", "problem_identity"):
                assert getattr(method, name) == getattr(replace(method), name)
        keys = {
            (fold.repeat, fold.index): None if configuration.selects else configuration.job(fold).key
            for fold in configuration.folds
        }
        assert dict(configuration.entry().keys) == keys


@pytest.mark.parametrize("share", [0, 0.8, 1])
def test_the_counts_are_those_of_the_keys(plan, share):
    rng, places = (
        random.Random(0),
        [(configuration, fold) for configuration in plan.configurations for fold in configuration.folds],
    )
    searches = {place: selection.FoldSearch(*place) for place in places}
    inner_jobs = {place: search.replay({}) if place[0].selects else [] for place, search in searches.items()}
    keys = dict.fromkeys(
        job.key for configuration, fold in places for job in (configuration.job(fold), *inner_jobs[configuration, fold])
    )
    records = [{"status": "solved", "accuracy": 0.5}, {"status": "solved", "accuracy": 0.6}, {"status": "infeasible"}]
    done = [(key, rng.choice(records)) for key in keys if rng.random() < share]
    outcomes, solves = kept_outcomes(done, plan.settings, float), {}
    for configuration, fold in places:
        solves |= (inner := {job.key: job.solve for job in inner_jobs[configuration, fold]})
        if not inner:
            solves[configuration.job(fold).key] = configuration.job(fold).solve
        elif not all(key in outcomes for key in inner):
            solves[f"{configuration.id} {fold}"] = configuration.job(fold).solve
        else:
            outer = searches[configuration, fold].outer_solve(outcomes)
            solves[outer.key] = outer.job and outer.job.solve
    to_run = [solve for key, solve in solves.items() if solve and key not in outcomes]
    counted = count(plan.configurations, outcomes)[["configurations", "total", "to_run", "planned"]].sum()
    assert list(counted) == [len(plan.configurations), len(solves), len(to_run), len(set(to_run))]
