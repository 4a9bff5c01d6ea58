"""One closed-loop episode: how it begins, one step of it, and its totals."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxctl.core.backend import checking_indices, compute_once
from jaxctl.core.errors import InputError, explain
from jaxctl.core.randomness import Words, restart_keys, to_key
from jaxctl.core.struct import Struct, with_overrides
from jaxctl.core.totals import add_exactly
from jaxctl.core.trees import all_finite, any_nan, select
from jaxctl.plants.base import Plant, State
from jaxctl.plants.stepping import Step, draw_start, given_start, nan_unless_finite, step_plant
from jaxctl.policies.base import Policy

THETA = "policy.theta"


class Episodes(NamedTuple):
    cost: Float[Array, "*episodes"]
    """Total cost. NaN if the plant, the policy or the state was not finite."""
    steps: Int[Array, "*episodes"]
    done: Bool[Array, "*episodes"]
    """Whether the plant ended the episode. False for a time-out and for NaN."""


class ClosedLoop(Struct):
    plant: Plant
    policy: Policy

    def bind(self, overrides: Mapping[str, Any]) -> "ClosedLoop":
        """One lane's loop: with its own values at paths such as `THETA`, and fit to its plant."""
        loop = with_overrides(self, overrides)
        return ClosedLoop(loop.plant, loop.policy.for_plant(loop.plant))

    def is_finite(self) -> Bool[Array, ""]:
        settings = self.plant, self.policy.replace(theta=None)
        return all_finite(self.policy.theta) & ~any_nan(settings)


class Lane(NamedTuple):
    """An episode under way."""

    x: State
    memory: Any
    cost: Float[Array, ""]
    survived: Int[Array, ""]
    """Steps that did not end the episode; -1 if it was over at the start."""
    time: Int[Array, ""]
    """Steps simulated, masked ones too, up to the horizon. A tile's lanes can share this."""
    noise_seed: UInt32[Array, ""] | None

    @property
    def running(self) -> Bool[Array, ""]:
        return self.survived == self.time

    @property
    def steps(self) -> Int[Array, ""]:
        return self.survived + ~self.running

    def totals(self) -> Episodes:
        return Episodes(self.cost, self.steps, ~self.running & ~jnp.isnan(self.cost))


def unless_finite(episodes: Episodes, finite: Bool[Array, "..."]) -> Episodes:
    """The totals of a loop that is not `finite` are NaN, whatever its episodes did."""
    return Episodes(
        jnp.where(finite, episodes.cost, jnp.nan), episodes.steps, episodes.done & finite
    )


def begin_lane(loop: ClosedLoop, start: Float[Array, " state"] | None, key: Words | None) -> Lane:
    """`key` decides the episode's noise, and without a `start` that too."""
    plant, policy = loop.plant, loop.policy
    dtype = jax.tree.leaves(policy.theta)[0].dtype if start is None else start.dtype
    if start is None:
        x = draw_start(plant, to_key(key), dtype)
    else:
        x = given_start(plant, start, lambda: to_key(key))
    noise_seed = None
    if plant.noisy:
        noise_seed = jax.random.bits(jax.random.fold_in(to_key(key), 0), dtype=jnp.uint32)
    cost = nan_unless_finite(x).astype(dtype)
    over = jnp.logical_or(plant.done(x), jnp.isnan(cost)).astype(jnp.int32)
    with _within_theta(policy):
        memory = policy.begin(policy.observe(plant, x))
    return Lane(x, memory, jnp.abs(cost), -over, jnp.int32(0), noise_seed)


def step_lane(
    loop: ClosedLoop, lane: Lane, in_time: Any = True, store: bool = False
) -> tuple[Lane, Step]:
    """One step. Once an episode is over its state drifts on unread, since holding it costs time.

    `store` is as in `step_plant`.
    """
    plant, policy = loop.plant, loop.policy
    with _within_theta(policy):
        memory, wanted = policy.step(lane.memory, policy.observe(plant, lane.x))
    step = step_plant(
        plant, lane.x, wanted, lambda: restart_keys(lane.noise_seed, lane.time), store
    )
    live = lane.running & in_time
    cost = jnp.where(live, lane.cost + step.cost.astype(lane.cost.dtype), lane.cost)
    survived = jnp.where(live & ~step.done & (cost == cost), lane.time + 1, lane.survived)
    return Lane(step.x, memory, cost, survived, lane.time + in_time, lane.noise_seed), step


def step_and_hold(loop: ClosedLoop, lane: Lane, horizon: Any) -> tuple[Lane, Step]:
    """Like `step_lane`, but an episode that is over repeats its last step instead of drifting.

    Its masked steps then have finite derivatives, which a mask could not hide otherwise.
    """
    after, step = step_lane(loop, lane, lane.time < horizon, store=True)
    after = after._replace(survived=compute_once(after.survived))
    goes_on = after.running & (after.time < horizon)
    x, memory = select(goes_on, (after.x, after.memory), (lane.x, lane.memory))
    return after._replace(x=x, memory=memory), step


def bank_cost(total: Array, lanes: Lane) -> tuple[Array, Lane]:
    """Move the lanes' cost into `total`. One running float32 sum would drift in a long episode."""
    total, rest = add_exactly(total, lanes.cost)
    return total, lanes._replace(cost=rest)


@contextlib.contextmanager
def _within_theta(policy: Policy) -> Iterator[None]:
    try:
        with checking_indices():
            yield
    except IndexError as error:
        shapes = jax.tree.map(np.shape, policy.theta)
        raise InputError(
            f"{type(policy).__name__} indexes past the end of an array, "
            f"with a theta of shape {shapes}: {explain(error)}"
        ) from error
