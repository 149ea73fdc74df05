# @package _global_
# about: both families against an SVM, the mean kernel and four standard classifiers, all tuned on an equal budget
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
search: {budget: 20}
formulations:
  - robust_ipm
  - mkl_newton
  - svc
  - {name: mean_kernel, formulation: mkl_newton}
  - logistic
  - knn
  - forest
  - boosting
# Every method has its shipped space, with these additions.
per_formulation:
  robust_ipm: {radius: [0, 0.05], select: [radius]}
  # In so large a norm every weight is 1. That sum is 7 times the mean kernel, which a smaller C makes up for.
  mean_kernel: {norm: 1000000, c: {low: 0.004, high: 40, log: true}}
study: baselines
