# Every family and a user's classifier, with inner cross-validation, a worst case, saved files and a refit.
output: sweep
datasets: [plants.csv]
formulations:
  - robust_ipm
  - mkl_newton
  - svc
  - {name: centroids, _target_: my_methods.Centroids, _grid_: {power: [1, 2]}}
  - {name: chosen_centroids, _target_: tuned.Shrunken, _grid_: {shrinkage: [0, 0.9]}}
radius: 0.05
attack_radius: [0, 0.1]
c: [0.1, 10]
nu: [0.05, 0.5]
select: [c, nu, shrinkage]
folds: 2
inner_folds: 2
save: [predictions, models]
refit: true
cluster: {workers: 1}
