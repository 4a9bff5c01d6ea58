"""Any environment with gymnax's interface as a plant. This does not import gymnax."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt32

from jaxctl.core.box import Box
from jaxctl.core.errors import InputError
from jaxctl.core.fields import static
from jaxctl.core.randomness import drawn_by, restart_keys, to_key
from jaxctl.core.struct import field_values
from jaxctl.core.trees import cast_reals, is_traced
from jaxctl.plants.base import Plant
from jaxctl.plants.random_walks import random_walk
from jaxctl.plants.stepping import draw_start

# Spaces mark an unbounded side with infinity, or with the largest float.
_UNBOUNDED = 1e30
_SURVEY_EPISODES, _SURVEY_STEPS = 256, 200


class GymnaxState(NamedTuple):
    state: Any
    observation: Any
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]


class GymnaxPlant(Plant):
    """What `as_plant` makes. Each of the environment's real parameters is a field of a subclass."""

    env: Any = static()
    seen_within: Any = None
    ends_in_goal: bool = True

    fixed_params: ClassVar[Any]
    done_is_goal = property(lambda self: self.ends_in_goal)
    observation_bounds = property(lambda self: self.seen_within)

    @property
    def params(self) -> Any:
        reals = field_values(self).keys() - {field.name for field in GymnaxPlant._fields}
        return dataclasses.replace(self.fixed_params, **{n: getattr(self, n) for n in reals})

    @property
    def time_limit(self) -> int:
        """The environment's own, to give as a horizon."""
        return int(self.fixed_params.max_steps_in_episode)

    @property
    def actions(self) -> Sequence[int] | Box:
        space = self.env.action_space(self.params)
        if hasattr(space, "n"):
            return tuple(range(space.n))
        xp = jnp if is_traced((space.low, space.high)) else np
        return Box(*(xp.broadcast_to(end, space.shape) * 1.0 for end in (space.low, space.high)))

    def reset(self, key: Array) -> GymnaxState:
        observation, state = self.env.reset_env(key, self.params)
        return GymnaxState(state, observation, jnp.zeros(()), jnp.bool_(False))

    def noise(self, key: Array) -> UInt32[Array, "2"]:
        return jax.random.key_data(key)

    def step(self, x: GymnaxState, u: Array, noise: Array) -> GymnaxState:  # type: ignore[override]
        def step(params: Any) -> Any:
            return drawn_by(lambda key: self.env.step_env(key, x.state, u, params), to_key(noise))

        # Some environments show their time limit, and some end at it. XLA merges the two steps.
        endless = dataclasses.replace(self.params, max_steps_in_episode=2**31 - 1)
        _, state, reward, terminated, *_ = step(endless)
        after = GymnaxState(state, step(self.params)[0], reward, jnp.asarray(terminated, bool))
        return jax.tree.map(lambda new, old: jnp.reshape(new, jnp.shape(old)), after, x)

    def observe(self, x: GymnaxState) -> Any:
        return x.observation

    def cost(self, x: GymnaxState, u: Array, x_next: GymnaxState) -> Array:
        return -x_next.reward

    def done(self, x: GymnaxState) -> Bool[Array, ""]:
        return x.terminated


def as_plant(
    env: Any, params: Any = None, observation_bounds: Any = None, done_is_goal: bool | None = None
) -> GymnaxPlant:
    """`env` with `params` as a plant whose cost is minus the reward. It never resets itself.

    The time limit is no `done`: give `plant.time_limit` as the horizon. Each real parameter is a
    field, so a sweep or `Randomized` can vary it. Episodes of random actions supply what is not
    given: `observation_bounds` where the space has none, and `done_is_goal`, which is false if an
    ordinary step earns a reward.
    """
    for name in ("reset_env", "step_env", "action_space", "observation_space"):
        if not hasattr(env, name):
            raise InputError(f"{type(env).__name__} lacks gymnax's interface: it has no {name}")
    params = env.default_params if params is None else params
    reals = {
        name: value
        for name, value in vars(params).items()
        if isinstance(value, float | np.floating)
        and name != "max_steps_in_episode"
        and not hasattr(Plant, name)
    }
    members = {"fixed_params": params, "__annotations__": dict.fromkeys(reals, float), **reals}
    plant = type(type(env).__name__, (GymnaxPlant,), members | {"__module__": "gymnax_plants"})(env)
    seen, reward = jax.device_get(_survey(cast_reals(plant, np.float32)))
    if observation_bounds is None:
        space, reach = env.observation_space(params), np.where(seen > 0, 2 * seen, 1)
        low, high = (0, space.n - 1) if hasattr(space, "n") else (space.low, space.high)
        observation_bounds = (
            np.where(np.abs(end) < _UNBOUNDED, end, side * reach).astype(np.float32)
            for side, end in ((-1, low), (1, high))
        )
    goal = bool(reward <= 0) if done_is_goal is None else done_is_goal
    return plant.replace(seen_within=tuple(observation_bounds), ends_in_goal=goal)


@jax.jit
def _survey(plant: GymnaxPlant) -> tuple[Array, Float[Array, ""]]:
    """The largest size of each observation, and the mean reward of a step that ends nothing."""
    keys = restart_keys(np.uint32(0), jnp.arange(_SURVEY_EPISODES))
    walk = functools.partial(random_walk, plant, steps=_SURVEY_STEPS)
    starts = jax.vmap(lambda key: draw_start(plant, key, np.float32))(keys)
    steps, live = jax.vmap(walk)(starts, keys, keys)
    sizes = jnp.abs(steps.x.observation * 1.0).T * live.T
    return jnp.nanmax(sizes.T, (0, 1)), jnp.mean(steps.x.reward, where=live & ~steps.done)
