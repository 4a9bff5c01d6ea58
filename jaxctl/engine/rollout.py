"""Closed-loop episodes: one step of one lane, and a tile of lanes run to the end."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxctl.box import unflatten, variables
from jaxctl.engine.randomness import Words, restart_keys, to_key
from jaxctl.engine.tiling import Tiling
from jaxctl.plants.base import Plant, State
from jaxctl.policies.base import Policy
from jaxctl.struct import with_settings

# Past 2^24, adding a unit cost no longer changes a float32 total.
MAX_HORIZON = 2**24
THETA = "policy.theta"
_MOST_PIECES = 8


class Episodes(NamedTuple):
    cost: Float[Array, "*episodes"]
    """Total cost. NaN if the plant, the policy or the state was not finite."""
    steps: Int[Array, "*episodes"]
    done: Bool[Array, "*episodes"]
    """Whether the plant ended the episode. False for a time-out and for NaN."""


class Loop(NamedTuple):
    plant: Plant
    policy: Policy

    def own(self, settings: Mapping[str, Any]) -> "Loop":
        """One lane's plant and policy. Its `settings` are at paths such as `THETA`."""
        plant, policy = with_settings(self, settings)
        return Loop(plant, policy.for_plant(plant))


class Lane(NamedTuple):
    x: State
    memory: Any
    running: Bool[Array, ""]
    cost: Float[Array, ""]
    steps: Int[Array, ""]
    luck: UInt32[Array, ""] | None
    """The seed of a noisy plant's episode."""


def begin_lane(
    plant: Plant, policy: Policy, start: Float[Array, " state"] | None, key: Words | None
) -> Lane:
    """`key` decides the episode's noise, and without a `start` that too."""
    if start is None:
        start = plant.to_row(plant.reset(to_key(key)))
        start = start.astype(jax.tree.leaves(policy.theta)[0].dtype)
    x, nothing = plant.to_state(start), jnp.zeros((), start.dtype)
    luck = None
    if plant.noisy:
        luck = jax.random.bits(jax.random.fold_in(to_key(key), 0), dtype=jnp.uint32)
    running = jnp.logical_not(plant.done(x))
    return Lane(x, policy.begin(policy.observe(plant, x)), running, nothing, jnp.int32(0), luck)


def step_lane(plant: Plant, policy: Policy, lane: Lane, in_time: Any = True) -> tuple[Lane, Array]:
    """One step, and its input. A finished lane's state drifts on unread: freezing it costs time."""
    memory, u = policy.step(lane.memory, policy.observe(plant, lane.x))
    x = plant.advance(lane.x, u, lambda: restart_keys(lane.luck, lane.steps))
    live = lane.running & in_time
    cost = jnp.where(live, lane.cost + plant.cost(lane.x, u, x), lane.cost)
    ends = _arrived(plant, x) if plant.done_is_goal else plant.done(x)
    running = lane.running & ~jnp.logical_and(ends, in_time)
    return Lane(x, memory, running, cost, lane.steps + live, lane.luck), u


def _arrived(plant: Plant, x: State) -> Bool[Array, ""]:
    """`done`, unless an overflow made it so. Testing what it does not read would slow each step."""
    traced = jax.make_jaxpr(plant.done)(x).jaxpr
    used = {id(value) for equation in traced.eqns for value in equation.invars}
    leaves = zip(jax.tree.leaves(x), traced.invars, strict=True)
    first, *rest = variables([leaf for leaf, value in leaves if id(value) in used] or 0.0)
    return jnp.logical_and(plant.done(x), jnp.abs(sum(rest, first)) < jnp.inf)


def all_finite(tree: Any) -> Bool[Array, ""]:
    flags = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]
    return jax.tree.reduce(jnp.logical_and, flags, jnp.bool_(True))


def any_nan(settings: Any) -> Bool[Array, ""]:
    """NaN compares false, so a NaN limit would otherwise act like a number.

    An infinite setting is allowed: it switches a limit off.
    """
    joined = jnp.concatenate([jnp.zeros(1), *map(jnp.ravel, jax.tree.leaves(settings))])
    return jnp.isnan(joined).any()


def is_sound(plant: Plant, policy: Policy) -> Bool[Array, ""]:
    return all_finite(policy.theta) & ~any_nan((plant, policy.replace(theta=None)))


def flag_unsound(episodes: Episodes, sound: Bool[Array, "..."]) -> Episodes:
    cost = jnp.where(sound, episodes.cost, jnp.nan)
    return Episodes(cost, episodes.steps, episodes.done & sound)


def run_tile(
    loop: Loop,
    own: Mapping[str, Any],
    starts: Float[Array, "state lanes"] | None,
    keys: UInt32[Array, "2 lanes"] | None,
    used: Bool[Array, " lanes"],
    horizon: int,
    tiling: Tiling,
) -> Episodes:
    """Step a tile's lanes together until all are done. `own` comes from `policies_to_lanes`.

    Lanes that are not `used` take no steps and cost nothing.
    """
    own_axis, length = None if tiling.policies == 1 else -1, min(tiling.burst, horizon)

    # A short vector is carried as its scalars, so that no step has to copy them into one array.
    in_pieces = loop.plant.state_size <= _MOST_PIECES

    def apart(lane: Lane) -> Lane:
        return lane._replace(x=variables(lane.x)) if in_pieces else lane

    def begin(own: Any, start: Array | None, key: Array | None) -> Lane:
        return apart(begin_lane(*loop.own(own), start, key))

    def step(own: Any, lane: Lane, time: Array) -> Lane:
        if in_pieces:
            lane = lane._replace(x=unflatten(loop.plant.bounds[0], lane.x))
        return apart(step_lane(*loop.own(own), lane, horizon % length == 0 or time < horizon)[0])

    def burst(carry: tuple[Array, Lane]) -> tuple[Array, Lane]:
        def step_all(carry: tuple[Array, Lane], _: None) -> tuple[tuple[Array, Lane], None]:
            time, lanes = carry
            lanes = jax.vmap(step, (own_axis, -1, None), -1)(own, lanes, time)
            return (time + 1, lanes), None

        return jax.lax.scan(step_all, carry, length=length, unroll=tiling.unroll)[0]

    def unfinished(carry: tuple[Array, Lane]) -> Array:
        time, lanes = carry
        return (time < horizon) & lanes.running.any()

    lanes = jax.vmap(begin, (own_axis, -1, -1), -1)(own, starts, keys)
    first = jnp.int32(0), lanes._replace(running=lanes.running & used)
    _, lanes = burst(first) if horizon == length else jax.lax.while_loop(unfinished, burst, first)
    sound = ~lanes.running | jax.vmap(all_finite, -1)(lanes.x)
    return flag_unsound(Episodes(lanes.cost, lanes.steps, ~lanes.running), sound)
