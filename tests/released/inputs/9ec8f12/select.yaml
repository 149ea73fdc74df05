# The last run in the released folder: every family, with inner cross-validation and a refit.
output: sweep
datasets: [plants.csv]
formulations:
  - robust_ipm
  - mkl_newton
  - svc
  - {name: mkl_single, family: mkl, _target_: marginbench.tasks._mkl.newton.mkl_newton}
  - {name: centroids, _target_: my_methods.Centroids, power: 1}
  - {name: kernel_ridge, family: mkl, _target_: my_methods.kernel_ridge, ridge: 30}
  - {name: least_squares, family: robust, _target_: my_methods.least_squares}
noise: 0.1
c: [0.1, 10]
nu: [0.05, 0.5]
select: [c, nu]
folds: 2
inner_folds: 2
refit: true
per_formulation:
  mkl_single: {select: [], c: 1, kernels: [rbf]}
  kernel_ridge: {select: [], c: 1}
  least_squares: {select: [], nu: 0.05, n_components: 3}
cluster: {workers: 1}
