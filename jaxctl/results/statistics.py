"""Estimates with 95% intervals, each as {"value", "low", "high"}."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Estimate = dict[str, float]
_Z = 1.959964
_RESAMPLES = 2000
_BLOCK = 2**21


def share(hits: np.ndarray) -> Estimate:
    """The share of true entries, with Wilson's interval."""
    count, value = hits.size, float(np.mean(hits))
    centre = value + _Z**2 / (2 * count)
    reach = _Z * math.sqrt(value * (1 - value) / count + _Z**2 / (4 * count**2))
    low, high = ((centre + sign * reach) / (1 + _Z**2 / count) for sign in (-1, 1))
    return {"value": value, "low": max(0.0, min(low, value)), "high": min(1.0, max(high, value))}


def bootstrap(values: np.ndarray, statistic: Callable[..., Any]) -> Estimate:
    """`statistic(values, axis=-1)`, with a percentile bootstrap interval. NaN for no values."""
    if len(values) == 0:
        return dict.fromkeys(("value", "low", "high"), math.nan)
    rng, rows = np.random.default_rng(0), max(1, min(_RESAMPLES, _BLOCK // len(values)))
    draws = [
        statistic(rng.choice(values, (rows, len(values))), axis=-1)
        for _ in range(math.ceil(_RESAMPLES / rows))
    ]
    low, high = np.percentile(np.concatenate(draws), [2.5, 97.5])
    return {"value": float(statistic(values, axis=-1)), "low": float(low), "high": float(high)}


def median(values: np.ndarray) -> Estimate:
    return bootstrap(values, np.median)


def mean(values: np.ndarray) -> Estimate:
    """The mean, with the normal interval: for the thousands of starts that it is used on."""
    value = float(np.mean(values, dtype=np.float64)) if len(values) else math.nan
    spread = np.std(values, ddof=1, dtype=np.float64) if len(values) > 1 else math.nan
    reach = _Z * float(spread) / math.sqrt(max(len(values), 1))
    return {"value": value, "low": value - reach, "high": value + reach}
