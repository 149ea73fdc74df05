"""Adapting the damping and the SVM's accuracy from one iteration of ``mkl_newton`` to the next."""

from marginbench.tasks._families.mkl.newton.iterate import MKLIterate
from marginbench.tasks._families.mkl.newton.numerics import ROUNDING

# While the weights are far from optimal, a rough SVM is enough to show which way they should move.
LOOSEST_ACCURACY = 0.05
# The SVM may use this share of tol, which leaves the rest for the weights' gap.
SVM_SHARE_OF_TOL = 0.5
# The SVM's error must be well below the weights' gap, or it would hide the gradient of J.
_SVM_SHARE_OF_GAP = 0.02
# An iteration is poor if it leaves more than this share of the gap that it was to reduce. A rough SVM may be why, so
# each poor one divides the later accuracies by the tightening.
_POOR_RATIO, _TIGHTENING = 0.7, 4
# The damping starts small, since undamped steps suit a smooth J, and each full step divides it by the decay.
_FIRST_DAMPING, _DAMPING_DECAY = 1e-3, 10
# Within these limits, a few steps can bring the damping back when it is needed, or no longer needed.
_MIN_DAMPING, _MAX_DAMPING = 1e-8, 1e3


class WeightStepControl:
    """The settings of the next iteration. They start as suits a smooth J, and grow cautious after poor steps.

    Attributes:
        damping: The Levenberg-Marquardt term of the Newton step.
    """

    def __init__(self, tol: float) -> None:
        self._tol, self._caution, self.damping = tol, 1.0, _FIRST_DAMPING

    @property
    def cautious(self) -> bool:
        """Whether an iteration was poor, so that a rough Hessian is no longer trusted."""
        return self._caution > 1

    def svm_accuracy(self, iterate: MKLIterate) -> float:
        """The relative gap to which the next SVM is solved."""
        accuracy = max(SVM_SHARE_OF_TOL * self._tol, _SVM_SHARE_OF_GAP * iterate.weights_gap)
        return max(min(LOOSEST_ACCURACY, accuracy) / self._caution, ROUNDING)

    def adapt_to_gap(self, before: float, after: float) -> None:
        if after > _POOR_RATIO * before:
            self._caution *= _TIGHTENING

    def adapt_to_step(self, step: float) -> None:
        """Damp more if the line search shortened the Newton step, and less if not."""
        damping = self.damping / (_DAMPING_DECAY if step == 1 else step)
        self.damping = min(max(damping, _MIN_DAMPING), _MAX_DAMPING)
