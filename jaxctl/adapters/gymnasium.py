"""Plants as Gymnasium environments, and policies as agents. The reward is minus the cost."""

import functools
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxctl.core.backend import require_usable_jax
from jaxctl.core.box import Box
from jaxctl.core.errors import InputError, unknown
from jaxctl.core.fields import resolve
from jaxctl.core.randomness import restart_keys, to_key
from jaxctl.core.ranges import MAX_HORIZON, require_count
from jaxctl.core.trees import (
    as_vector,
    cast_reals,
    count_numbers,
    host_row,
    select,
    unflatten,
)
from jaxctl.plants.base import Plant, State
from jaxctl.plants.inputs import nearest_input
from jaxctl.plants.layout import cast_like
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.plants.starts import as_starts
from jaxctl.plants.stepping import draw_start, given_start, step_plant
from jaxctl.policies.base import Policy, theta_of

_DEFAULT_HORIZON = 500


def _observed(plant: Plant, x: State) -> Float[Array, " observation"]:
    return as_vector(plant.observe(x), jnp.float32)


def _spaces(plant: Plant) -> tuple[gymnasium.spaces.Box, gymnasium.Space]:
    """Made without JAX where the plant allows it, so that the process can still be forked."""
    plant = plant.unwrapped
    low, high = map(host_row, plant.observation_bounds)
    if type(plant).step is MountainCar.step and type(plant).observe is Plant.observe:
        high[0] = max(plant.track_end, plant.goal + high[1])  # type: ignore[attr-defined]
    elif type(plant).observation_bounds is Plant.observation_bounds:
        # A state passes its bounds when it fails, so it gets twice their width, as in CartPole-v1.
        low, high = low - (high - low) / 2, high + (high - low) / 2
    seen = gymnasium.spaces.Box(np.float32(low), np.float32(high))
    if not isinstance(actions := plant.actions, Box):
        return seen, gymnasium.spaces.Discrete(len(actions))
    return seen, gymnasium.spaces.Box(
        *(np.float32(host_row(end)) for end in (actions.low, actions.high))
    )


class _Episode(NamedTuple):
    key: UInt32[Array, "2"]
    x: State
    steps: Int[Array, ""]
    over: Bool[Array, ""]


def _restarted(plant: Plant, key: Array) -> _Episode:
    key, start_key = jax.random.split(key)
    x = draw_start(plant, start_key, np.float32)
    return _Episode(jax.random.key_data(key), x, jnp.int32(0), jnp.bool_(False))


@jax.jit
def _reset(plant: Plant, seeds: UInt32[Array, "lanes 2"], rows: Any) -> tuple[_Episode, Array]:
    episodes = jax.vmap(lambda seed: _restarted(plant, restart_keys(seed[0], seed[1])))(seeds)
    if rows is not None:
        start = jax.vmap(lambda row, key: given_start(plant, row, lambda: to_key(key)))
        episodes = episodes._replace(x=start(rows, episodes.key))
    return episodes, jax.vmap(_observed, (None, 0))(plant, episodes.x)


@functools.partial(jax.jit, static_argnames="mode")
def _step(
    plant: Plant, episodes: _Episode, actions: Array, horizon: Array, mode: AutoresetMode
) -> Any:
    def one(before: _Episode, action: Array) -> Any:
        wanted = action if isinstance(plant.actions, Box) else jnp.array(plant.choices)[action]
        key = to_key(before.key)
        step = step_plant(plant, before.x, wanted, lambda: jax.random.fold_in(key, before.steps))
        # As under Gymnasium's TimeLimit, the last step may both terminate and truncate.
        ends = (
            step.done & ~jnp.isnan(step.cost),
            (before.steps + 1 >= horizon) | jnp.isnan(step.cost),
        )
        outcome, x = (-step.cost.astype(jnp.float32), *ends), step.x
        after = _Episode(before.key, x, before.steps + 1, ends[0] | ends[1])
        if mode == AutoresetMode.NEXT_STEP:
            after = select(before.over, _restarted(plant, key), after)
            outcome = select(before.over, jax.tree.map(jnp.zeros_like, outcome), outcome)
        final = None
        if mode == AutoresetMode.SAME_STEP:
            after, final = select(after.over, _restarted(plant, key), after), _observed(plant, x)
        return after, (_observed(plant, after.x), *outcome, final)

    return jax.vmap(one)(episodes, actions)


