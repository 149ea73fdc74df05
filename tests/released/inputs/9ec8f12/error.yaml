# One row without a model that a resume tries again: the classifier raises an exception.
output: sweep
datasets: [iris]
formulations:
  - {name: broken, _target_: my_methods.Broken}
holdout: 0.3
cluster: {workers: 1}
