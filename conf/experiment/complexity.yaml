# @package _global_
# about: the eleven published exponents of multiclass MKL on SCS and Clarabel, with the tuned solvers and the robust family; needs a quiet machine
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
sizes: {examples: auto, classes: auto, kernels: auto, seconds: 28}
repeats: 3  # for sizes that are listed instead
per_formulation:
  # At 100 examples, the tuned solvers' fixed cost would hide their growth on the other axes.
  mkl_newton:
    sizes: {base: {examples: 1000, classes: 5, kernels: 5}}
  # With R_a, the number of components would grow along with the examples.
  robust_ipm:
    n_components: 30
    sizes: {seconds: 10, base: {examples: 2000, classes: 10}}
  socp_primal: &conic
    n_components: 10
    sizes: {seconds: 10}
  socp_dual: *conic
  socp_compact: *conic
  msvm_primal: *conic
  msvm_dual: *conic
study: complexity
