# The release's complexity experiment, whose sizes have since been widened.
formulations:
  - qp_unfolded
  - qcqp_unfolded
  - silp_unfolded
  - silp_compact
  - mkl_newton
  - robust_ipm
  - socp_primal
  - socp_dual
  - socp_compact
  - msvm_primal
  - msvm_dual
solver: [scs, clarabel]
radius: 0.1
sizes:
  examples: [50, 80, 140, 240, 400]
  classes: [3, 5, 8, 14, 24]
  kernels: [2, 4, 8, 16, 32]
  base: {examples: 100, classes: 3, kernels: 3}
repeats: 3
per_formulation:
  mkl_newton:
    sizes:
      examples: [500, 850, 1400, 2400, 4000]
      classes: [4, 7, 11, 19, 32]
      kernels: [8, 14, 24, 40, 64]
      base: {examples: 1000, classes: 5, kernels: 5}
  robust_ipm:
    n_components: 30
    sizes:
      examples: [1000, 1700, 2800, 4800, 8000]
      classes: [8, 14, 24, 40, 64]
      base: {examples: 2000, classes: 10}
  socp_primal: &cone_per_constraint
    n_components: 10
    sizes: {classes: [2, 3, 5, 9, 16]}
  socp_dual: *cone_per_constraint
  socp_compact: &small_model
    n_components: 10
    sizes: {examples: [200, 340, 560, 950, 1600]}
  msvm_primal: *small_model
  msvm_dual: *small_model
limits: {seconds: 120}
study: complexity
