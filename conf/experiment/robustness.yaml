# @package _global_
# about: worst-case accuracy against the attack's radius, with each method tuned for it by nested cross-validation
datasets:
  - iris
  - wine
  - glass
  - ecoli
  - dermatology
  - vehicle
  - {name: segment, rows: 600}
  - {name: satimage, rows: 600}
attack_radius: [0, 0.1, 0.2, 0.3]
metric: certified_accuracy
# Every method has 18 candidates. Stronger regularisation and wider kernels resist an attack too, so all may choose them.
formulations:
  - robust_ipm
  - {name: ordinary, formulation: robust_ipm}
  - mkl_newton
  - svc
kernels:
  - {name: rbf_narrow, type: rbf, widths: [0.25]}
  - rbf
  - {name: rbf_wide, type: rbf, widths: [4]}
per_formulation:
  robust_ipm: {r_a: 0.99, radius: [0.01, 0.05, 0.1, 0.15, 0.2, 0.3], select: [kernels, radius]}
  ordinary: {r_a: 0.99, radius: 0, nu: [0.002, 0.015, 0.1, 0.4, 0.8, 0.97], select: [kernels, nu]}
  mkl_newton: {kernels: rbf_bank, c: [0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30], norm: [1, 2], select: [c, norm]}
  svc: {c: [0.02, 0.1, 0.5, 3, 20, 100], select: [kernels, c]}
study: robustness
