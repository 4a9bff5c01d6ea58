"""The kinds of controller that `solve` tries. Each improves on its best policy when given work."""

import contextlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxctl.core.errors import InputError
from jaxctl.core.jaxprs import work
from jaxctl.core.randomness import restart_keys
from jaxctl.core.ranges import MAX_ITERATIONS
from jaxctl.core.trees import cast_reals, count_numbers, take
from jaxctl.engine.checkpoints import Checkpoints
from jaxctl.engine.driver import Chunk, Driver, Schedule
from jaxctl.engine.episodes import THETA, ClosedLoop, begin_lane, step_lane
from jaxctl.engine.objectives import StartSets, rollout_cost
from jaxctl.engine.search import SearchTrainer
from jaxctl.engine.trainer import Rows
from jaxctl.learners.search.cmaes import CMAES, MOST_FULL
from jaxctl.planning.mesh_policy import Readout, tabulated
from jaxctl.planning.value_iteration import growing_meshes
from jaxctl.planning.value_policy import are_few, inputs_tried
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy
from jaxctl.policies.linear import LinearPolicy
from jaxctl.policies.networks import RecurrentPolicy
from jaxctl.policies.scaled import ScaledPolicy
from jaxctl.solving.judge import EQUAL, Judge, Score, noise_work

# Work is counted in additions, as `jaxprs.work` does. This much takes a core about a second.
SECOND = 6e10
_POPULATION = 64
# For each of a search's rounds: how many of its restarts go on, and their starts in an update.
ROUNDS = ((8, 4), (4, 8), (2, 16), (2, 64))
_START_COUNTS = (4, 8, 16, 32, 64, 128)
_MOST_UPDATES = 2500
# A hidden layer's weights are of about this size from the start, whatever the plant.
_HIDDEN_STEP = 0.2
# A linear policy's weights, with a column for each input and the bias as the last row.
Rule = Float[np.ndarray, "features+1 inputs"]


class Candidate:
    """A policy that needs no training, and the base of those that do."""

    def __init__(self, name: str, judge: Judge, policy: Policy | None = None) -> None:
        self.name, self.judge, self.policy, self.rounds = name, judge, policy, 0
        self.history: list[Score] = [] if policy is None else [judge.validate(policy)]
        """The best score after each round."""

    @property
    def score(self) -> Score:
        return self.history[-1]

    def offer(self, policies: Sequence[Any]) -> list[Score]:
        """Keep the best of `policies`, if it is the best so far."""
        scores = [self.judge.validate(policy) for policy in policies]
        pairs = [
            *zip(scores, policies, strict=True),
            *((s, self.policy) for s in self.history[-1:]),
        ]
        score, self.policy = min(pairs, key=lambda pair: pair[0].loss)
        self.history.append(score)
        return scores


class Idle(Policy, name="idle"):
    """Asks for no input."""

    def act(self, observation: Any) -> Array:
        return 0 * self.theta[0]


def planned(judge: Judge, readout: Readout, work: float) -> Candidate | None:
    """Value iteration on the finest mesh that the `work` buys, if the plant has few variables."""
    plant, whole = judge.plant, np.array(judge.plant.whole_numbers)
    reals, ends = (~whole).sum(), plant.bounds_rows
    if plant.unwrapped is not plant or reals > 3 or len(whole) > 8 or not np.isfinite(ends).all():
        return None
    sweeps, few = int(np.clip(2 * judge.horizon, 100, 600)), are_few(plant.actions)
    # Interpolating reads a cell's corners, and a core reads about 2e9 of them a second.
    look_up, tried = 2 ** len(whole) * SECOND / 2e9, inputs_tried(plant.actions)
    step = work_of_a_step(judge.training_plant, Idle(np.zeros(1)), judge.dtype)
    # With few inputs, about a third of the mesh is unsettled in a sweep. With many, about one sweep
    # in 20 chooses among them.
    each = sweeps * (tried * look_up / 3 if few else look_up + tried * (look_up + 3 * step) / 20)
    affordable = (
        work / each / (8 if plant.noisy else 1) / np.prod(np.diff(ends, axis=0)[0] + 1, where=whole)
    )
    points = min(int(affordable ** (1 / max(int(reals), 1))) | 1, 1025 if few else 257)
    if affordable < 1 or (reals and points < 31):
        return None
    discount = 1 - 0.1 / judge.horizon if plant.declares_done else 1
    meshes = growing_meshes(plant, max(points, 2), discount, 1e-3, sweeps, judge.dtype)
    # The validation starts judge it like any other policy, so it need not have converged.
    with contextlib.suppress(InputError):
        policy, _, escaping = next(meshes)
        policy = next(meshes)[0] if escaping else policy
        return Candidate("value iteration", judge, tabulated(policy, readout))
    return None


