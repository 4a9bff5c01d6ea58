"""A tile of episodes run to their end: as fast as possible, or so that JAX can differentiate it."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt32

from jaxctl.core.backend import batched_before_differentiated, on_cpu
from jaxctl.core.trees import FEW_VARIABLES, count_numbers, unflatten, variables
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
from jaxctl.plants.stepping import has_open_loop

# A float32 sum of this many terms is right to 0.003%.
_LONGEST_PLAIN_SUM = 1024
_FEW_PARAMETERS = 512

StepAll = Callable[[Lane], Lane]


def run_tile(
    loop: ClosedLoop,
    overrides: Mapping[str, Any],
    starts: Float[Array, "state lanes"] | None,
    keys: UInt32[Array, "2 *lanes"] | None,
    used: Bool[Array, " lanes"],
    horizon: int,
    tiling: Tiling,
) -> Episodes:
    """Step a tile's lanes together until all are done. `overrides` come from `policies_to_lanes`.

    Lanes that are not `used` take no steps and cost nothing. If all lanes have one key, its noise
    is drawn only once.
    """
    if (
        tiling.differentiable
        and tiling.policies == 1
        and count_numbers(overrides) <= _FEW_PARAMETERS
    ):
        # With a copy for each lane, a gradient is summed over the lanes once, and not at each step.
        overrides = jax.tree.map(
            lambda leaf: jnp.broadcast_to(leaf[..., None], (*leaf.shape, len(used))), overrides
        )
        tiling = tiling._replace(policies=len(used), starts=1)
    lanes = begin_tile(loop, overrides, starts, keys, used, tiling)
    return finish_tile(loop, overrides, lanes, horizon, tiling).totals()


def begin_tile(
    loop: ClosedLoop,
    overrides: Mapping[str, Any],
    starts: Float[Array, "state lanes"] | None,
    keys: UInt32[Array, "2 *lanes"] | None,
    used: Bool[Array, " lanes"],
    tiling: Tiling,
) -> Lane:
    def begin(overrides: Any, start: Array | None, key: Array | None) -> Lane:
        return _apart(loop, begin_lane(loop.bind(overrides), start, key))

    key_axis = None if keys is not None and keys.ndim == 1 else -1
    axes = (_override_axis(tiling), -1, key_axis), _lane_axes(key_axis)
    lanes = jax.vmap(begin, *axes, axis_size=len(used))(overrides, starts, keys)
    return lanes._replace(
        survived=jnp.where(used, lanes.survived, -1), cost=jnp.where(used, lanes.cost, 0)
    )


def finish_tile(
    loop: ClosedLoop,
    overrides: Mapping[str, Any],
    lanes: Lane,
    horizon: int,
    tiling: Tiling,
    goes_on: Callable[[Lane], Array] = lambda lanes: lanes.running.any(),
) -> Lane:
    """Step the lanes up to the horizon, or until `goes_on` fails after a burst."""

    def step(overrides: Any, lane: Lane) -> Lane:
        if _in_pieces(loop):
            lane = lane._replace(x=unflatten(loop.plant.blank_state, lane.x))
        if tiling.differentiable:
            with batched_before_differentiated():
                return _apart(loop, step_and_hold(loop.bind(overrides), lane, horizon)[0])
        in_time = horizon % min(tiling.burst, horizon) == 0 or lane.time < horizon
        return _apart(loop, step_lane(loop.bind(overrides), lane, in_time)[0])

    axes = _lane_axes(None if lanes.noise_seed is None or lanes.noise_seed.ndim == 0 else -1)
    step_all = functools.partial(jax.vmap(step, (_override_axis(tiling), axes), axes), overrides)
    if has_open_loop(loop.plant):
        # Every lane waits for the slowest, and one that is over may be slow for ever.
        step_each, step_all = step_all, lambda lanes: step_each(_borrowing(lanes))  # type: ignore[assignment]
    if tiling.differentiable:
        return _in_segments(step_all, lanes, horizon)
    return _in_bursts(step_all, lanes, horizon, tiling, goes_on)


def _override_axis(tiling: Tiling) -> int | None:
    return None if tiling.policies == 1 else -1


def _lane_axes(noise_axis: int | None) -> Any:
    return Lane(*[-1] * 6)._replace(time=None, noise_seed=noise_axis)  # type: ignore[arg-type]


def _in_pieces(loop: ClosedLoop) -> bool:
    """A short vector is carried as its scalars, so that no step has to copy them into one array."""
    return all(leaf.size <= FEW_VARIABLES for leaf in jax.tree.leaves(loop.plant.blank_state))


def _apart(loop: ClosedLoop, lane: Lane) -> Lane:
    return lane._replace(x=variables(lane.x)) if _in_pieces(loop) else lane


def _borrowing(lanes: Lane) -> Lane:
    """Each lane that is over takes the state of one that is running."""
    lender = jnp.argmax(lanes.running)
    return lanes._replace(
        x=jax.tree.map(lambda x: jnp.where(lanes.running, x, x[..., lender, None]), lanes.x)
    )


def _in_bursts(
    step_all: StepAll, lanes: Lane, horizon: int, tiling: Tiling, goes_on: Callable[[Lane], Array]
) -> Lane:
    length, long = min(tiling.burst, horizon), horizon > _LONGEST_PLAIN_SUM

    def burst(carry: tuple[Any, Lane]) -> tuple[Any, Lane]:
        lanes = jax.lax.scan(
            lambda now, _: (step_all(now), None), carry[1], length=length, unroll=tiling.unroll
        )[0]
        return bank_cost(carry[0], lanes) if long else (None, lanes)

    def unfinished(carry: tuple[Any, Lane]) -> Array:
        return (carry[1].time < horizon) & goes_on(carry[1])

    first: Any = jnp.zeros_like(lanes.cost) if long else None, lanes
    total, lanes = (
        burst(first) if horizon == length else jax.lax.while_loop(unfinished, burst, first)
    )
    return lanes._replace(cost=total + lanes.cost) if long else lanes


def _in_segments(step_all: StepAll, lanes: Lane, horizon: int) -> Lane:
    """Runs about sqrt(horizon) segments. A gradient keeps where each began, and runs it again."""
    length = math.isqrt(horizon - 1) + 1

    # Computing a step again is faster than storing and fetching all that it computed.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step(carry: tuple[Array, Lane], _: None) -> tuple[tuple[Array, Lane], None]:
        total, lanes = carry[0], step_all(carry[1])
        return bank_cost(total, lanes) if horizon > _LONGEST_PLAIN_SUM else (total, lanes), None

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def segment(carry: tuple[Array, Lane], _: None) -> tuple[tuple[Array, Lane], None]:
        def run(carry: tuple[Array, Lane]) -> tuple[Array, Lane]:
            return jax.lax.scan(step, carry, length=length)[0]

        if not on_cpu():
            # An accelerator would have to ask the host whether to skip the segment.
            return run(carry), None
        return jax.lax.cond(carry[1].running.any(), run, lambda carry: carry, carry), None

    # A lane that is over at the start has no step of its own to repeat, so it borrows a start.
    first = jnp.zeros_like(lanes.cost), _borrowing(lanes)
    total, lanes = jax.lax.scan(segment, first, length=math.ceil(horizon / length))[0]
    return lanes._replace(cost=total + lanes.cost)
