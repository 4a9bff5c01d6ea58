"""Estimates with 95% intervals, each as {"value", "low", "high"}."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Estimate = dict[str, Any]
_Z = 1.959964
_RESAMPLES = 2000
_BLOCK = 2**21


def share(hits: np.ndarray) -> Estimate:
    """The share of true entries, with Wilson's interval."""
    return _wilson(np.mean(hits), hits.size)


def _wilson(value: Any, count: int) -> Estimate:
    centre = value + _Z**2 / (2 * count)
    reach = _Z * np.sqrt(value * (1 - value) / count + _Z**2 / (4 * count**2))
    low, high = ((centre + sign * reach) / (1 + _Z**2 / count) for sign in (-1, 1))
    return {"value": value, "low": np.clip(low, 0, value), "high": np.clip(high, value, 1)}


def bootstrap(values: np.ndarray, statistic: Callable[..., Any]) -> Estimate:
    """`statistic(values, axis=-1)`, with a percentile bootstrap interval."""
    rng, rows = np.random.default_rng(0), max(1, min(_RESAMPLES, _BLOCK // len(values)))
    draws = [
        statistic(rng.choice(values, (rows, len(values))), axis=-1)
        for _ in range(math.ceil(_RESAMPLES / rows))
    ]
    low, high = np.percentile(np.concatenate(draws), [2.5, 97.5])
    return {"value": float(statistic(values, axis=-1)), "low": float(low), "high": float(high)}


def median(values: ArrayLike) -> Estimate:
    """Along the last axis, with a percentile bootstrap interval."""
    values = np.asarray(values)
    return _trimmed_mean(values, (values.shape[-1] - 1) // 2)


def interquartile_mean(values: ArrayLike) -> Estimate:
    """The mean of the middle half, along the last axis, with a percentile bootstrap interval."""
    values = np.asarray(values)
    return _trimmed_mean(values, values.shape[-1] // 4)


def probability_of_improvement(costs: ArrayLike, others: ArrayLike) -> Estimate:
    """The chance that a restart's cost is lower than its pair's in `others`, along the last axis.

    A tie counts half, and NaN loses to any number. The interval is Wilson's, since a bootstrap
    would call a few wins in a row certain.
    """
    ours, theirs = (
        np.where(np.isnan(side), np.inf, side) for side in map(np.asarray, (costs, others))
    )
    wins = (ours < theirs) + 0.5 * (ours == theirs)
    return _wilson(wins.mean(-1), wins.shape[-1])


def _trimmed_mean(values: np.ndarray, cut: int) -> Estimate:
    """The mean without the `cut` lowest and highest. NaN if there is no value, or a NaN.

    Of sorted values, each resample's statistic is a weighted sum, so one matrix serves all rows.
    """
    count, rows = values.shape[-1], np.sort(values, axis=-1).astype(np.float64)
    rows = rows.reshape(math.prod(values.shape[:-1]), count)
    found = np.full((3, len(rows)), np.nan)
    step = max(1, _BLOCK // _RESAMPLES) * 8
    for first in range(0, len(rows) if count else 0, step):
        some = rows[first : first + step]
        draws = np.concatenate([_weighted(w, some) for w in _weights(count, cut)])
        ends = np.percentile(draws[1:], [2.5, 97.5], axis=0, method="nearest")
        found[:, first : first + step] = np.where(np.isnan(some[:, -1]), np.nan, [draws[0], *ends])
    return dict(zip(("value", "low", "high"), found.reshape(3, *values.shape[:-1]), strict=True))


def _weights(count: int, cut: int) -> Iterator[np.ndarray]:
    """How often each sorted value counts: in the sample itself, and then in each resample."""
    rng, rows = np.random.default_rng(0), max(1, min(_RESAMPLES, _BLOCK // count))
    repeats = np.ones((1, count), np.int64)
    for _ in range(math.ceil(_RESAMPLES / rows) + 1):
        yield np.diff(np.clip(repeats.cumsum(1), cut, count - cut), prepend=cut).astype(np.float64)
        drawn = rng.integers(count, size=(rows, count)) + count * np.arange(rows)[:, None]
        repeats = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(rows, count)


def _weighted(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    means = weights @ np.where(np.isfinite(rows), rows, 0).T / weights[0].sum()
    # Zero times infinity is NaN, so infinities are weighed apart.
    for end in (np.inf, -np.inf):
        if (rows == end).any():
            means[weights @ (rows == end).T > 0] = end
    return means


def mean(values: np.ndarray) -> Estimate:
    """The mean, with the normal interval: for the thousands of starts that it is used on."""
    value = float(np.mean(values, dtype=np.float64)) if len(values) else math.nan
    spread = np.std(values, ddof=1, dtype=np.float64) if len(values) > 1 else math.nan
    reach = _Z * float(spread) / math.sqrt(max(len(values), 1))
    return {"value": value, "low": value - reach, "high": value + reach}
