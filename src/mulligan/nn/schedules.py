"""Hyperparameter schedules, defined for a run of 10M steps and scaled for shorter runs."""

import math
from itertools import pairwise

REFERENCE_STEPS = 10_000_000


def scale_steps(steps: int, budget: int) -> int:
    """`steps` times the square root of `budget / REFERENCE_STEPS`, and at most `steps`.

    A shorter run thus has both fewer and shorter target periods. With linear scaling, a `budget`
    of 80,000 would leave only 20 updates between target network copies.
    """
    return math.ceil(steps * math.sqrt(min(1, budget / REFERENCE_STEPS)))


def resolve_steps(setting: int | None, default: int, budget: int) -> int:
    """`setting`, or if that is None, `default` scaled to `budget`."""
    return scale_steps(default, budget) if setting is None else setting


def interpolate_schedule(step: int, *knots: tuple[int, float]) -> float:
    """Piecewise linear between the (step, value) `knots`, and constant outside them."""
    if step < knots[0][0]:
        return knots[0][1]
    for (start, first), (stop, last) in pairwise(knots):
        if step < stop:
            return first + (last - first) * (step - start) / (stop - start)
    return knots[-1][1]
