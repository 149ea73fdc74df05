"""The centre of the optimal intercepts for given scores, against linear programmes that HiGHS solves."""

from itertools import permutations

import numpy as np
import pytest
from scipy.optimize import linprog

from marginbench.tasks._families._base.intercepts import centre_keeping_margins, centre_of_least_hinge_loss
from marginbench.tasks._families._base.margins import leads

both_losses = pytest.mark.parametrize("worst_only", [False, True])


def random_scores(seed, most_classes=4):
    """Scores, labels and weights. Small scores and balanced weights leave the loss flat, and rounded ones tie."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(2, most_classes + 1)
    labels = np.concatenate([np.tile(np.arange(classes), 3), rng.integers(classes, size=seed % 2 * 7)])
    scores = rng.normal(size=(len(labels), classes)) + rng.choice([0, 2]) * np.eye(classes)[labels]
    scores = rng.choice([0.05, 1]) * scores.round(rng.choice([0, 12]))
    weights = rng.uniform(0.1, 3, len(labels)) if seed % 3 else np.ones(len(labels))
    return scores, labels, weights / np.bincount(labels, weights)[labels] if seed % 3 == 1 else weights


def centre(scores, labels, weights, worst_only, start=0.0):
    intercept = start + centre_of_least_hinge_loss(
        leads(scores + start, labels), labels, weights, worst_only=worst_only
    )
    return intercept - intercept.mean()


def loss(scores, labels, weights, worst_only):
    hinges = np.maximum(1 - leads(scores, labels), 0)
    return weights @ (hinges.max(axis=1) if worst_only else hinges.sum(axis=1))


def programme(scores, labels, weights, worst_only):
    """The costs, matrix, right-hand side and bounds of the least loss, over the intercepts and then the slacks."""
    classes = np.eye(scores.shape[1])
    rows, rivals = np.nonzero(1 - classes[labels])
    slacks = np.eye(len(labels))[rows] if worst_only else np.eye(len(rows))
    costs = np.concatenate([np.zeros(len(classes)), weights if worst_only else weights[rows]])
    bounds = [(None, None)] * len(classes) + [(0, None)] * slacks.shape[1]
    matrix = np.hstack([classes[rivals] - classes[labels[rows]], -slacks])
    return costs, matrix, leads(scores, labels)[rows, rivals] - 1, bounds


@both_losses
def test_the_centre_has_the_least_loss(worst_only):
    for seed in range(40):
        scores, *rest = case = (*random_scores(seed, most_classes=9), worst_only)
        costs, matrix, right, bounds = programme(*case)
        least = linprog(costs, matrix, right, bounds=bounds).fun
        assert loss(scores + centre(*case), *rest) == pytest.approx(least, rel=1e-9, abs=1e-12), seed


@both_losses
def test_it_is_the_centre_of_all_that_have_the_least_loss(worst_only):
    widths = []
    for seed in range(12):
        case = (*random_scores(seed), worst_only)
        costs, matrix, right, bounds = programme(*case)
        least, classes, unit = linprog(costs, matrix, right, bounds=bounds).fun, case[0].shape[1], np.eye(len(costs))
        optimal, largest = (np.vstack([matrix, costs]), np.append(right, least + 1e-11)), np.zeros((classes, classes))
        for u, v in permutations(range(classes), 2):
            largest[u, v] = -linprog(unit[u] - unit[v], *optimal, bounds=bounds).fun
        assert centre(*case) == pytest.approx((largest - largest.T).mean(axis=0) / 2, abs=1e-7), seed
        widths.append((largest + largest.T).max())
    assert max(widths) > 0.01, "no case has a choice of intercepts"


@both_losses
def test_it_depends_on_neither_the_start_nor_any_order_and_moves_little_with_the_scores(worst_only):
    rng = np.random.default_rng(0)
    for seed in range(200):
        scores, labels, weights = random_scores(seed, most_classes=9)
        wanted, (examples, classes) = centre(scores, labels, weights, worst_only), scores.shape
        rows, order, start = rng.permutation(examples), rng.permutation(classes), rng.normal(size=classes)
        shuffled = centre(
            scores[rows][:, order], order.argsort()[labels[rows]], 1e-6 * weights[rows], worst_only, start
        )
        assert shuffled == pytest.approx(wanted[order], abs=1e-12), seed
        moved = centre(scores + rng.uniform(-1e-6, 1e-6, scores.shape), labels, weights, worst_only)
        assert moved == pytest.approx(wanted, abs=2e-6 * classes), seed


@both_losses
def test_weights_of_very_different_sizes_do_not_stall_the_search(worst_only):
    rng = np.random.default_rng(0)
    for seed in range(200):
        scores, labels, _ = random_scores(seed, most_classes=25)
        rest = labels, 10 ** rng.uniform(-6, 6, len(labels)), worst_only
        least = loss(scores + centre(scores, *rest), *rest)
        assert least <= loss(scores, *rest) * (1 + 1e-12), seed


def test_a_class_with_room_is_centred_and_the_others_keep_their_margins():
    # Classes 0 and 1 hold each other in place. Class 2 may rise by 3 and fall by 1.
    margins = np.array([[np.inf, 1, 4], [1, np.inf, 9], [2, 7, np.inf]])
    change = centre_keeping_margins(margins, np.arange(3), 1.0)
    assert change - change[0] == pytest.approx([0, 0, 1])
