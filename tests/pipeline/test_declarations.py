"""What derives from the declarations of axes and families holds for every one of them."""

import pickle
import random
from contextlib import closing

import pytest
from sklearn.datasets import load_wine

from marginbench import MKLClassifier, RobustSVC
from marginbench._config.compose import Composed
from marginbench._config.defaults import defaults
from marginbench._config.settings import parse_settings
from marginbench._outputs.terminal import Terminal
from marginbench._plan.plan import make_plan
from marginbench._run.selection import FoldSearch
from marginbench._store.ledger import Ledger
from marginbench.tasks._declarations.axes import NORM, NU
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._families.registry import AXES
from marginbench.tasks._worker.job import Fold
from marginbench.tasks._worker.runner import Runner

# A value of each axis that differs from its default in every family.
OTHER_VALUES = {
    "noise": 0.2,
    "seed": 1,
    "feature_scaling": "none",
    "scaler": "robust",
    "noise_on": "test",
    "r_a": 0.5,
    "n_components": 3,
    "components_from": "clean",
    "eigen_solver": "exact",
    "radius": 0.7,
    "c": 2,
    "nu": 0.5,
    "norm": 2,
    "loss": "logistic",
    "kappa": 3,
    "solver": "scs",
    "tol": 0.01,
    "ties": "wrong",
    "class_weight": "balanced",
    "attack_radius": 0.4,
    "noise_kind": "gaussian",
    "label_noise": 0.1,
    "train_share": 0.5,
    "width": 4,
    "probabilities": True,
}


def plan_of(folder, **keys):
    folders = dict.fromkeys(defaults()["relative_to"], str(folder))
    config = {**defaults(), "datasets": "iris", "output": str(folder / "out"), "relative_to": folders, "folds": 2}
    return make_plan(parse_settings(Composed(data={**config, **keys})))


@pytest.mark.parametrize("seed", range(len(AXES)))
def test_every_axis_tells_configurations_apart_in_keys_ids_and_printed_names(seed, lab):
    assert OTHER_VALUES.keys() == AXES.keys()
    moved = {list(AXES)[seed], *random.Random(seed).sample(sorted(AXES), 3)}
    values = {name: [AXES[name].default, OTHER_VALUES[name]] for name in moved}
    found = plan_of(lab.folder, formulations=["socp_compact", "conjugate_dual", "svc"], **values).configurations
    assert all(len({c.labels.get(name) for c in found}) > 1 for name in moved)
    for name_of in (lambda c: c.id, lambda c: c.job(c.folds[0]).key, lambda c: Terminal.name(c.labels)):
        assert len(set(map(name_of, found))) == len(found)


@pytest.mark.parametrize(
    ("estimator", "keys"),
    [
        (RobustSVC(nu=0.05, radius=0.1, tol=1e-4), {"formulations": "robust_ipm", "radius": 0.1}),
        (RobustSVC(kernel="rbf_bank", nu=0.05, radius=0.1, tol=1e-4), {"formulations": "robust_ipm", "radius": 0.1}),
        (MKLClassifier(), {"formulations": "mkl_newton"}),
    ],
)
def test_a_sweep_and_an_estimator_solve_the_same_problem(estimator, keys, lab, monkeypatch):
    monkeypatch.setattr("gc.freeze", lambda: None)
    kernels = getattr(estimator, "kernel", None)
    plan = plan_of(lab.folder, datasets="wine", feature_scaling="none", kernels=kernels, **keys)
    job = plan.configurations[0].job(Fold(repeat=0, index=None))
    data = pickle.loads(plan.payloads[job.data])
    answer = Runner().run_or_raise(job, data)
    assert (answer.status, answer.has_model) == (Status.SOLVED, True)
    # A refit is not scored, and has a model all the same.
    assert not answer.scores
    assert answer.measures["objective"] == estimator.fit(*load_wine(return_X_y=True)).objective_


@pytest.mark.slow
def test_plan_and_run_agree_on_a_fold_whose_inner_solves_all_timed_out(lab):
    keys = {"formulations": "svc", "c": [1, 10], "select": "c", "inner_folds": 2}
    (configuration,) = plan_of(lab.folder, **keys).configurations
    (lab.folder / "out").mkdir()
    timeout = {"status": "timeout", "limit_seconds": 600}
    with closing(Ledger(lab.folder / "out", create=True)) as ledger:
        ledger.record(
            (job.key, timeout) for fold in configuration.folds for job in FoldSearch(configuration, fold).replay({})
        )
    sweep = lab.sweep(**keys)
    assert "(0 run now)" in lab("run", sweep).out
    assert lab.table()["status"].tolist() == ["timeout"] * 2
    assert "10 done, 0 to run" in lab("plan", sweep).out
    assert "0 done, 10 to run" in lab("plan", sweep, "limits.seconds=601").out


@pytest.mark.slow
def test_the_values_of_a_scoring_axis_share_one_solve_and_score_as_they_would_alone(lab, running):
    (lab.folder / "logged.py").write_text(
        "from specimens import picky\n\n"
        "def solve(problem, log):\n    print('solved', file=open(log, 'a'))\n    return picky(problem, least=0.1)\n"
    )
    solver = {"_target_": "logged.solve", "family": "robust", "log": str(lab.log)}
    rules = ["lowest", "correct", "wrong"]
    sweep = lab.sweep(formulations=[solver], ties=rules, nu=[0.05, 0.5], noise=0.1, cluster=running)
    assert "12 fold-solves (12 run now): 6 error, 6 uncertified" in lab("run", sweep).out
    assert len(lab.fits()) == 4
    for rule in rules:
        lab("run", sweep, f"ties={rule}", "output=alone")
    columns = ["ties", "nu", "status", "accuracy", "attacked_accuracy", "confusion"]
    together, alone = (lab.table(output=name).set_index("key").sort_index()[columns] for name in ("out", "alone"))
    assert together.equals(alone)
    more = [lab("plan", sweep, "nu=0.7", f"ties={ties}").out for ties in ("wrong", "[lowest,correct,wrong]")]
    assert ["2 to run" in more[0], "6 to run" in more[1]] == [True, True]
    assert more[0].partition("Predicted from")[2] == more[1].partition("Predicted from")[2] != ""
    assert together.groupby("ties")["accuracy"].mean().nunique() == 3


def test_a_family_cannot_read_an_axis_that_it_does_not_list(lab):
    (method,) = plan_of(lab.folder, formulations="qp_compact", norm=2, nu=0.5).configurations[0].template.methods
    assert method[NORM] == 1  # optional in its family, and this formulation solves with the default
    with pytest.raises(TypeError, match="'mkl' reads the axis 'nu'"):
        method[NU]
