"""Saying so when a run learned nothing, and what the likely cause is."""

import warnings

import numpy as np

from jaxctl.plants.base import Plant
from jaxctl.results.result import Result


def why_nothing_was_learned(
    plant: Plant, horizon: int, costs: np.ndarray, steps: np.ndarray
) -> str | None:
    """A sentence, unless the policies gained on the first one.

    `costs` and `steps` are the means of each policy that was scored, along the last axis from the
    first policy on.
    """
    costs = np.where(np.isnan(costs), np.inf, costs)
    lasting = np.nan_to_num(steps if plant.done_is_goal else -steps, nan=np.inf)
    ends = plant.declares_done
    if ends and plant.done_is_goal and np.all(np.nan_to_num(steps, nan=horizon) >= horizon):
        return (
            f"No policy reached the goal within {horizon:,} steps. Lengthen the horizon, start "
            "some episodes nearer the goal, or make the cost fall as the goal comes closer."
        )
    first, best = costs[..., :1], costs.min(-1, keepdims=True)
    longer = (costs == first) & (lasting < lasting[..., :1] - 1e-3 * np.abs(steps[..., :1]))
    if np.any(best < first * np.where(first > 0, 1 - 1e-3, 1 + 1e-3)) or longer.any():
        return None
    if np.isinf(costs).all():
        return "Nothing was learned: every policy had an episode that overflowed or gave NaN."
    if np.all(costs == first):
        return (
            "Nothing was learned: every policy cost the same, so the objective is flat. Make sure "
            "that the input moves something that the cost reads; `jaxctl check` may find the cause."
        )
    return (
        "Nothing was learned: no policy beat the first one. That may already be the best; if not, "
        "the bounds may be far wider than the states that occur, or the budget too small."
    )


def warned(result: Result) -> Result:
    """`result`, after a Python warning if it learned nothing."""
    if warning := result.summary["findings"]["warning"]:
        warnings.warn(warning, stacklevel=3)
    return result
