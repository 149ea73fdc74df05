"""A recorded config resumes with the settings that it had, whatever the defaults have become."""

from dataclasses import replace

import pytest
import yaml

from marginbench._api.destinations import recorded_settings
from marginbench._config.compose import compose
from marginbench._config.defaults import defaults, implied
from marginbench._config.settings import parse_settings
from marginbench._store.folder import write_config
from marginbench.tasks._families.registry import AXES

# A new key adds a line. No line ever changes.
FIRST_VALUES = """
output: null
keep_earlier: true
datasets: null
formulations: [robust_ipm, mkl_newton, svc]
kernels: null
folds: 10
holdout: null
copies: apart
repeats: 1
metric: accuracy
equivalence: null
select: []
inner_folds: 3
search: {budget: null, sampler: random, fixed: []}
refit: false
save: []
sizes:
  {examples: [], classes: [], kernels: [], features: [], seconds: 300,
  base: {examples: 100, classes: 3, kernels: 3, features: null}}
rough: false
per_dataset: {}
per_formulation: {}
also: null
study: null
study_output: null
limits: {seconds: 600, memory: null}
relative_to: {datasets: null, kernels: null, formulations: null}
"""


def test_the_implied_values_of_the_keys_that_shape_a_sweep_never_change():
    others = {*AXES, "cluster", "tracking"}
    assert {key: value for key, value in implied().items() if key not in others} == yaml.safe_load(FIRST_VALUES)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """It holds a config from before ``label_noise`` existed, and that axis has since got another default."""
    config = {**defaults(), "datasets": ["wine"], "also": "rough", "output": str(tmp_path)}
    del config["label_noise"], config["sizes"]["base"]["classes"]
    write_config(tmp_path, config)
    monkeypatch.setitem(AXES, "label_noise", replace(AXES["label_noise"], default=0.2))
    return tmp_path


def label_noise(*arguments):
    grids = parse_settings(*compose(list(map(str, arguments)))).grids
    return {grid.dataset.name: grid.axes["label_noise"] for grid in grids}


def test_a_new_default_does_not_reach_a_recorded_config(folder):
    assert label_noise(folder / "config.yaml") == {"wine": (0.0,), "synthetic": (0.0,)}
    assert compose([str(folder / "config.yaml")])[0].data["sizes"]["base"]["classes"] == 3


def test_nor_does_it_reach_a_config_from_a_ledger(folder):
    config = parse_settings(*compose(["datasets=[wine]", "tracking.enabled=false"])).config
    older = {key: value for key, value in config.items() if key != "label_noise"}
    assert [recorded_settings(stored).grids[0].axes["label_noise"] for stored in (config, older)] == [(0.2,), (0.0,)]


def test_a_new_default_reaches_a_sweep_file_and_an_override_wins(folder):
    (folder / "sweep.yaml").write_text("datasets: [wine]")
    assert label_noise(folder / "sweep.yaml") == {"wine": (0.2,)}
    assert label_noise(folder / "config.yaml", "label_noise=0.1")["wine"] == (0.1,)
