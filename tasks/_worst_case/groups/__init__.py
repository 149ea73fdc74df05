"""For each kind of kernel, the gradient of a weighted sum of its values, and a quadratic below that sum."""
