"""Closed-loop episodes: one step of one lane, and a tile of lanes run to the end."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxctl.engine.tiling import Tiling
from jaxctl.plants.base import Plant, State
from jaxctl.policies.base import Policy

# Past 2^24, adding a unit cost no longer changes a float32 total.
MAX_HORIZON = 2**24


class Episodes(NamedTuple):
    cost: Float[Array, "*episodes"]
    """Total cost. NaN if the plant, the policy or the state was not finite."""
    steps: Int[Array, "*episodes"]
    done: Bool[Array, "*episodes"]
    """Whether the plant ended the episode. False for a time-out and for NaN."""


class Lane(NamedTuple):
    x: State
    memory: Any
    running: Bool[Array, ""]
    cost: Float[Array, ""]
    steps: Int[Array, ""]


def begin_lane(plant: Plant, policy: Policy, start: Float[Array, " state"]) -> Lane:
    x = plant.to_state(start)
    nothing = jnp.zeros((), start.dtype)
    return Lane(x, policy.begin(plant.observe(x)), ~plant.done(x), nothing, jnp.int32(0))


def step_lane(plant: Plant, policy: Policy, lane: Lane, in_time: Any = True) -> tuple[Lane, Array]:
    """One step, and its input. A finished lane's state drifts on unread: freezing it costs time."""
    memory, u = policy.step(lane.memory, plant.observe(lane.x))
    x = plant.step(lane.x, u)
    live = lane.running & in_time
    cost = jnp.where(live, lane.cost + plant.cost(lane.x, u, x), lane.cost)
    running = lane.running & ~(plant.done(x) & in_time)
    return Lane(x, memory, running, cost, lane.steps + live), u


def all_finite(tree: Any) -> Bool[Array, ""]:
    flags = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]
    return jax.tree.reduce(jnp.logical_and, flags, jnp.bool_(True))


def any_nan(settings: Any) -> Bool[Array, ""]:
    """NaN compares false, so a NaN limit would otherwise act like a number.

    An infinite setting is allowed: it switches a limit off.
    """
    joined = jnp.concatenate([jnp.zeros(1), *map(jnp.ravel, jax.tree.leaves(settings))])
    return jnp.isnan(joined).any()


def is_sound(plant: Plant, policy: Policy, theta: Any) -> Bool[Array, ""]:
    return all_finite(theta) & ~any_nan((plant, policy.replace(theta=None)))


def flag_unsound(episodes: Episodes, sound: Bool[Array, "..."]) -> Episodes:
    cost = jnp.where(sound, episodes.cost, jnp.nan)
    return Episodes(cost, episodes.steps, episodes.done & sound)


def run_tile(
    plant: Plant,
    policy: Policy,
    theta: Any,
    starts: Float[Array, "state lanes"],
    used: Bool[Array, " lanes"],
    horizon: int,
    tiling: Tiling,
) -> Episodes:
    """Step a tile's lanes together until all are done. `theta` comes from `thetas_to_lanes`.

    Lanes that are not `used` take no steps and cost nothing.
    """
    theta_axis = None if tiling.policies == 1 else -1

    def begin(theta: Any, start: Array) -> Lane:
        return begin_lane(plant, policy.replace(theta=theta), start)

    def step(theta: Any, lane: Lane, time: Array) -> Lane:
        in_time = True if horizon % tiling.burst == 0 else time < horizon
        return step_lane(plant, policy.replace(theta=theta), lane, in_time)[0]

    def burst(carry: tuple[Array, Lane]) -> tuple[Array, Lane]:
        def step_all(carry: tuple[Array, Lane], _: None) -> tuple[tuple[Array, Lane], None]:
            time, lanes = carry
            lanes = jax.vmap(step, (theta_axis, -1, None), -1)(theta, lanes, time)
            return (time + 1, lanes), None

        return jax.lax.scan(step_all, carry, length=tiling.burst, unroll=tiling.unroll)[0]

    def unfinished(carry: tuple[Array, Lane]) -> Array:
        time, lanes = carry
        return (time < horizon) & lanes.running.any()

    lanes = jax.vmap(begin, (theta_axis, -1), -1)(theta, starts)
    lanes = lanes._replace(running=lanes.running & used)
    _, lanes = jax.lax.while_loop(unfinished, burst, (jnp.int32(0), lanes))
    sound = ~lanes.running | jax.vmap(all_finite, -1)(lanes.x)
    return flag_unsound(Episodes(lanes.cost, lanes.steps, ~lanes.running), sound)
