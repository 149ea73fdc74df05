# The baseline of exponents.py: the complexity experiment on listed sizes.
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
# The ranges start as high as the slowest solver allows at their other end, since fixed costs flatten the small sizes.
sizes:
  examples: [80, 135, 225, 380, 640]
  classes: [5, 8, 14, 24, 40]
  kernels: [2, 4, 8, 16, 32]
  base: {examples: 100, kernels: 3}
repeats: 3
# With R_a, the number of components would grow along with the examples. The tuned solvers get sizes at which their
# fixed cost per iteration no longer hides their growth.
per_formulation:
  # Each round solves an SVM on the kernels' weighted sum, so a few dozen kernels cost no more than two.
  silp_unfolded: &many_kernels
    sizes: {kernels: [64, 110, 180, 300, 512]}
  silp_compact: *many_kernels
  mkl_newton:
    sizes:
      examples: [2500, 4200, 7000, 12000, 20000]
      classes: [16, 27, 45, 76, 128]
      kernels: [15, 25, 42, 70, 120]
      base: {examples: 1000, classes: 5, kernels: 5}
  robust_ipm:
    n_components: 30
    sizes:
      examples: [4000, 8000, 16000, 32000, 64000]
      classes: [12, 20, 34, 57, 96]
      base: {examples: 2000, classes: 10}
  socp_primal: &cone_per_constraint
    n_components: 10
    sizes: {examples: [150, 250, 420, 700, 1200], classes: [2, 3, 5, 9, 16]}
  socp_dual: *cone_per_constraint
  socp_compact: &small_model
    n_components: 10
    sizes: {examples: [400, 670, 1130, 1900, 3200], classes: [3, 5, 8, 14, 24]}
  msvm_primal: *small_model
  msvm_dual: *small_model
limits: {seconds: 120}
