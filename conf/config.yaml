# The keys with their defaults, which docs/sweeps.md explains. The axes (noise, r_a, c and so on) are declared with
# their defaults in tasks/_declarations/axes.py. `marginbench run --cfg job` shows all.
# Before you change a default, see `implied` in pipeline/_config/defaults.py.
output: null
keep_earlier: true

datasets: null
formulations: [robust_ipm, mkl_newton, svc]
kernels: null

folds: 10
holdout: null
copies: together
repeats: 1
metric: accuracy
equivalence: null
select: []
inner_folds: 3
search:
  budget: null
  sampler: random
  fixed: []
refit: false
save: []

sizes:
  examples: []
  classes: []
  kernels: []
  features: []
  seconds: 300
  base: {examples: 100, classes: null, kernels: 3, features: null}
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
