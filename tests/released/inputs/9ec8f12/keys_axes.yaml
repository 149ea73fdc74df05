# Planned and never run. Each copy of iris is named after what it moves, on and off the default, for every family.
formulations:
  - robust_ipm
  - socp_primal
  - mkl_newton
  - mkl_primal
  - qp_unfolded
  - svc
  - {name: centroids, _target_: my_methods.Centroids, power: 1}
  - {name: kernel_ridge, family: mkl, _target_: my_methods.kernel_ridge, axes: [loss, norm]}
  - {name: least_squares, family: robust, _target_: my_methods.least_squares}
folds: 2
datasets:
  - {name: noise, shipped: iris}
  - {name: seed, shipped: iris}
  - {name: feature_scaling, shipped: iris}
  - {name: noise_on, shipped: iris}
  - {name: radius, shipped: iris}
  - {name: r_a, shipped: iris}
  - {name: n_components, shipped: iris}
  - {name: kappa, shipped: iris}
  - {name: nu, shipped: iris}
  - {name: c, shipped: iris}
  - {name: norm, shipped: iris}
  - {name: loss, shipped: iris}
  - {name: solver, shipped: iris}
  - {name: tol, shipped: iris}
  - {name: components_from, shipped: iris}
  - {name: ties, shipped: iris}
  - {name: kernels, shipped: iris}
  - {name: folds, shipped: iris}
  - {name: holdout, shipped: iris}
  - {name: repeats, shipped: iris}
  - {name: select_weights, shipped: iris}
  - {name: select_kernel, shipped: iris}
  - {name: select_radius_and_norm, shipped: iris}
  - {name: sizes, shipped: iris}
  - {name: everything, shipped: iris}
  - synthetic
  - {name: synthetic_shaped, synthetic: {examples: 40, classes: 4, features: 2}}
  - {name: synthetic_sizes, synthetic: {}}
  - {name: fixed_test, path: plants.csv, test: new_plants.csv}
  - {name: fixed_test_select, path: plants.csv, test: new_plants.csv}
per_dataset:
  noise: {noise: [0, 0.3, 1]}
  seed: {seed: [0, 7]}
  feature_scaling: {feature_scaling: [fold, global, none]}
  noise_on: {noise: [0, 0.3], noise_on: [both, train, test]}
  radius: {noise: [0, 0.3], radius: [noise, 0, 0.1]}
  r_a: {r_a: [null, 0.7, 0.99, 1]}
  n_components: {n_components: [null, 3], r_a: [null, 0.7]}
  kappa: {kappa: [scale, 2, 0.5]}
  nu: {nu: [0.05, 0.5, 1]}
  c: {c: [1, 0.1, 10]}
  norm: {norm: [1, 1.5, 1000000]}
  loss: {loss: [hinge, squared_hinge, logistic]}
  solver: {solver: [clarabel, scs]}
  tol: {tol: [null, 0.001, 0.000001]}
  components_from: {noise: [0, 0.3], components_from: [noisy, clean]}
  ties: {ties: [lowest, correct, wrong]}
  kernels: {kernels: [rbf, linear, poly, rbf_bank]}
  folds: {folds: 10}
  holdout: {holdout: 0.2, repeats: 2}
  repeats: {repeats: 3}
  select_weights: {select: [c, nu], c: [10, 1], nu: [0.5, 0.05]}
  select_kernel: {select: [kappa, r_a], kappa: [2, scale], r_a: [null, 0.7], inner_folds: 2}
  select_radius_and_norm: {select: [radius, norm], noise: 0.3, radius: [noise, 0], norm: [1, 2], inner_folds: 2}
  sizes:
    kernels: [rbf]
    sizes: {examples: [30, 60], classes: [2], kernels: [2], base: {examples: 45, classes: 2, kernels: 4}}
  everything:
    noise: 0.2
    seed: 3
    feature_scaling: global
    noise_on: train
    radius: 0.1
    r_a: 0.8
    kappa: 4
    nu: 0.2
    c: 5
    norm: 2
    loss: logistic
    solver: scs
    tol: 0.01
    components_from: clean
    ties: wrong
    kernels: [[rbf, linear]]
    folds: 3
    repeats: 2
  synthetic_shaped: {repeats: 2}
  synthetic_sizes:
    repeats: 2
    sizes: {examples: [30, 100], classes: [3, 4], kernels: [1, 3]}
  fixed_test: {holdout: 0.2}
  fixed_test_select: {select: [c, nu], c: [1, 10], nu: [0.05, 0.5]}