def work_of_a_step(plant: Plant, policy: Policy, dtype: np.dtype) -> float:
    loop, words = (
        cast_reals(ClosedLoop(plant, policy), dtype),
        jax.ShapeDtypeStruct((2,), np.uint32),
    )
    lane = jax.eval_shape(lambda loop, key: begin_lane(loop.bind({}), None, key), loop, words)
    total = work(lambda loop, lane: step_lane(loop.bind({}), lane), loop, lane)
    # All of an update's candidates share one draw of the noise.
    return total - 0.8 * noise_work(plant)


@jax.jit
def _first_thetas(plant: Plant, policy: Policy, seed: Array) -> Any:
    keys = restart_keys(seed, jnp.arange(ROUNDS[0][0]))
    return jax.vmap(lambda key: policy.initial_theta(plant, key))(keys)


class _Round(Schedule):
    """Trains each row for its own number of further updates, which may be none."""

    def __init__(self) -> None:
        super().__init__(0)
        self.updates, self.start_set = np.zeros(0, int), 0

    def start(self, chunk: Chunk, at: np.ndarray) -> None:
        jobs = chunk.training
        jobs.position[:] = jobs.reading.iteration[:] = jobs.state.iteration
        jobs.rows.start_sets[:] = self.start_set
        if len(self.updates) == len(at):
            jobs.run_to(
                going := np.flatnonzero(self.updates), (jobs.position + self.updates)[going]
            )

    def progress(self, chunk: Chunk) -> float:
        left = np.where(chunk.training.pending, chunk.training.goal - chunk.training.position, 0)
        return len(left) * (1 - left.sum() / max(1, self.updates.sum()))


