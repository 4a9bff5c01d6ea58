"""How qSGD chooses its own step and gain matrix, from the order of its probes' costs.

The probes are theta +- step A xi, so the gain matrix is step^2 A A^T. The difference within a pair
moves theta, and the pair's sum shapes A. The rules are those of matrix adaptation (Beyer and
Sendhoff 2017), which needs no decomposition.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxctl.core.struct import Real
from jaxctl.learners.search.cmaes import (
    MOST_FULL,
    WIDEST,
    second_moment,
    shaped,
    widened,
)
from jaxctl.learners.search.ranks import is_flat, rates, weights_at


class AdaptiveGain(NamedTuple):
    step: Float[Array, ""]
    shape: Float[Array, "size *size"]
    """A, or for many parameters only its diagonal."""
    path: Float[Array, " size"]
    """A running mean of the moves, which is long if they agree."""

    @staticmethod
    def first(theta: Float[Array, " size"], step: Real) -> "AdaptiveGain":
        ones = jnp.ones_like(theta)
        return AdaptiveGain(
            step * ones[0], ones if len(theta) > MOST_FULL else jnp.diag(ones), 0 * ones
        )

    def pairs(
        self, theta: Float[Array, " size"], probes: Float[Array, "pairs size"]
    ) -> Float[Array, "2 pairs size"]:
        """The candidates: theta plus each probe, and theta minus each."""
        nudges = self.step * shaped(self.shape, probes)
        return theta + jnp.stack([nudges, -nudges])

    def update(
        self,
        theta: Float[Array, " size"],
        probes: Float[Array, "pairs size"],
        ranks: Float[Array, "2 pairs"],
    ) -> tuple[Float[Array, " size"], "AdaptiveGain"]:
        """The next theta and gain, given the `ranks` of the `pairs`."""
        (pairs, size), diagonal, ranks = probes.shape, self.shape.ndim == 1, ranks.ravel()
        rate = rates(size, max(2 * pairs, 4), diagonal)
        table = np.maximum(rate.weights[: 2 * pairs], 0)
        ahead, behind = weights_at(table, ranks).reshape(2, pairs)
        move = ((ahead - behind)[:, None] * probes).sum(0)
        # Scaled so that the path is standard normal if the order is mere chance.
        chance = 2 * pairs * float(table.var(ddof=1))
        path = (1 - rate.step_path) * self.path
        path += math.sqrt(rate.step_path * (2 - rate.step_path) / chance) * move
        # These weights sum to zero, so the shape narrows along bad pairs as it widens along good.
        liking = table + (np.linspace(1, -1, 2 * pairs) - 0.5) / pairs
        liked = weights_at(liking, ranks).reshape(2, pairs).sum(0)
        weights = jnp.append(min(3 * rate.rank_many, 0.9) * liked, rate.rank_one)
        stretch = second_moment(weights / 2, jnp.vstack([probes, path]), self.shape)
        stretch /= jnp.maximum(
            1, 2 * (jnp.abs(stretch).max() if diagonal else jnp.linalg.norm(stretch))
        )
        shape = (1 - rate.rank_one / 2) * self.shape + shaped(stretch, self.shape)
        length = jnp.linalg.norm(path) / rate.normal_length
        growth = jnp.exp(jnp.minimum(rate.step_path / rate.damping * (length - 1), 0.5))
        width = jnp.abs(shape).max()
        step = self.step * width
        step = jnp.where(is_flat(ranks), widened(step), jnp.clip(step * growth, 1e-15, WIDEST))
        return theta + self.step * shaped(self.shape, move), AdaptiveGain(step, shape / width, path)
