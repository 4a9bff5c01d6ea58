"""Both kinds of learner behind one set of pure functions, each over many rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxctl.engine import online, rollout, search
from jaxctl.engine.counter import Counter
from jaxctl.engine.devices import map_blocks
from jaxctl.engine.evaluate import theta_of
from jaxctl.engine.objectives import RolloutCost, Settings, StartSets, rollout_cost, score_rows
from jaxctl.engine.randomness import restart_keys
from jaxctl.engine.tiling import agents_per_tile
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy
from jaxctl.struct import Struct, cast_reals, static
from jaxctl.sweeps.study import Study

VALIDATION, TEST = range(2)


class Reading(NamedTuple):
    theta: Any
    live_steps: Counter
    diverged: Bool[Array, " rows"]


class GreedyPolicy(Policy):
    """What an online learner makes of a theta."""

    learner: online.OnlineLearner

    def for_plant(self, plant: Plant) -> Policy:
        return self.learner.policy(plant, self.theta)


class Trainer(Struct):
    study: Study
    dtype: Any = static()

    @property
    def policy(self) -> Policy:
        """The policy that a row's theta belongs to."""
        raise NotImplementedError

    def policy_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The settings that bear on the plant and on `policy`, by their paths in a `Loop`."""
        raise NotImplementedError

    def begin(self, seed: Array, numbers: Array, settings: Settings) -> Any:
        raise NotImplementedError

    def advance(self, state: Any, first: Array, last: Array) -> tuple[Any, Reading]:
        """The state after iterations `first` up to `last`."""
        raise NotImplementedError

    def sample(self) -> Any:
        """A little of all the learner's and the plant's code, on no particular device."""
        raise NotImplementedError

    def score(self, seed: Array, thetas: Any, settings: Settings, purpose: Array) -> Any:
        """Each row's mean cost and steps. All rows draw the same validation, or test, starts."""
        study = self.study
        counts = jnp.array([study.validation_starts, study.test_starts])
        shape = (2, max(study.validation_starts, study.test_starts), study.plant.state_size)
        sets = StartSets(jnp.zeros(shape, self.dtype), counts)
        objective = RolloutCost(study.plant, self.policy, sets, study.horizon, fresh=True)
        variants = jnp.full(len(jax.tree.leaves(thetas)[0]), purpose)
        cost, steps = score_rows(
            objective, seed, (thetas, variants, self.policy_settings(settings))
        )
        return cost, jnp.where(jnp.isnan(cost), jnp.nan, steps / counts[purpose]).astype(self.dtype)


class SearchTrainer(Trainer):
    @property
    def policy(self) -> Policy:
        return self.study.policy.replace(theta=None)

    @property
    def _problem(self) -> tuple[RolloutCost, Any]:
        study = self.study
        theta = jnp.asarray(theta_of(study.plant, study.policy), self.dtype)
        starts = study.starts if study.fixed_starts is None else study.fixed_starts
        policy = study.policy.replace(theta=theta)
        return rollout_cost(study.plant, policy, starts, study.horizon), study.learner

    def policy_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {path: own for path, own in settings.items() if not path.startswith("learner.")}

    def begin(self, seed: Array, numbers: Array, settings: Settings) -> search.Searches:
        rows = search.Rows(numbers, jnp.zeros(len(numbers), jnp.int32), settings)

        def begin_block(shared: Any, rows: search.Rows) -> search.Searches:
            (objective, learner), seed = shared
            return search.begin_searches(objective, learner, seed, rows)

        # Blocks of one size, so that rounding does not depend on the number of rows.
        return map_blocks(begin_block, (self._problem, seed), rows, 16)

    def advance(self, state: search.Searches, first: Array, last: Array) -> tuple[Any, Reading]:
        state, theta = search.continue_searches(*self._problem, state, first, last)
        return state, Reading(theta, state.live_steps, ~jax.vmap(rollout.all_finite)(theta))

    def sample(self) -> Any:
        (objective, learner), key = self._problem, restart_keys(jnp.uint32(0), jnp.uint32(0))
        plant, policy = rollout.Loop(objective.plant, objective.policy).own({})
        lane = rollout.begin_lane(plant, policy, None, jax.random.key_data(key))
        state = learner.init(key, objective.initial_theta())
        told = learner.tell(state, jnp.ones(learner.candidates, self.dtype))
        return rollout.step_lane(plant, policy, lane), learner.ask(told), learner.estimate(told)


class OnlineTrainer(Trainer):
    @property
    def policy(self) -> Policy:
        return GreedyPolicy(None, self._setup.learner)

    @property
    def _setup(self) -> Any:
        return online.Setup(self.study.plant, self.study.learner)  # type: ignore[arg-type]

    @property
    def _trials(self) -> online.Trials:
        return online.Trials(self.study.horizon, 2**30, points=1)

    def policy_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {
            f"policy.{path}" if path.startswith("learner.") else path: own
            for path, own in settings.items()
        }

    def begin(self, seed: Array, numbers: Array, settings: Settings) -> online.Agents:
        plant, learner = self._setup
        return online.new_agents(plant, learner, numbers, seed, self._trials, settings, self.dtype)

    def advance(self, state: online.Agents, first: Array, last: Array) -> tuple[Any, Reading]:
        setup, budget = self._setup, jnp.full_like(state.live_steps, last)
        tile = agents_per_tile(setup.learner.cpu_tiles[0], len(budget))
        state = online.learn_rows(setup, (state, budget), self._trials, tile, True)
        theta = online.thetas(setup, state)
        steps = Counter(jnp.zeros_like(state.live_steps), state.live_steps)
        return state, Reading(theta, steps, state.diverged | ~jax.vmap(rollout.all_finite)(theta))

    def sample(self) -> Any:
        setup = self._setup
        agent = online.new_agent(setup, jnp.uint32(0), jnp.uint32(0), {}, self._trials, self.dtype)
        agents = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], agent)
        return online.run_burst(setup, self._trials, agents, jnp.ones(1, bool))


def trainer_for(study: Study, dtype: np.dtype) -> Trainer:
    return (OnlineTrainer if study.online else SearchTrainer)(cast_reals(study, dtype), dtype)
