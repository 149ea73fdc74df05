# As reliability.yaml, for what its tables do not reach: a kernel computed row by row, sparse rows, and hard margins.
datasets:
  - {name: satimage, rows: 2000}
  - {name: documents, _target_: documents.documents, arguments: {rows: 500, words: 2000, length: 30}}
  - wine
per_dataset:
  documents: {kernels: linear, feature_scaling: none}
  wine: {nu: 1, radius: [0, 0.03, 100], kernels: [rbf, linear]}
formulations: [robust_ipm, mkl_newton]
kernels: rbf
holdout: 0.2
tol: [null, 1.0e-6]
c: [0.001, 1, 100, 10000]
nu: [0.001, 0.05, 0.99]
radius: [0, 0.03, 0.3]
class_weight: [null, balanced]
loss: [hinge, squared_hinge, logistic]
limits: {seconds: 60}
tracking: {enabled: false}
