# @package _global_
# about: multiclass MKL on 21 Gaussian kernels beside its published accuracies, on all rows and 50 splits
datasets:
  - iris
  - wine
  - glass
  - vehicle
  - {name: vowel, groups: false} # the published splits are random, so speakers mix
  - segment
  - satimage
copies: apart # as in the published protocol
scaler: range
formulations: [mkl_newton, svc]
# The published exp(-|x - x'|^2 / (2 tau)), with tau from 2^-10 to 2^10.
kernels:
  - {name: gaussians, type: rbf, kappa: {from: 0.001953125, to: 2048, count: 21}}
holdout: 0.2
repeats: 50
c: [0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096]
select: [c]
inner_folds: 10
per_dataset:
  # One solve on satimage takes about 10 s, so the published search for C would take most of a day on one core.
  satimage: {c: [0.25, 2, 16, 256, 4096], inner_folds: 3}
study: mkl_accuracy
