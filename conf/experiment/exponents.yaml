# @package _global_
# about: how the solve time of the QP, QCQP and SILP formulations of multiclass MKL grows, in half a minute
formulations: [qp_unfolded, qcqp_unfolded, silp_unfolded]
sizes: {examples: auto, seconds: 10}
