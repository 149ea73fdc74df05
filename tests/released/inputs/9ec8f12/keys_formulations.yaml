# Planned and never run: every shipped formulation on each axis of its own, and each way to name a user's.
datasets: [iris]
formulations:
  - robust_ipm
  - socp_primal
  - socp_dual
  - socp_compact
  - msvm_primal
  - msvm_dual
  - mkl_newton
  - qp_unfolded
  - qp_compact
  - qcqp_unfolded
  - qcqp_compact
  - silp_unfolded
  - silp_compact
  - mkl_primal
  - block_norm_primal
  - conjugate_dual
  - svc
  - {name: mkl_single, family: mkl, _target_: marginbench.tasks._mkl.newton.mkl_newton}
  - {_target_: my_methods.Centroids}
  - {name: nested, _target_: my_methods.Centroids, power: {_target_: my_methods.Centroids, power: [1, 2.5, null]}}
  - {name: kernel_ridge, family: mkl, _target_: my_methods.kernel_ridge, ridge: 2}
  - {name: least_squares, family: robust, _target_: my_methods.least_squares, axes: []}
kernels: [rbf, rbf_bank]
radius: [0, 0.1]
solver: [clarabel, scs]
loss: [hinge, logistic]
norm: [1, 2]
folds: 2
