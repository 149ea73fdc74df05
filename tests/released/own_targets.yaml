# Our own solvers and estimators named by _target_, and an argument that is interpolated from an axis's default.
datasets: [iris]
holdout: 0.2
formulations:
  - {_target_: marginbench.tasks._robust.ipm.robust_ipm, family: robust}
  - {_target_: marginbench.tasks._robust.primal.socp_primal, family: robust, solver: scs}
  - {_target_: marginbench.tasks._robust.dual.socp_dual, family: robust, solver: scs}
  - {_target_: marginbench.tasks._robust.primal.socp_compact, family: robust, solver: scs}
  - {_target_: marginbench.tasks._robust.primal.msvm_primal, family: robust, solver: scs}
  - {_target_: marginbench.tasks._robust.dual.msvm_dual, family: robust, solver: scs}
  - {_target_: marginbench.tasks._mkl.newton.mkl_newton, family: mkl}
  - {_target_: marginbench.tasks._mkl.quadratic.qp_unfolded, family: mkl, solver: scs}
  - {_target_: marginbench.tasks._mkl.quadratic.qp_compact, family: mkl, solver: scs}
  - {_target_: marginbench.tasks._mkl.quadratic.qcqp_unfolded, family: mkl, solver: scs}
  - {_target_: marginbench.tasks._mkl.quadratic.qcqp_compact, family: mkl, solver: scs}
  - {_target_: marginbench.tasks._mkl.silp.silp_unfolded, family: mkl, solver: scs}
  - {_target_: marginbench.tasks._mkl.silp.silp_compact, family: mkl, solver: scs}
  - {_target_: marginbench.tasks._mkl.primal.mkl_primal, family: mkl, solver: scs}
  - {_target_: marginbench.tasks._mkl.primal.block_norm_primal, family: mkl, solver: scs}
  - {_target_: marginbench.tasks._mkl.conjugate.conjugate_dual, family: mkl, solver: scs}
  - {_target_: marginbench.RobustSVC, family: classifier}
  - {_target_: marginbench.MKLClassifier, family: classifier}
  - {name: interpolated, _target_: marginbench.MKLClassifier, C: "${c}", norm: "${norm}", tol: "${nu}"}
