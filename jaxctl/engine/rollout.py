"""A tile of episodes run to their end: as fast as possible, or so that JAX can differentiate it."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt32

from jaxctl.core.trees import unflatten, variables
from jaxctl.engine.episodes import (
    ClosedLoop,
    Episodes,
    Lane,
    bank_cost,
    begin_lane,
    step_and_hold,
    step_lane,
)
from jaxctl.engine.tiling import Tiling

# A short vector is carried as its scalars, so that no step has to copy them into one array.
_MOST_PIECES = 8
# A float32 sum of this many terms is right to 0.003%.
_LONGEST_PLAIN_SUM = 1024

StepAll = Callable[[Lane], Lane]


def run_tile(
    loop: ClosedLoop,
    overrides: Mapping[str, Any],
    starts: Float[Array, "state lanes"] | None,
    keys: UInt32[Array, "2 lanes"] | None,
    used: Bool[Array, " lanes"],
    horizon: int,
    tiling: Tiling,
) -> Episodes:
    """Step a tile's lanes together until all are done. `overrides` come from `policies_to_lanes`.

    Lanes that are not `used` take no steps and cost nothing.
    """
    lane_axis = None if tiling.policies == 1 else -1
    in_pieces = loop.plant.state_size <= _MOST_PIECES

    def apart(lane: Lane) -> Lane:
        return lane._replace(x=variables(lane.x)) if in_pieces else lane

    def begin(overrides: Any, start: Array | None, key: Array | None) -> Lane:
        return apart(begin_lane(loop.bind(overrides), start, key))

    def step(overrides: Any, lane: Lane) -> Lane:
        if in_pieces:
            lane = lane._replace(x=unflatten(loop.plant.bounds[0], lane.x))
        if tiling.differentiable:
            return apart(step_and_hold(loop.bind(overrides), lane, horizon)[0])
        in_time = horizon % min(tiling.burst, horizon) == 0 or lane.time < horizon
        return apart(step_lane(loop.bind(overrides), lane, in_time)[0])

    axes: Any = Lane(*[-1] * 6)._replace(time=None)  # type: ignore[arg-type]
    lanes = jax.vmap(begin, (lane_axis, -1, -1), axes)(overrides, starts, keys)
    lanes = lanes._replace(
        survived=jnp.where(used, lanes.survived, -1), cost=jnp.where(used, lanes.cost, 0)
    )
    step_all = functools.partial(jax.vmap(step, (lane_axis, axes), axes), overrides)
    run = _in_segments if tiling.differentiable else _in_bursts
    return run(step_all, lanes, horizon, tiling).totals()


def _in_bursts(step_all: StepAll, lanes: Lane, horizon: int, tiling: Tiling) -> Lane:
    """Leaves as soon as a burst ends with every lane done."""
    length, long = min(tiling.burst, horizon), horizon > _LONGEST_PLAIN_SUM

    def burst(carry: tuple[Any, Lane]) -> tuple[Any, Lane]:
        lanes = jax.lax.scan(
            lambda now, _: (step_all(now), None), carry[1], length=length, unroll=tiling.unroll
        )[0]
        return bank_cost(carry[0], lanes) if long else (None, lanes)

    def unfinished(carry: tuple[Any, Lane]) -> Array:
        return (carry[1].time < horizon) & carry[1].running.any()

    first: Any = jnp.zeros_like(lanes.cost) if long else None, lanes
    total, lanes = (
        burst(first) if horizon == length else jax.lax.while_loop(unfinished, burst, first)
    )
    return lanes._replace(cost=total + lanes.cost) if long else lanes


def _in_segments(step_all: StepAll, lanes: Lane, horizon: int, tiling: Tiling) -> Lane:
    """Runs about sqrt(horizon) segments. A gradient keeps where each began, and runs it again."""
    length = math.isqrt(horizon - 1) + 1

    def step(carry: tuple[Array, Lane], _: None) -> tuple[tuple[Array, Lane], None]:
        total, lanes = carry[0], step_all(carry[1])
        return bank_cost(total, lanes) if horizon > _LONGEST_PLAIN_SUM else (total, lanes), None

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def segment(carry: tuple[Array, Lane], _: None) -> tuple[tuple[Array, Lane], None]:
        def run(carry: tuple[Array, Lane]) -> tuple[Array, Lane]:
            return jax.lax.scan(step, carry, length=length)[0]

        return jax.lax.cond(carry[1].running.any(), run, lambda carry: carry, carry), None

    # A lane that is over at the start has no step of its own to repeat, so it borrows a start.
    lender = jnp.argmax(lanes.running)
    x = jax.tree.map(lambda x: jnp.where(lanes.running, x, x[..., lender, None]), lanes.x)
    first = jnp.zeros_like(lanes.cost), lanes._replace(x=x)
    total, lanes = jax.lax.scan(segment, first, length=math.ceil(horizon / length))[0]
    return lanes._replace(cost=total + lanes.cost)
