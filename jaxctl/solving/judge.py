"""Scoring any policy on one plant's validation starts, and on its test starts."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxctl.core.box import Box
from jaxctl.core.jaxprs import work
from jaxctl.core.randomness import drawn_by, to_key
from jaxctl.core.trees import cast_reals, round_up
from jaxctl.engine.episodes import Episodes
from jaxctl.engine.evaluate import draw_starts, evaluate, trajectories
from jaxctl.engine.objectives import tamed
from jaxctl.engine.symptoms import one_step, sample_keys
from jaxctl.plants.base import Plant
from jaxctl.plants.random_walks import cost_ceiling, noise_samples
from jaxctl.plants.wrappers import NoiseTable
from jaxctl.policies.base import Policy

_STEPS, _FEWEST_STARTS, _MOST_STARTS = 2**20, 64, 2048
_TEST_BATCHES = 2
_SLOW_SAMPLER = 5000
# Costs that differ by less than this share count as equal.
EQUAL = 0.002


class Score(NamedTuple):
    costs: Float[np.ndarray, " starts"]
    """With runaway episodes tamed, so that even bad policies can be compared."""
    lasting: float
    """The mean length of an episode, negated where a long one is good."""

    @property
    def loss(self) -> tuple[float, float]:
        return float(self.costs.mean()), self.lasting

    def equals(self, better: "Score") -> bool:
        """Whether this is as good as `better`, to within a trifle or the chance of the starts."""
        gaps = self.costs - better.costs
        if not gaps.any():
            return self.lasting <= better.lasting + EQUAL * abs(better.lasting)
        return gaps.mean() <= max(
            EQUAL * abs(better.loss[0]), gaps.std() / math.sqrt(len(gaps)) / 2
        )


class Judge:
    """Every policy meets the same starts and the same noise."""

    def __init__(self, plant: Plant, horizon: int, seed: int, dtype: np.dtype) -> None:
        self.plant, self.horizon, self.seed, self.dtype = plant, horizon, seed, dtype
        count = int(np.clip(round_up(_STEPS // horizon, 64), _FEWEST_STARTS, _MOST_STARTS))
        # A search draws its starts from other keys than these.
        starts = np.asarray(draw_starts(plant, (1 + _TEST_BATCHES) * count, seed, dtype))
        self.starts = starts.reshape(-1, count, plant.state_size)
        self.repeats = not plant.noisy and bool(np.all(starts == starts[0]))
        """Whether every episode of a policy is the same."""
        self._ceiling, self._survival = jax.device_get(
            _cost_facts(cast_reals(plant, dtype), horizon)
        )

    @functools.cached_property
    def training_plant(self) -> Plant:
        """The plant, with a table in place of a slow sampler such as Poisson's."""
        if noise_work(self.plant) < _SLOW_SAMPLER:
            return self.plant
        samples = jax.jit(noise_samples, static_argnums=1)(
            cast_reals(self.plant, self.dtype), 2**16
        )
        return NoiseTable(self.plant, jax.device_get(samples))

    def validate(self, policy: Policy) -> Score:
        episodes = self._episodes(policy, 0)
        costs = np.float64(_tamed(episodes, self._ceiling, self.horizon))
        return Score(costs, episodes.steps.mean() * (1 if self.plant.done_is_goal else -1))  # type: ignore[arg-type]

    def is_perfect(self, score: Score) -> bool:
        """Whether the cost asks only for survival, and every episode survives."""
        lasts = score.lasting == -self.horizon
        return lasts and np.allclose(score.costs, self._survival * self.horizon, 1e-4, 0)

    def experience(self, policy: Any) -> tuple[Float[np.ndarray, " observation"], int]:
        """The share of each observation's range that `policy` uses, and a horizon to train with.

        If it reaches a goal soon, and each step costs, no better policy needs a longer one.
        """
        steps, starts = min(self.horizon, 2000), self.starts[0, :_FEWEST_STARTS]
        paths = trajectories(self.plant, policy, starts, steps, self.seed)
        reaches = np.nan_to_num(_reaches(cast_reals(self.plant, self.dtype), paths.states), nan=1)
        cost, lengths, done = jax.device_get(paths.episodes)
        hurries = self.plant.done_is_goal and done.mean() > 0.9 and np.all(cost >= 0)
        horizon = (
            round_up(int(1.5 * np.quantile(lengths, 0.9)) + 1, 10) if hurries else self.horizon
        )
        return np.clip(np.quantile(reaches, 0.75, 0), 0.1, 1), min(horizon, self.horizon)

    def test(self, policy: Policy) -> Episodes:
        batches = [self._episodes(policy, batch) for batch in range(1, len(self.starts))]
        return jax.tree.map(lambda *parts: np.concatenate(parts), *batches)

    def _episodes(self, policy: Policy, batch: int) -> Episodes:
        starts, first = self.starts[batch], batch * self.starts.shape[1]
        return jax.device_get(
            evaluate(self.plant, policy, starts, self.horizon, None, self.seed, first)
        )


def noise_work(plant: Plant) -> float:
    words = np.zeros(2, np.uint32)
    return work(lambda words: drawn_by(plant.noise, to_key(words)), words) if plant.noisy else 0


@jax.jit
def _cost_facts(plant: Plant, horizon: int) -> tuple[Array, Array]:
    """The cost's ceiling; and the cost of a step that does not fail, if that is always the same."""
    if plant.done_is_goal:
        return cost_ceiling(plant, horizon), jnp.array(jnp.nan)
    steps = jax.vmap(one_step, (None, 0))(plant, sample_keys())
    costs = jnp.where(steps["done"], jnp.nan, steps["cost"][:, 0])
    same = jnp.nanmin(costs) == jnp.nanmax(costs)
    return cost_ceiling(plant, horizon), jnp.where(same, jnp.nanmin(costs), jnp.nan)


@jax.jit
def _reaches(plant: Plant, rows: Float[Array, "starts steps state"]) -> Array:
    def size(row: Array) -> Array:
        seen = plant.observe(plant.to_state(row))
        return jnp.abs(Box(*plant.observation_bounds).scaled_vector(seen, row.dtype))

    return jax.vmap(jax.vmap(size))(rows).max(1)


_tamed = jax.jit(tamed)
