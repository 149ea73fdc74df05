# @package _global_
# about: both tuned solvers, the ordinary M-SVM and the baseline on iris, wine and glass, then exponents
datasets: [iris, wine, glass]
noise: [0, 0.3]
radius: [0, noise]
r_a: [0.7, 0.99]
kernels: [rbf, rbf_bank]
formulations: [robust_ipm, mkl_newton, svc]
also: exponents
