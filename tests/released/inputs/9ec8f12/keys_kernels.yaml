# Planned and never run: every type and setting of a kernel.
datasets:
  - {name: plants, path: plants.csv, views: {size: [height, width], look: [colour]}}
  - {name: sequences, path: "*.fasta"}
formulations: [robust_ipm, mkl_newton, svc]
folds: 2
kappa: [scale, 2]
per_dataset:
  plants:
    kernels:
      - views
      - {name: wide, type: rbf, kappa: 8}
      - {name: three, type: rbf, kappa: [0.5, 2, 8]}
      - {name: range, type: rbf, kappa: {from: 0.25, to: 4, count: 5}}
      - {name: widths, type: rbf, widths: [0.5, 2]}
      - {name: small_bank, type: rbf_bank, widths: 3}
      - {name: degrees, type: poly, degree: [2, 3]}
      - {name: centred, type: linear, center: true}
      - {name: cosine, type: poly, normalize: cosine}
      - {name: trace, type: poly, normalize: trace}
      - {name: mixed, normalize: variance, kernels: [linear, poly, rbf]}
      - {name: columns, type: rbf, columns: [colour, 0]}
      - {name: one_view, type: linear, view: size}
      - {name: function, _target_: my_methods.laplace, gamma: 0.25, feature_radius: 0.5}
      - {name: matrix, path: matrix.npy, normalize: trace}
  sequences:
    kernels:
      - protein_bank
      - {name: ends, type: spectrum, pattern: [xx, x..x], region: [first6, last4]}
