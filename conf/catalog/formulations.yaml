# One entry for each formulation. `axes` lists which of its family's optional axes it uses.
# Raise `revision` whenever a change alters its results or its speed: sweeps then solve its cells again.
# For a change to all the formulations of a family, raise the `revision` of the family's class instead.
# `colour` gives each of the ten that are most often drawn together its own colour. The others reuse them.
# `tuned` marks each family's own fast solver, so that a finding on speed can say when it did not take part.
# `whole_kernel` marks a solver that needs no components where r_a is 1.
# `published` holds the exponents of solve time in the complexity table of Zien and Ong's slides.

robust_ipm:
  about: tuned coordinate ascent and interior point
  family: robust
  _target_: marginbench.tasks._families.robust.tuned.robust_ipm
  axes: [radius]
  whole_kernel: true
  revision: 3
  colour: 1
  tuned: true

socp_primal:
  about: the primal SOCP (17), one cone per constraint
  family: robust
  _target_: marginbench.tasks._families.robust.conic.primal.socp_primal
  axes: [radius, solver]
  revision: 1
  colour: 10

socp_dual:
  about: the dual SOCP (21, 35)
  family: robust
  _target_: marginbench.tasks._families.robust.conic.dual.socp_dual
  axes: [radius, solver]
  revision: 1
  colour: 9

socp_compact:
  about: the primal with one cone per class pair
  family: robust
  _target_: marginbench.tasks._families.robust.conic.primal.socp_compact
  axes: [radius, solver]
  revision: 1
  colour: 8

msvm_primal:
  about: the ordinary M-SVM (1)
  family: robust
  _target_: marginbench.tasks._families.robust.conic.primal.msvm_primal
  axes: [solver]
  revision: 1

msvm_dual:
  about: the ordinary M-SVM's dual (38)
  family: robust
  _target_: marginbench.tasks._families.robust.conic.dual.msvm_dual
  axes: [solver]
  revision: 1

mkl_newton:
  about: tuned second-order method on the kernel weights
  family: mkl
  _target_: marginbench.tasks._families.mkl.newton.solver.mkl_newton
  axes: [loss, norm]
  revision: 3
  colour: 2
  tuned: true

qp_unfolded:
  about: the unfolded dual QP, on the mean kernel
  family: mkl
  _target_: marginbench.tasks._families.mkl.conic.quadratic.qp_unfolded
  axes: [solver]
  mean_kernel: true
  revision: 1
  colour: 4
  published: {examples: 2.5, classes: 1.8}

qp_compact:
  about: the folded dual QP, on the mean kernel
  family: mkl
  _target_: marginbench.tasks._families.mkl.conic.quadratic.qp_compact
  axes: [solver]
  mean_kernel: true
  revision: 1

qcqp_unfolded:
  about: the unfolded dual QCQP
  family: mkl
  _target_: marginbench.tasks._families.mkl.conic.quadratic.qcqp_unfolded
  axes: [solver]
  revision: 1
  colour: 5
  published: {examples: 3.0, classes: 2.0, kernels: 2.3}

qcqp_compact:
  about: the folded dual QCQP
  family: mkl
  _target_: marginbench.tasks._families.mkl.conic.quadratic.qcqp_compact
  axes: [solver]
  revision: 1

silp_unfolded:
  about: column generation over unfolded QPs
  family: mkl
  _target_: marginbench.tasks._families.mkl.conic.silp.silp_unfolded
  axes: [solver]
  revision: 1
  colour: 6
  published: {examples: 2.4, classes: 1.7, kernels: 1.1}

silp_compact:
  about: column generation over folded QPs
  family: mkl
  _target_: marginbench.tasks._families.mkl.conic.silp.silp_compact
  axes: [solver]
  revision: 1
  colour: 7
  published: {examples: 2.6, classes: 2.2, kernels: 1.0}

mkl_primal:
  about: the convex primal
  family: mkl
  _target_: marginbench.tasks._families.mkl.conic.primal.mkl_primal
  axes: [loss, norm, solver]
  revision: 1

block_norm_primal:
  about: the block-norm primal
  family: mkl
  _target_: marginbench.tasks._families.mkl.conic.primal.block_norm_primal
  axes: [loss, norm, solver]
  revision: 1

conjugate_dual:
  about: the dual for a general convex loss
  family: mkl
  _target_: marginbench.tasks._families.mkl.conic.conjugate.conjugate_dual
  axes: [loss, norm, solver]
  revision: 1

svc:
  about: LIBSVM on the mean kernel
  family: baseline
  _target_: sklearn.svm.SVC
  axes: []
  revision: 2
  colour: 3
