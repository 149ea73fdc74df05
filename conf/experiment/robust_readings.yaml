# @package _global_
# about: Zhong and Fukushima's Table 2 under each reading that its text leaves open, and how far each is from the paper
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
# Only the cells that the paper fills.
r_a: [0.5, 0.6, 0.7, 0.8, 0.99]
per_dataset:
  wine: {r_a: [0.5, 0.6, 0.7]}
  glass: {r_a: [0.5, 0.6, 0.7, 0.8]}
noise_on: [both, train, test]
components_from: [clean, noisy]
ties: [lowest, correct, wrong]
study: robust_readings
