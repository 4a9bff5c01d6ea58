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

from jaxctl.box import Box, unflatten, variables
from jaxctl.engine.evaluate import as_starts, theta_of
from jaxctl.engine.randomness import restart_keys, to_key
from jaxctl.engine.rollout import MAX_HORIZON
from jaxctl.errors import InputError, require_count, require_instance, unknown
from jaxctl.plants.base import Plant, State
from jaxctl.policies.base import Policy
from jaxctl.struct import cast_reals, select


def _observed(plant: Plant, x: State) -> Float[Array, " observation"]:
    return jnp.stack(variables(plant.observe(x))).astype(jnp.float32)


def _spaces(plant: Plant) -> tuple[gymnasium.spaces.Box, gymnasium.Space]:
    """A plant's bounds say where it works, and do not confine it, so observations have none."""
    seen = gymnasium.spaces.Box(-np.inf, np.inf, (Box(*plant.observation_bounds).size,))
    if not isinstance(plant.actions, Box):
        return seen, gymnasium.spaces.Discrete(len(plant.actions))
    low, high = (
        np.array(end, np.float32, ndmin=1) for end in (plant.actions.low, plant.actions.high)
    )
    return seen, gymnasium.spaces.Box(low, high)


class _Episode(NamedTuple):
    key: UInt32[Array, "2"]
    x: State
    steps: Int[Array, ""]
    over: Bool[Array, ""]


def _restarted(plant: Plant, key: Array) -> _Episode:
    key, start_key = jax.random.split(key)
    x = cast_reals(plant.reset(start_key), np.float32)
    return _Episode(jax.random.key_data(key), x, jnp.int32(0), jnp.bool_(False))


@jax.jit
def _reset(plant: Plant, seeds: UInt32[Array, "lanes 2"], rows: Any) -> tuple[_Episode, Array]:
    episodes = jax.vmap(lambda seed: _restarted(plant, restart_keys(seed[0], seed[1])))(seeds)
    if rows is not None:
        episodes = episodes._replace(x=jax.vmap(plant.to_state)(rows))
    return episodes, jax.vmap(_observed, (None, 0))(plant, episodes.x)


@functools.partial(jax.jit, static_argnames="mode")
def _step(
    plant: Plant, episodes: _Episode, actions: Array, horizon: Array, mode: AutoresetMode
) -> Any:
    def one(before: _Episode, action: Array) -> Any:
        if isinstance(plant.actions, Box):
            low, high = jnp.asarray(plant.actions.low), jnp.asarray(plant.actions.high)
            u = jnp.clip(action.reshape(low.shape), low, high)
        else:
            u = jnp.array(plant.choices, jnp.float32)[action]
        key = to_key(before.key)
        x = plant.advance(before.x, u, lambda: jax.random.fold_in(key, before.steps))
        # As under Gymnasium's TimeLimit, the last step may both terminate and truncate.
        ends = jnp.asarray(plant.done(x)), before.steps + 1 >= horizon
        outcome = (-jnp.float32(plant.cost(before.x, u, x)), *ends)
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

    def __init__(self, plant: Plant, count: int, horizon: int) -> None:
        require_instance("plant", plant, Plant)
        require_count("horizon", horizon, MAX_HORIZON)
        require_count("num_envs", count, 2**24)
        self._space, self._count = _spaces(plant)[1], count
        self._plant, self._horizon = jax.device_put(
            (cast_reals(plant, np.float32), np.int32(horizon))
        )
        self._episodes: _Episode | None = None

    def reset(self, random: np.random.Generator, options: Any) -> np.ndarray:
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
        actions, space = np.asarray(actions), self._space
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
    """One plant. A set of inputs becomes `Discrete`, and an episode is truncated at `horizon`."""

    def __init__(self, plant: Plant, horizon: int = 500) -> None:
        self._lanes = _Lanes(plant, 1, horizon)
        self.observation_space, self.action_space = _spaces(plant)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self._lanes.reset(self.np_random, options)[0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        seen, reward, terminated, truncated, _ = self._lanes.step(action, AutoresetMode.DISABLED)
        return seen[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), {}


class PlantVectorEnv(gymnasium.vector.VectorEnv):
    """`num_envs` copies of a plant, stepped by one compiled call, in any of the autoreset modes."""

    def __init__(
        self,
        plant: Plant,
        num_envs: int,
        horizon: int = 500,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        self._lanes, self.num_envs = _Lanes(plant, num_envs, horizon), num_envs
        self.metadata = {"autoreset_mode": AutoresetMode(autoreset_mode)}
        self.single_observation_space, self.single_action_space = _spaces(plant)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self._lanes.reset(self.np_random, options), {}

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
    like = plant.observation_bounds[0]
    seen = (
        unflatten(like, row)
        if len(row) == Box(like, like).size
        else plant.observe(plant.to_state(row))
    )
    memory, u = policy.step(policy.begin(seen) if memory is None else memory[0], seen)
    if isinstance(plant.actions, Box):
        return (memory,), jnp.atleast_1d(u)
    choices = jnp.array(plant.choices, jnp.float32).reshape(len(plant.choices), -1)
    return (memory,), jnp.argmin(jnp.abs(choices - jnp.ravel(u)).sum(1))


class Agent:
    """A policy as a function from a Gymnasium observation to a Gymnasium action.

    The observation may be the plant's own, or its whole state. Call `reset` between episodes if
    the policy has a memory. `Agent(*jaxctl.load_policy(folder))` takes a saved one.
    """

    def __init__(self, plant: Plant, policy: Policy, horizon: int = 500) -> None:
        policy = policy.replace(theta=theta_of(plant, policy)).for_plant(plant)
        self._loop = jax.device_put(cast_reals((plant, policy), np.float32))
        self._sizes = {Box(*plant.observation_bounds).size, plant.state_size}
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