class _Lanes:
    """What both kinds of environment share."""

    def __init__(
        self, plant: Plant | str, count: int, horizon: int | None, render_mode: Any
    ) -> None:
        require_count("horizon", _DEFAULT_HORIZON if horizon is None else horizon, MAX_HORIZON)
        require_count("num_envs", count, 2**24)
        if render_mode is not None:
            raise InputError("a plant has no render mode; `jaxctl animate` draws a saved run")
        self._plant, self._count = resolve("plant", plant, Plant), count
        self.spaces, self.horizon = _spaces(self._plant), horizon
        self._episodes: _Episode | None = None

    def reset(self, random: np.random.Generator, options: Any, default_horizon: int) -> np.ndarray:
        if self._episodes is None:
            require_usable_jax()
            arguments = (
                cast_reals(self._plant, np.float32),
                np.int32(self.horizon or default_horizon),
            )
            self._plant, self._horizon = jax.device_put(arguments)
        for name in (options := options or {}).keys() - {"state", "reset_mask"}:
            raise unknown("option", name, ["state", "reset_mask"])
        seeds = random.integers(2**32, size=(self._count, 2), dtype=np.uint32)
        rows: Any = None
        mask = options.get("reset_mask")
        if "state" in options:
            rows = as_starts(self._plant, np.atleast_2d(options["state"]).astype(np.float32))
            rows = np.broadcast_to(rows, (self._count, rows.shape[1]))
        episodes, seen = _reset(self._plant, seeds, rows)
        if mask is not None and self._episodes is not None:
            episodes = jax.vmap(select)(jnp.asarray(mask), episodes, self._episodes)
            seen = jax.vmap(_observed, (None, 0))(self._plant, episodes.x)
        self._episodes = episodes
        return np.array(seen)

    def step(self, actions: Any, mode: AutoresetMode) -> Any:
        if self._episodes is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        actions, space = np.asarray(actions), self.spaces[1]
        if isinstance(space, gymnasium.spaces.Discrete):
            # JAX would clamp an index that is out of range.
            valid = actions.dtype.kind in "iu" and actions.min() >= 0 and actions.max() < space.n
        else:
            valid = bool(np.isfinite(actions).all())
        shape = (self._count, *(space.shape or ()))
        if not valid or actions.size != np.prod(shape):
            raise InputError(f"expected {self._count} of {space}, not {actions!r}")
        actions = actions.reshape(shape).astype(np.float32 if shape[1:] else np.int32)
        self._episodes, outcome = _step(self._plant, self._episodes, actions, self._horizon, mode)
        return [part if part is None else np.array(part) for part in outcome]


class PlantEnv(gymnasium.Env):
    """`plant` as one environment. A set of inputs becomes `Discrete`.

    An episode is truncated at `horizon`. By default that is 500 steps, or under `gymnasium.make`
    its `max_episode_steps`. The only `render_mode` is None.
    """

    def __init__(
        self, plant: Plant | str, horizon: int | None = None, render_mode: None = None
    ) -> None:
        self._lanes = _Lanes(plant, 1, horizon, render_mode)
        self.observation_space, self.action_space = self._lanes.spaces

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        # `gymnasium.make` sets the spec, and wraps the environment in its own time limit.
        default_horizon = _DEFAULT_HORIZON if self.spec is None else 2**31 - 1
        return self._lanes.reset(self.np_random, options, default_horizon)[0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        seen, reward, terminated, truncated, _ = self._lanes.step(action, AutoresetMode.DISABLED)
        return seen[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), {}


class PlantVectorEnv(gymnasium.vector.VectorEnv):
    """`num_envs` copies of a plant, stepped by one compiled call, in any `autoreset_mode`.

    An episode is truncated at `horizon`, or at Gymnasium's `max_episode_steps` if that is less.
    """

    def __init__(
        self,
        plant: Plant | str,
        num_envs: int,
        horizon: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        render_mode: None = None,
    ) -> None:
        horizon = min((n for n in (horizon, max_episode_steps) if n is not None), default=None)
        self._lanes, self.num_envs = _Lanes(plant, num_envs, horizon, render_mode), num_envs
        self.metadata = {"autoreset_mode": AutoresetMode(autoreset_mode)}
        self.single_observation_space, self.single_action_space = self._lanes.spaces
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self._lanes.reset(self.np_random, options, _DEFAULT_HORIZON), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict]:
        *outcome, final = self._lanes.step(actions, self.metadata["autoreset_mode"])
        seen, rewards, terminated, truncated = outcome
        over, info = terminated | truncated, {}
        if final is not None and over.any():
            rows = np.full(self.num_envs, None)
            for lane in np.flatnonzero(over):
                rows[lane] = final[lane]
            info = {"final_obs": rows, "_final_obs": over, "final_info": {}, "_final_info": over}
        return seen, rewards, terminated, truncated, info


@jax.jit
def _act(plant: Plant, policy: Policy, memory: Any, row: Array) -> tuple[Any, Array]:
    like = plant.blank_observation
    seen = (
        cast_like(like, unflatten(like, row), row.dtype)
        if len(row) == count_numbers(like) and type(policy).observe is Policy.observe
        else policy.observe(plant.unwrapped, plant.unwrapped.to_state(row))
    )
    memory, u = policy.step(policy.begin(seen) if memory is None else memory[0], seen)
    u = jnp.asarray(nearest_input(plant.actions, u))
    if isinstance(plant.actions, Box):
        return (memory,), jnp.atleast_1d(u)
    choices = jnp.array(plant.choices, jnp.float32).reshape(len(plant.choices), -1)
    return (memory,), jnp.argmin(jnp.abs(choices - jnp.ravel(u)).sum(1))


class Agent:
    """A policy as a function from a Gymnasium observation to a Gymnasium action.

    The observation may be the plant's own, or its whole state. Call `reset` between episodes if
    the policy has a memory. `Agent(*jaxctl.load_policy(folder))` takes a saved one.
    """

    def __init__(self, plant: Plant | str, policy: Policy | str, horizon: int = 500) -> None:
        plant, policy = resolve("plant", plant, Plant), resolve("policy", policy, Policy)
        policy = policy.replace(theta=theta_of(plant, policy)).for_plant(plant)
        self._loop = jax.device_put(cast_reals((plant, policy), np.float32))
        self._sizes = {plant.unwrapped.state_size}
        if type(policy).observe is Policy.observe:
            self._sizes.add(Box(*plant.observation_bounds).size)
        self.horizon = horizon
        self.reset()

    def reset(self) -> None:
        self._memory = None

    def __call__(self, observation: Any) -> Any:
        row = np.asarray(observation, np.float32)
        if row.ndim != 1 or len(row) not in self._sizes:
            raise InputError(
                f"expected one observation of size {min(self._sizes)}, not {row.shape}"
            )
        self._memory, action = _act(*self._loop, self._memory, row)
        return np.array(action) if action.ndim else int(action)
