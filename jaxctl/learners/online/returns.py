"""What each step of a burst turned out to be worth."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxctl.core.backend import on_cpu, unrolling
from jaxctl.core.struct import Real
from jaxctl.learners.online.base import Transition


def lambda_returns(
    burst: Transition, last_best: Float[Array, ""], discount: Real, decay: Real
) -> Float[Array, " steps"]:
    """Peng's lambda-returns of minus the cost. `discount` and `decay` may differ from step to step.

    Each decision's `best` is the highest Q at its step, and `last_best` is that after the burst.
    A step's `decay` is the share of its return that the step before it takes in place of `best`.
    """

    def back(ahead: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        cost, done, live, best, discount, decay = step
        total = jnp.where(done, 0, discount * ahead) - cost
        return jnp.where(live, best + decay * (total - best), ahead), total

    rates = (jnp.broadcast_to(rate, burst.cost.shape) for rate in (discount, decay))
    steps = burst.cost, burst.done, burst.live, burst.decision.best, *rates
    if not on_cpu():
        # XLA would otherwise take each step again in here, in a kernel of its own.
        steps = jax.lax.optimization_barrier(steps)
    return jax.lax.scan(back, last_best, steps, reverse=True, unroll=unrolling())[1]
