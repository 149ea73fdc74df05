# @package _global_
# about: a quick first measurement of the published exponents of multiclass MKL, at sizes too small to publish
formulations: [qp_unfolded, qcqp_unfolded, silp_unfolded, silp_compact]
sizes:
  examples: [24, 36, 54, 80]
  classes: [2, 3, 4, 6]
  kernels: [2, 3, 5, 8]
  base: {examples: 36, kernels: 3}
repeats: 2
rough: true
