# @package _global_
# about: Zhong and Fukushima's Table 2: robust against ordinary M-SVM at noise 0.3, for five values of R_a
datasets: [iris, wine, glass]
copies: apart # as in the published protocol
scaler: range
formulations: [robust_ipm]
kernels: [rbf]
kappa: 2
nu: 0.05
feature_scaling: global
noise: 0.3
radius: [noise, 0]
r_a: [0.5, 0.6, 0.7, 0.8, 0.99]
components_from: clean # the paper's S are those of clean data; robust_readings tries both
repeats: 5
study: robust_table2
