# @package _global_
# about: where 5,959 proteins are found in the cell: learned kernel weights against their sum and the best single kernel
datasets:
  - {name: multiloc, path: ../shared/data/external/multiloc}
scaler: range
formulations:
  - mkl_newton
  - svc
  - {name: mkl_single, formulation: mkl_newton}
kernels: [protein_bank]
folds: 5
c: [0.1, 1, 10]
select: [c]
per_formulation:
  # In so large a norm every weight is 1: the unweighted sum, with the same loss.
  # That is 21 times the mean, so it needs a smaller C among its candidates.
  mkl_newton: {norm: [1, 2, 1000000], c: [0.01, 0.1, 1, 10, 100]}
  svc: {c: [0.1, 1, 10, 100]}
  mkl_single:
    select: []
    kernels:
      - {type: spectrum, pattern: x, region: whole, normalize: variance}
      - {type: spectrum, pattern: xx, region: whole, normalize: variance}
      - {type: spectrum, pattern: xxx, region: whole, normalize: variance}
      - {type: spectrum, pattern: x.x, region: whole, normalize: variance}
      - {type: spectrum, pattern: x..x, region: whole, normalize: variance}
      - {type: spectrum, pattern: x...x, region: whole, normalize: variance}
      - {type: spectrum, pattern: xx..x, region: whole, normalize: variance}
      - {type: spectrum, pattern: x, region: first60, normalize: variance}
      - {type: spectrum, pattern: xx, region: first60, normalize: variance}
      - {type: spectrum, pattern: xxx, region: first60, normalize: variance}
      - {type: spectrum, pattern: x.x, region: first60, normalize: variance}
      - {type: spectrum, pattern: x..x, region: first60, normalize: variance}
      - {type: spectrum, pattern: x...x, region: first60, normalize: variance}
      - {type: spectrum, pattern: xx..x, region: first60, normalize: variance}
      - {type: spectrum, pattern: x, region: last15, normalize: variance}
      - {type: spectrum, pattern: xx, region: last15, normalize: variance}
      - {type: spectrum, pattern: xxx, region: last15, normalize: variance}
      - {type: spectrum, pattern: x.x, region: last15, normalize: variance}
      - {type: spectrum, pattern: x..x, region: last15, normalize: variance}
      - {type: spectrum, pattern: x...x, region: last15, normalize: variance}
      - {type: spectrum, pattern: xx..x, region: last15, normalize: variance}
study: protein
