# Every key, with its default. docs/sweeps.md explains each. An axis takes one value or a list.
defaults:
  - _self_
  - cluster: local
  - experiment: null
  - sweep_file: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

output: null

datasets: null
formulations: [robust_ipm, mkl_newton, svc]
kernels: null

noise: 0
radius: noise
r_a: null
n_components: null
kappa: scale
nu: 0.05
c: 1
norm: 1
loss: hinge
solver: clarabel
tol: null
seed: 0
feature_scaling: fold
noise_on: both
components_from: noisy
ties: lowest

folds: 10
holdout: null
repeats: 1
select: []
inner_folds: 3
refit: false

sizes:
  examples: []
  classes: []
  kernels: []
  base: {examples: 100, classes: 3, kernels: 3}
rough: false

per_dataset: {}
per_formulation: {}
also: null
study: null
study_output: null

limits:
  seconds: 600
  memory: null

tracking:
  enabled: true
  uri: null
  experiment: marginbench

relative_to:
  datasets: null
  kernels: null
  formulations: null

hydra:
  output_subdir: null
  job:
    chdir: false
  help:
    app_name: marginbench
    template: |
      usage: marginbench run|plan [SWEEP.yaml] [KEY=VALUE ...] [FLAGS]

      run    runs a sweep, or resumes or extends the one in its output folder
      plan   counts what would run, and runs nothing

      With no sweep file, experiment, datasets or sizes, the default sweep runs.
      `marginbench list` names the experiments, datasets, kernels and formulations.
      Hydra's flags work, such as --multirun and --cfg job; --hydra-help lists them.

      The config as it stands:

      $CONFIG
