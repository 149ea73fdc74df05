# @package _global_
# about: both families and five baselines on the `datasets` that you give, each tuned on an equal budget
formulations: [robust_ipm, mkl_newton, svc, logistic, knn, forest, boosting]
folds: 5
search: {budget: 20}
