"""Judging candidates by their order alone, so that neither a cost's unit nor an outlier matters."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxctl.core.backend import gather

# Past this many, sorting is faster than comparing every pair.
_MOST_PAIRED = 256


def ranks_of(costs: Any, tie_breaks: Array | None = None) -> Float[Array, " candidates"]:
    """0 for the lowest cost, and the last rank for NaN. Equals share the mean of their ranks."""
    costs = jnp.where(jnp.isnan(costs), jnp.inf, costs)
    seconds = jnp.zeros(len(costs), jnp.uint32) if tie_breaks is None else tie_breaks
    if len(costs) > _MOST_PAIRED:
        places = jnp.arange(len(costs))
        ends = (jnp.argsort(jnp.lexsort((side * places, seconds, costs))) for side in (1, -1))
        return (sum(ends) / 2).astype(costs.dtype)  # type: ignore[union-attr]
    second = (seconds[:, None] < seconds) + 0.5 * (seconds[:, None] == seconds)
    beaten = jnp.where(costs[:, None] == costs, second, costs[:, None] < costs)
    return (beaten.sum(0) - 0.5).astype(costs.dtype)


def weights_at(table: np.ndarray, ranks: Float[Array, " candidates"]) -> Array:
    """Each candidate's entry in a `table` by rank. Equals get the mean of their entries."""
    equals = (ranks[:, None] == ranks).sum(0) if len(ranks) <= _MOST_PAIRED else _equals(ranks)
    sums = jnp.asarray(np.cumsum([0, *table]), ranks.dtype)
    first = jnp.round(ranks - (equals - 1) / 2).astype(jnp.int32)
    return (gather(sums, first + equals) - gather(sums, first)) / equals


def _equals(ranks: Array) -> Int[Array, " candidates"]:
    ordered = jnp.sort(ranks)
    return jnp.searchsorted(ordered, ranks, "right") - jnp.searchsorted(ordered, ranks, "left")


def is_flat(ranks: Float[Array, " candidates"]) -> Bool[Array, ""]:
    """Whether over two thirds of the candidates tie for the best."""
    return ranks.min() > len(ranks) / 3 - 0.5


class Rates(NamedTuple):
    """The weights and learning rates of Hansen's tutorial (arXiv 1604.00772, table 1)."""

    weights: np.ndarray
    """By rank: positive for the better half, where they sum to 1, and negative for the rest."""
    selected: float
    """The effective number of selected candidates."""
    step_path: float
    damping: float
    shape_path: float
    rank_one: float
    rank_many: float
    normal_length: float
    """The mean length of a standard normal vector."""


def rates(size: int, population: int, diagonal: bool) -> Rates:
    raw = math.log((population + 1) / 2) - np.log(np.arange(1, population + 1))
    good, bad = raw[: population // 2], raw[population // 2 :]
    selected, rejected = (float(part.sum() ** 2 / (part**2).sum()) for part in (good, bad))
    # A diagonal has fewer numbers to learn (Ros and Hansen 2008).
    faster = (size + 1.5) / 3 if diagonal else 1
    one = min(0.5, faster * 2 / ((size + 1.3) ** 2 + selected))
    many = faster * 2 * (selected - 2 + 1 / selected) / ((size + 2) ** 2 + selected)
    many = max(1e-12, min(1 - one - 1e-8, many))
    negative = min(
        1 + one / many, 1 + 2 * rejected / (selected + 2), (1 - one - many) / (size * many)
    )
    step_path = (selected + 2) / (size + selected + 5)
    scalars = (
        selected,
        step_path,
        1 + 2 * max(0, math.sqrt((selected - 1) / (size + 1)) - 1) + step_path,
        (4 + selected / size) / (size + 4 + 2 * selected / size),
        one,
        many,
        math.sqrt(size) * (1 - 1 / (4 * size) + 1 / (21 * size**2)),
    )
    return Rates(np.append(good / good.sum(), -negative * bad / bad.sum()), *map(float, scalars))
