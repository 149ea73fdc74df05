"""Adapting the damping, the smoothing and the SVM's accuracy from one iteration of ``mkl_newton`` to the next."""

from marginbench.tasks._families.mkl.newton.iterate import MKLIterate

# While the weights are far from optimal, a rough SVM is enough to show which way they should move.
LOOSEST_ACCURACY = 0.05
# The SVM may use this share of tol, which leaves the rest for the weights' gap.
SVM_SHARE_OF_TOL = 0.5
# The SVM's error must be well below the weights' gap, or it would hide the gradient of J.
_SVM_SHARE_OF_GAP = 0.02
# A rough SVM may be why a step was poor, so each poor step divides the later accuracies by this.
_TIGHTENING_PER_POOR_STEP = 4
# The proximal term determines alpha only if the SVM's error is smaller than the term. So with smoothing the accuracy
# is this share of the gap, times min(1, gain * smoothing), but no less than rounding allows.
_SMOOTHED_SHARE_OF_GAP = 0.03
_SMOOTHED_ACCURACY_GAIN = 3
_TIGHTEST_ACCURACY = 1e-12

# The damping starts small, since undamped steps suit a smooth J, and each full step divides it by the decay.
_FIRST_DAMPING = 1e-3
_DAMPING_DECAY = 10
# Within these limits, a few steps can bring the damping back when it is needed, or no longer needed.
_MIN_DAMPING = 1e-8
_MAX_DAMPING = 1e3

# A step is poor if it leaves more than this share of the weights' gap. Repeated poor steps suggest that J has kinks.
_POOR_STEP_RATIO = 0.7
_POOR_STEPS_BEFORE_SMOOTHING = 2
# Each further poor step multiplies the smoothing by this, until the proximal term is as large as the objective.
_SMOOTHING_GROWTH = 3
_MAX_SMOOTHING = 1.0
# If recentring leaves more than this share of the SVM's gap, the term holds alpha back, and is divided by the decay.
_SLOW_RECENTRING_RATIO = 0.3
_SMOOTHING_DECAY = 4


class WeightStepControl:
    """The settings of the next iteration. They start as suits a smooth J, and grow cautious after poor steps.

    Attributes:
        damping: The Levenberg-Marquardt term of the Newton step.
        smoothing: The strength of the SVM's proximal term, relative to the objective.
        smoothing_raised: Whether the SVM has yet to be solved with the latest, stronger term.
    """

    def __init__(self, tol: float) -> None:
        self._tol = tol
        self._poor_steps = 0
        self.damping = _FIRST_DAMPING
        self.smoothing = 0.0
        self.smoothing_raised = False

    def svm_accuracy(self, iterate: MKLIterate) -> float:
        """The relative gap to which the next SVM is solved."""
        if self.smoothing:
            accuracy = _SMOOTHED_SHARE_OF_GAP * max(self._tol, iterate.weights_gap)
            return max(_TIGHTEST_ACCURACY, accuracy * min(1, _SMOOTHED_ACCURACY_GAIN * self.smoothing))
        accuracy = max(SVM_SHARE_OF_TOL * self._tol, _SVM_SHARE_OF_GAP * iterate.weights_gap)
        return min(LOOSEST_ACCURACY, accuracy) / _TIGHTENING_PER_POOR_STEP**self._poor_steps

    def adapt_to_recentring(self, before: MKLIterate, after: MKLIterate) -> None:
        """Weaken the smoothing if solving the SVM again at the same weights gained little."""
        if not self.smoothing_raised and after.svm_gap > _SLOW_RECENTRING_RATIO * before.svm_gap:
            self.smoothing /= _SMOOTHING_DECAY
        self.smoothing_raised = False

    def adapt_to_step(self, before: MKLIterate, after: MKLIterate, step: float) -> None:
        """Damp more if the line search shortened the Newton step, and smooth more if the step was poor."""
        if step == 1:
            self.damping = max(self.damping / _DAMPING_DECAY, _MIN_DAMPING)
        else:
            self.damping = min(self.damping / step, _MAX_DAMPING)
        # Once J is smoothed, a full step is no sign of a kink, however little it gains.
        if after.weights_gap > _POOR_STEP_RATIO * before.weights_gap and (step < 1 or not self.smoothing):
            self._poor_steps += 1
            if self._poor_steps >= _POOR_STEPS_BEFORE_SMOOTHING:
                self.smoothing = min(_MAX_SMOOTHING, max(_SMOOTHING_GROWTH * self.smoothing, after.weights_gap))
                self.smoothing_raised = True
