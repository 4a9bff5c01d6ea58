"""Estimates along the last axis, each with a 95% interval, as {"value", "low", "high"}.

Where there are too few values for an interval that covers 95%, both of its ends are NaN.
"""

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.typing import ArrayLike

Estimate = dict[str, Any]
_TAIL = 0.025
_FEWEST_FOR_A_JACKKNIFE = 16


def _special() -> Any:
    """Importing SciPy is slow, so it waits until an interval is wanted."""
    return importlib.import_module("scipy.special")


def _estimate(value: Any, low: Any, high: Any) -> Estimate:
    return {
        "value": np.asarray(value)[()],
        "low": np.asarray(low)[()],
        "high": np.asarray(high)[()],
    }


def share(hits: ArrayLike) -> Estimate:
    """The share of true entries in `hits`, with Clopper and Pearson's exact interval."""
    hits = np.asarray(hits, np.float64)
    count, total, quantile = hits.shape[-1], hits.sum(-1), _special().betaincinv
    low = np.where(total > 0, quantile(total, count - total + 1, _TAIL), 0)
    high = np.where(total < count, quantile(total + 1, count - total, 1 - _TAIL), 1)
    return _estimate(total / (count or np.nan), low, high)


def probability_of_improvement(costs: ArrayLike, others: ArrayLike) -> Estimate:
    """The chance that one of `costs` is lower than its pair in `others`, as a `share`.

    A tie counts half, and NaN loses to any number.
    """
    ours, theirs = (
        np.where(np.isnan(side), np.inf, side) for side in map(np.asarray, (costs, others))
    )
    return share((ours < theirs) + 0.5 * (ours == theirs))


def mean(values: ArrayLike) -> Estimate:
    """The mean of `values`, with Student's interval, which a few very skewed values can fool."""
    values = np.asarray(values, np.float64)
    count = values.shape[-1]
    with np.errstate(invalid="ignore"):
        value = values.sum(-1) / (count or np.nan)
        error = values.std(-1, ddof=1) / math.sqrt(count) if count > 1 else np.nan
    return around(value, error, count - 1)


def around(value: Any, standard_error: Any, degrees_of_freedom: int) -> Estimate:
    """`value`, with Student's interval for its `standard_error` and `degrees_of_freedom`."""
    reach = standard_error * _special().stdtrit(degrees_of_freedom, 1 - _TAIL)
    with np.errstate(invalid="ignore"):
        return _estimate(value, value - reach, value + reach)


def median(values: ArrayLike) -> Estimate:
    """The median of `values`. From 6 values up it has an interval, for any distribution."""
    return _middle_mean(values, lambda count: (count - 1) // 2, 6)


def interquartile_mean(values: ArrayLike) -> Estimate:
    """The mean of the middle half of `values`. From 13 values up it has an interval."""
    # Fewer would too often all miss the top quarter, and say nothing of what lies there.
    return _middle_mean(values, lambda count: count // 4, 13)


def _middle_mean(values: ArrayLike, trimmed: Callable[[int], int], fewest: int) -> Estimate:
    """The interval slides the window of ranks as far as a quantile's rank may be off by chance.

    A bootstrap's or Student's would fall far short of 95% where some restarts are stuck.
    """
    rows = _sorted(values)
    count = rows.shape[-1]
    # The median lies below the kth lowest value as often as k - 1 heads or fewer come up.
    outside = np.sum(_special().bdtr(np.arange(count), count, 0.5) <= _TAIL)
    window, slide = np.arange(trimmed(count), count - trimmed(count)), count // 2 + 1 - outside
    with np.errstate(invalid="ignore"):
        value, *ends = (
            rows.take(window + by, -1, mode="clip").mean(-1) for by in (0, -slide, slide)
        )
    return _estimate(
        value, *(end if count >= fewest else np.full_like(value, np.nan) for end in ends)
    )


def jackknife(value: Any, without_each: np.ndarray) -> Estimate:
    """A smooth statistic's `value`, with an interval from its values `without_each` sample."""
    count = len(without_each)
    with np.errstate(invalid="ignore"):
        error = (
            without_each.std() * math.sqrt(count - 1)
            if count >= _FEWEST_FOR_A_JACKKNIFE
            else np.nan
        )
    return around(value, error, count - 1)


def _sorted(values: ArrayLike) -> np.ndarray:
    """A row with a NaN, or with no value, becomes all NaN."""
    rows = np.sort(np.asarray(values, np.float64), axis=-1)
    return (
        np.where(np.isnan(rows[..., -1:]), np.nan, rows)
        if rows.shape[-1]
        else np.full((*rows.shape[:-1], 1), np.nan)
    )
