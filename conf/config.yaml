# The keys with their defaults, which docs/sweeps.md explains. The axes (noise, r_a, c and so on) are declared with
# their defaults in tasks/_declarations/axes.py, and arrive as `axis_defaults`. `marginbench run --cfg job` shows all.
defaults:
  - _self_
  - axis_defaults
  - cluster: local
  - experiment: null
  - sweep_file: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

output: null
keep_earlier: true

datasets: null
formulations: [robust_ipm, mkl_newton, svc]
kernels: null

folds: 10
holdout: null
repeats: 1
metric: accuracy
equivalence: null
select: []
inner_folds: 3
refit: false
save: []

sizes:
  examples: []
  classes: []
  kernels: []
  base: {examples: 100, classes: null, kernels: 3}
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
  callbacks:
    require_basic:
      _target_: marginbench._config.hydra_plugins.require_basic
      launcher: ${oc.select:hydra.launcher._target_,null}
      sweeper: ${oc.select:hydra.sweeper._target_,null}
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
