# The run that gives the released folder its exponents.
output: sweep
formulations:
  - robust_ipm
  - mkl_newton
  - qp_unfolded
  - {name: centroids, _target_: my_methods.Centroids, power: 1}
sizes:
  examples: [20, 30, 45, 70]
  base: {examples: 30}
repeats: 2
per_formulation:
  mkl_newton:
    sizes: {examples: [], kernels: [2, 3, 5, 8]}
cluster: {workers: 1}
