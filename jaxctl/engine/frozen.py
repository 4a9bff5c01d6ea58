"""Long episodes of frozen policies, one for each row, that can be paused and resumed."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, UInt32

from jaxctl.engine.devices import map_blocks
from jaxctl.engine.online import Setup, stream
from jaxctl.engine.rollout import Lane, all_finite, begin_lane, is_sound, step_lane
from jaxctl.policies.base import Policy
from jaxctl.struct import select

_BURST = 32


class Checks(NamedTuple):
    """Each array has one row for each agent."""

    key: UInt32[Array, "agents 2"]
    settings: dict[str, Array]
    theta: Any
    purpose: Int[Array, " agents"]
    """The stream that starts are drawn from: `VALIDATION` or `TEST`."""
    episode: Int[Array, " agents"]
    """Which of that stream's starts."""
    horizon: Int[Array, " agents"]
    begun: Bool[Array, " agents"]
    lane: Lane


def _policy(setup: Setup, check: Checks) -> tuple[Any, Policy]:
    plant, learner = setup.own(check.settings)
    return plant, learner.policy(plant, check.theta)


def _is_sound(setup: Setup, check: Checks) -> Bool[Array, ""]:
    return is_sound(*_policy(setup, check))


def first_lane(setup: Setup, check: Checks) -> Lane:
    plant, policy = _policy(setup, check)
    key = jax.random.key_data(stream(check.key, check.purpose, check.episode))
    return begin_lane(plant, policy, None, key)


@functools.partial(jax.jit, static_argnames="tile")
def continue_checks(setup: Setup, checks: Checks, steps: Array, tile: int) -> Lane:
    """Every row's episode, at most about `steps` steps on. Its cost is NaN if it went unsound."""

    def step(setup: Setup, check: Checks, lane: Lane) -> Lane:
        return step_lane(*_policy(setup, check), lane, lane.steps < check.horizon)[0]

    def continue_tile(shared: tuple[Setup, Array], checks: Checks) -> Lane:
        setup, steps = shared

        def unfinished(carry: tuple[Array, Lane]) -> Array:
            time, lanes = carry
            return (time < steps) & (lanes.running & (lanes.steps < checks.horizon)).any()

        def burst(carry: tuple[Array, Lane]) -> tuple[Array, Lane]:
            step_all = functools.partial(jax.vmap(step, (None, 0, 0)), setup, checks)
            lanes = jax.lax.fori_loop(0, _BURST, lambda _, lanes: step_all(lanes), carry[1])
            # A lane drifts on after its end, and must not then pass for a diverged one.
            live = carry[1].running & (carry[1].steps < checks.horizon)
            return carry[0] + _BURST, lanes._replace(x=jax.vmap(select)(live, lanes.x, carry[1].x))

        fresh = jax.vmap(first_lane, (None, 0))(setup, checks)
        lanes = jax.vmap(select)(checks.begun, checks.lane, fresh)
        lanes = jax.lax.while_loop(unfinished, burst, (jnp.int32(0), lanes))[1]
        sound = jax.vmap(_is_sound, (None, 0))(setup, checks) & (
            ~lanes.running | jax.vmap(all_finite)(lanes.x)
        )
        return lanes._replace(cost=jnp.where(sound, lanes.cost, jnp.nan))

    return map_blocks(continue_tile, (setup, steps), checks, tile)