class Search(Candidate):
    """CMA-ES on one kind of policy, from several first steps. Its restarts are halved by rounds."""

    def __init__(
        self,
        name: str,
        judge: Judge,
        policy: ScaledPolicy,
        first_steps: Sequence[float],
        rule: Rule | None,
        horizon: int,
    ) -> None:
        """Every other restart begins at the linear `rule`. Training episodes end at `horizon`."""
        super().__init__(name, judge)
        self._horizon, self.agreed = horizon, False
        plant, (rows, _) = judge.training_plant, ROUNDS[0]
        self._kind, self._first_steps = policy, np.resize(first_steps, rows)
        thetas = _first_thetas(*cast_reals((plant, policy), judge.dtype), np.uint32(judge.seed))
        self._thetas = jax.tree.map(lambda leaf: np.array(leaf, judge.dtype), thetas)
        policy = policy.replace(theta=take(self._thetas, 0))
        self._size, self._step_work = (
            count_numbers(policy.theta),
            work_of_a_step(plant, policy, judge.dtype),
        )
        self._starts = (1,) if judge.repeats else _START_COUNTS
        objective = rollout_cost(plant, policy, StartSets.fresh(*self._starts), horizon)
        learner = CMAES(
            1.0, _POPULATION, np.ones(self._size).reshape(self._flat_shape), restart=False
        )
        trainer = SearchTrainer.of(objective, learner, MAX_ITERATIONS, judge.seed)
        self._scales = np.ones((rows, *self._flat_shape), judge.dtype)
        overrides = {THETA: self._thetas, "learner.scale": self._scales}
        self._round, self._state, self._going, self._live = _Round(), None, np.arange(rows), 1.0
        self._driver = Driver(trainer, Rows.of(np.arange(rows), 0, overrides), self._round, True)
        self._driver.compile(wait=False)
        self.live_steps, self.seconds = np.zeros(rows, np.int64), np.zeros(3)
        self._start_from(rule)

    @property
    def _flat_shape(self) -> tuple[int, ...]:
        """The shape in which a learner sees theta."""
        return self._thetas.shape[1:] if isinstance(self._thetas, np.ndarray) else (self._size,)

    def _start_from(self, rule: Rule | None) -> None:
        for row, step in enumerate(self._first_steps):
            theta = take(self._thetas, row)
            if rule is not None and row % 2 == 0 and rule.any():
                _write_rule(theta, rule)
                step = np.sqrt(np.mean(rule**2)) * (0.02 if row % 4 == 0 else 0.2)
            named = theta.items() if isinstance(theta, dict) else [("", theta)]
            steps = [
                np.full(a.size, _HIDDEN_STEP if "hidden" in n else step) for n, a in sorted(named)
            ]
            self._scales[row] = np.concatenate(steps).reshape(self._flat_shape)

    def improve(self, work: float, checkpoints: Checkpoints) -> None:
        """Take the next round, with about that much work."""
        going = self._going[: ROUNDS[self.rounds][0]]
        self._round.start_set, updates = self._plan(work / len(going))
        self._round.updates = np.isin(np.arange(ROUNDS[0][0]), going) * updates
        steps = _POPULATION * self._starts[self._round.start_set] * self._horizon
        part = checkpoints.part(
            f"{self.name.replace(' ', '_')}{self.rounds}", f"{self.name}, round {self.rounds + 1}"
        )
        outcome = self._driver.run(
            lambda chunk: (chunk.training.state, chunk.training.reading.value), part, self._state
        )
        self._state, thetas = outcome.results
        live = self._state.live_steps.to_numpy()
        # A tile runs until its last lane ends, so short episodes save less than their share.
        self._live = min(1, 0.05 + 1.5 * (live - self.live_steps).max() / (updates * steps))
        self.live_steps, self.rounds = live, self.rounds + 1
        self.seconds = np.array([outcome.seconds[0], *(self.seconds + outcome.seconds)[1:]])
        scores = self.offer([self._kind.replace(theta=take(thetas, row)) for row in going])
        self._going = going[sorted(range(len(going)), key=lambda place: scores[place].loss)]
        top_half = sorted(score.loss[0] for score in scores)[: max(2, len(going) // 2)]
        self.agreed = top_half[-1] - self.score.loss[0] < EQUAL / 4 * abs(self.score.loss[0])

    def _plan(self, work: float) -> tuple[int, int]:
        """One restart's next round: which number of starts, and how many updates."""
        starts, fewest = np.array(self._starts), ROUNDS[self.rounds][1]
        matrices = 1500 * _POPULATION * self._size + 2 * min(self._size, MOST_FULL) ** 3
        each = _POPULATION * starts * self._horizon * self._live * self._step_work + matrices
        enough = min(_MOST_UPDATES, 100 + 15 * self._size)
        # Work that is left over after enough updates buys more starts for each.
        suits = (starts <= fewest) | ((work / each >= enough) & (starts <= 4 * fewest))
        place = int(np.flatnonzero(suits)[-1])
        return place, int(np.clip(work / each[place], 2, 2 * enough))


def linear_rule(policy: Any, inputs: int) -> Rule | None:
    if isinstance(policy, LinearPolicy) and policy.cells == 1:
        return np.roll(np.reshape(policy.theta, (inputs, -1)).T, -1, 0)
    is_filter = isinstance(policy, RecurrentPolicy) and not policy.hidden
    return policy.theta["output"] if is_filter else None


def _write_rule(theta: Any, rule: Rule) -> None:
    if isinstance(theta, np.ndarray):
        theta[...] = np.roll(rule, 1, 0).T.ravel()
    elif "output" in theta:
        theta["output"][: len(rule) - 1], theta["output"][-1] = rule[:-1], rule[-1]
    else:
        theta["proportional"][...], theta["bias"][...] = rule[:-1], rule[-1]
