# @package _global_
# about: both families against a tuned SVM, the mean kernel, logistic regression, a forest and boosting, by nested cross-validation
datasets:
  - iris
  - wine
  - glass
  - ecoli
  - dermatology
  - vehicle
  - vowel
  - {name: yeast, rows: 800}
  - {name: digits, rows: 800}
  - {name: segment, rows: 800}
  - {name: satimage, rows: 800}
  - {name: pendigits, rows: 800}
  - {name: letter, rows: 800}
metric: balanced_accuracy
class_weight: balanced
folds: 5
# Every method has 12 candidates.
formulations:
  - robust_ipm
  - mkl_newton
  - svc
  - {name: mean_kernel, formulation: mkl_newton}
  - name: logistic
    _target_: sklearn.linear_model.LogisticRegression
    max_iter: 1000
    _grid_: {C: [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000]}
  - name: forest
    _target_: sklearn.ensemble.RandomForestClassifier
    _grid_: {max_features: [0.1, sqrt, 0.5, 0.8], min_samples_leaf: [1, 3, 9]}
  - name: boosting
    _target_: sklearn.ensemble.HistGradientBoostingClassifier
    _grid_: {learning_rate: [0.05, 0.15, 0.4], max_depth: [2, 5], min_samples_leaf: [5, 20]}
kernels:
  - {name: rbf_narrow, type: rbf, widths: [0.25]}
  - rbf
  - {name: rbf_wide, type: rbf, widths: [4]}
per_formulation:
  robust_ipm: {r_a: 0.99, nu: [0.01, 0.2], radius: [0, 0.05], select: [kernels, nu, radius]}
  mkl_newton: {kernels: rbf_bank, c: [0.03, 0.1, 0.3, 1, 5, 50], norm: [1, 2], select: [c, norm]}
  svc: {c: [0.5, 5, 50, 500], select: [kernels, c]}
  # In so large a norm every weight is 1. That sum is 7 times the mean kernel, which a smaller C makes up for.
  mean_kernel:
    kernels: rbf_bank
    norm: 1000000
    c: [0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10]
    select: [c]
  logistic: {select: [C]}
  forest: {select: [max_features, min_samples_leaf]}
  boosting: {select: [learning_rate, max_depth, min_samples_leaf]}
study: baselines
