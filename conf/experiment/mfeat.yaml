# @package _global_
# about: six views of handwritten digits: learned kernel weights against their sum and the best single view
datasets:
  - {name: mfeat, views: ../shared/data/external/mfeat}
scaler: range
formulations:
  - mkl_newton
  - svc
  - {name: mkl_single, formulation: mkl_newton}
kernels: [views]
folds: 5
c: [0.1, 1, 10]
select: [c]
per_formulation:
  # In so large a norm every weight is 1: the unweighted sum, with the same loss.
  mkl_newton: {norm: [1, 2, 1000000]}
  mkl_single:
    select: []
    kernels:
      - {name: fac, type: rbf, view: fac, normalize: variance}
      - {name: fou, type: rbf, view: fou, normalize: variance}
      - {name: kar, type: rbf, view: kar, normalize: variance}
      - {name: mor, type: rbf, view: mor, normalize: variance}
      - {name: pix, type: rbf, view: pix, normalize: variance}
      - {name: zer, type: rbf, view: zer, normalize: variance}
study: mfeat
