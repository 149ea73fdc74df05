# Our estimators by _target_, an argument that is interpolated from an axis's default, and our solvers by the private
# paths that the stored configs of the experiments mfeat, protein, baselines and robustness hold.
datasets: [iris]
holdout: 0.2
formulations:
  - {name: mkl_single, family: mkl, _target_: marginbench.tasks._mkl.newton.mkl_newton}
  - {name: mean_kernel, family: mkl, axes: [norm], _target_: marginbench.tasks._families.mkl.newton.solver.mkl_newton}
  - {name: ordinary, family: robust, axes: [], _target_: marginbench.tasks._families.robust.ipm.solver.robust_ipm}
  - {_target_: marginbench.RobustSVC, family: classifier}
  - {_target_: marginbench.MKLClassifier, family: classifier}
  - {name: interpolated, _target_: marginbench.MKLClassifier, C: "${c}", norm: "${norm}", tol: "${nu}"}
