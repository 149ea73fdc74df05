# One row without a model that a resume leaves alone: no hard margin exists.
output: sweep
datasets: [iris]
formulations: [robust_ipm]
nu: 1
n_components: 2
holdout: 0.3
cluster: {workers: 1}
