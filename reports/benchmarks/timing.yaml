# The solves that timing.py times in three ways: both tuned solvers, and a CVXPY formulation on each conic solver.
formulations: [robust_ipm, mkl_newton, socp_compact, qcqp_unfolded]
radius: 0.1
sizes: {examples: [1000, 2800, 8000], base: {classes: 10}}
per_formulation:
  robust_ipm: {n_components: 30}
  mkl_newton:
    sizes: {examples: [500, 1400, 4000], base: {classes: 5, kernels: 5}}
  socp_compact:
    n_components: 10
    solver: clarabel
    sizes: {examples: [200, 560, 1600], base: {classes: 3}}
  qcqp_unfolded:
    solver: scs
    sizes: {examples: [30, 85, 240], base: {classes: 3, kernels: 3}}
tracking: {enabled: false}
