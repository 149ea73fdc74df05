# The tuned solvers at extreme settings on every shipped dataset; speed.py runs it and counts.
# Each problem is solved at two tolerances, so that the tighter answer checks the looser one's claim.
datasets:
  - iris
  - wine
  - glass
  - ecoli
  - dermatology
  - {name: digits, rows: 400}
  - {name: yeast, rows: 400}
  - {name: vehicle, rows: 400}
  - {name: segment, rows: 400}
  - {name: satimage, rows: 400}
  - {name: vowel, rows: 400}
  - {name: pendigits, rows: 400}
  - {name: letter, rows: 400}
  # The hard cases of speed.md, smaller. Both are large enough for landmarks and for a start from a sample.
  - {name: blobs, _target_: sklearn.datasets.make_blobs, n_samples: 1000, n_features: 10, centers: 100, cluster_std: 3, random_state: 0}
  - {name: wrong_labels, shipped: satimage, rows: 1000}
per_dataset:
  blobs: {scaler: range, c: [1], nu: [0.05], radius: [0, 0.03], class_weight: null}
  wrong_labels: {label_noise: 0.3, c: [1000], class_weight: null}
formulations: [robust_ipm, {name: whole_kernel, formulation: robust_ipm}, mkl_newton]
holdout: 0.2
tol: [null, 1.0e-6]
c: [0.001, 0.01, 0.1, 1, 10, 100, 1000, 10000]
nu: [0.001, 0.05, 0.5, 0.99]
radius: [0, 0.03, 0.3, 100]
per_formulation:
  robust_ipm:
    n_components: 30
    kernels: [rbf, linear, {name: near_singular, type: rbf, kappa: 100000}]
  whole_kernel:
    kernels: [rbf, {name: narrow, type: rbf, widths: [0.0625]}, {name: near_singular, type: rbf, kappa: 100000}]
  mkl_newton:
    kernels:
      - rbf_bank
      - rbf
      - {name: near_singular, kernels: [linear, linear, {type: rbf, kappa: 100000}]}
class_weight: [null, balanced]
loss: [hinge, squared_hinge, logistic]
limits: {seconds: 60}
tracking: {enabled: false}
