"""What each step of a burst turned out to be worth."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxctl.core.backend import unrolling
from jaxctl.core.struct import Real
from jaxctl.core.trees import select
from jaxctl.learners.online.base import Transition


def lambda_returns(
    burst: Transition, last_best: Float[Array, ""], discount: Real, decay: Real
) -> Float[Array, " steps"]:
    """Peng's lambda-returns of minus the cost. `discount` may differ from step to step.

    Each decision's `best` is the highest Q at its step, and `last_best` is that after the burst.
    """

    def back(later: tuple[Array, Array], step: tuple[Array, ...]) -> tuple[Any, Array]:
        (later_return, later_best), (cost, done, live, best, discount) = later, step
        ahead = later_best + decay * (later_return - later_best)
        total = jnp.where(done, 0, discount * ahead) - cost
        return select(live, (total, best), later), total

    discounts = jnp.broadcast_to(discount, burst.cost.shape)
    steps = burst.cost, burst.done, burst.live, burst.decision.best, discounts
    return jax.lax.scan(back, (last_best, last_best), steps, reverse=True, unroll=unrolling())[1]
