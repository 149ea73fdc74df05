# @package _global_
# about: Zhong and Fukushima's Table 3: robust against ordinary M-SVM at five noise levels
datasets: [iris, wine, glass]
copies: apart # as in the published protocol
scaler: range
formulations: [robust_ipm]
kernels: [rbf]
kappa: 2
nu: 0.05
feature_scaling: global
noise: [0.1, 0.2, 0.3, 0.4, 0.5]
radius: [noise, 0]
# The rows of the paper's Table 2 whose accuracies its Table 3 repeats at noise 0.3.
per_dataset:
  iris: {n_components: 2}
  wine: {n_components: 5}
  glass: {n_components: 4}
components_from: clean
repeats: 5
study: robust_table3
