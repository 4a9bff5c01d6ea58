"""Training agents to the end by a plan: learn, validate, keep the best policy, and test it."""

from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxctl.core.backend import on_cpu
from jaxctl.core.fields import resolve, static
from jaxctl.core.randomness import as_seed
from jaxctl.core.ranges import MAX_HORIZON
from jaxctl.core.struct import Struct
from jaxctl.core.trees import cast_reals, take
from jaxctl.engine.agents import TEST, VALIDATION, Agents, Trials
from jaxctl.engine.checkpoints import Checkpoints
from jaxctl.engine.driver import Chunk, Driver, Schedule, accounts
from jaxctl.engine.online import (
    NETWORK_WIDTH,
    OnlineState,
    OnlineTrainer,
    agent_rows,
    as_learning,
)
from jaxctl.engine.scoring import LongEpisodes
from jaxctl.engine.tiling import CPU_WIDTH
from jaxctl.engine.trainer import Rows
from jaxctl.learners.online.base import OnlineLearner
from jaxctl.plants.base import Plant


class Plan(Struct):
    """When to validate an agent's greedy policy, and when to stop.

    Where `done` is a failure, a policy's score is its steps until the first failure, and with none
    it is validated. Elsewhere the score is minus its mean cost. The best policy is kept, and tested
    at the end from a start of its own.

    An agent stops when its trials or steps run out, or when it has all that the `until_` fields ask
    for. One that starts over keeps its best policy, and its trials go on being counted.
    """

    trials: Trials = static(Trials(), "the episodes in which an agent learns")
    max_steps: int = static(10**8, "learning steps after which it stops", least=0, most=2**62)
    check_every: int = static(2**16, "steps between two validations", most=2**30)
    validation_starts: int = static(
        4, "episodes in one; 0 keeps the last policy", least=0, most=10**4
    )
    validation_steps: int = static(500_000, "the length of each", most=MAX_HORIZON)
    validation_budget: int = static(10**7, "steps after which validation ends", most=2**62)
    test_steps: int = static(1_000_000, "the length of the test", least=0, most=MAX_HORIZON)
    start_over_after: int = static(2**62, "learning steps after which it forgets all", most=2**62)
    until_success: bool = static(False, "go on until a trial has lasted")
    until_validated: bool = static(True, "go on until a policy is validated")


class Trained(NamedTuple):
    """NumPy arrays with one row for each agent, and the time that they took."""

    theta: Any
    """The kept policy's parameters, for `learner.policy(plant, theta)`."""
    validation_score: np.ndarray
    """-inf where no sound policy was seen."""
    test_steps: np.ndarray
    """0 where the policy or the plant's state was not finite."""
    test_cost: np.ndarray
    trials_to_success: np.ndarray
    """The number of the first trial that lasted, counted from 1; or -1."""
    trials: np.ndarray
    curve: np.ndarray
    diverged: np.ndarray
    learning_steps: np.ndarray
    steps_to_best: np.ndarray
    """Learning steps before the kept policy."""
    frozen_steps: np.ndarray
    resumed: int
    timing: dict[str, float]


class _Record(NamedTuple):
    score: np.ndarray
    """Of the validation under way."""
    best_score: np.ndarray
    learning_steps: np.ndarray
    steps_to_best: np.ndarray
    validation_steps: np.ndarray
    started_over_at: np.ndarray


class _ByPlan(Schedule):
    predictable = False

    def __init__(self, plan: Plan, scorer: LongEpisodes) -> None:
        self.plan, self.scorer, self._fails = (
            plan,
            scorer,
            not scorer.closed_loop.plant.done_is_goal,
        )

    def new_record(self, count: int) -> _Record:
        counts = [np.zeros(count, np.int64) for _ in range(4)]
        return _Record(np.zeros(count), np.full(count, -np.inf), *counts)

    def scorer_rows(self, rows: Rows) -> Rows:
        return rows._replace(start_sets=np.zeros((len(rows.numbers), 3), np.int32))

    def progress(self, chunk: Chunk) -> float:
        return np.sum(chunk.testing & ~chunk.scoring.pending)

    def start(self, chunk: Chunk, at: np.ndarray) -> None:
        plan, record, state = self.plan, chunk.record, chunk.training.state
        stalled = record.learning_steps[at] - record.started_over_at[at] >= plan.start_over_after
        # An agent in the middle of a long trial may be about to succeed.
        stalled = at[stalled & (state.agents.step[at] < plan.check_every)]
        state.forget[stalled], record.started_over_at[stalled] = (
            True,
            record.learning_steps[stalled],
        )
        steps = np.minimum(plan.check_every, plan.max_steps - record.learning_steps[at])
        chunk.training.run_to(at, chunk.training.position[at] + steps)

    def trained(self, chunk: Chunk, at: np.ndarray) -> None:
        steps = chunk.record.learning_steps
        # The agent's own count wraps at 2^32.
        steps[at] += chunk.training.reading.live_steps.low[at] - steps[at].astype(np.uint32)
        if self.plan.validation_starts == 0:
            self._keep(chunk, at)
        over = self._validation_over(chunk.record, at)
        chunk.record.score[at] = 0
        self._validate(chunk, at[~over], 0)
        self._learn_or_test(chunk, at[over])

    def validated(self, chunk: Chunk, at: np.ndarray) -> None:
        record, starts = chunk.record, self.plan.validation_starts
        cost, steps, done = take(chunk.scoring.reading.value, at)
        record.validation_steps[at] += steps
        # A failure's own step does not count, so only a policy that never fails scores in full.
        gained = steps - done if self._fails else -cost / starts
        record.score[at] += np.where(np.isnan(cost), -np.inf, gained)
        following = chunk.scoring.rows.start_sets[at, 1] + 1
        more = (following < starts) & np.isfinite(record.score[at]) & ~(done & self._fails)
        self._validate(chunk, at[more], following[more])
        at = at[~more]
        better = at[(record.score[at] > record.best_score[at]) | (record.steps_to_best[at] == 0)]
        record.best_score[better] = record.score[better]
        self._keep(chunk, better)
        self._learn_or_test(chunk, at)

    def _validate(self, chunk: Chunk, at: np.ndarray, episode: Any) -> None:
        episodes = chunk.scoring.rows.start_sets
        episodes[at], episodes[at, 1] = (VALIDATION, 0, self.plan.validation_steps), episode
        chunk.scoring.run_to(at, self.plan.validation_steps, afresh=True)

    def _keep(self, chunk: Chunk, at: np.ndarray) -> None:
        chunk.keep(at)
        chunk.record.steps_to_best[at] = chunk.record.learning_steps[at]

    def _validation_over(self, record: _Record, at: np.ndarray) -> np.ndarray:
        full = self.plan.validation_starts * self.plan.validation_steps
        passed = (record.best_score[at] >= full) & self._fails
        return passed | (record.validation_steps[at] >= self.plan.validation_budget) | (full == 0)

    def _learn_or_test(self, chunk: Chunk, at: np.ndarray) -> None:
        plan, training = self.plan, chunk.training
        content = np.full(len(at), plan.until_success or plan.until_validated)
        content &= (training.state.agents.success[at] > 0) | (not plan.until_success)
        content &= self._validation_over(chunk.record, at) | (not plan.until_validated)
        stops = (
            content
            | training.reading.stopped[at]
            | (chunk.record.learning_steps[at] >= plan.max_steps)
        )
        self.start(chunk, at[~stops])
        chunk.scoring.rows.start_sets[at[stops]] = TEST, 0, plan.test_steps
        chunk.test(at[stops], plan.test_steps)


def _collect(chunk: Chunk) -> dict[str, Any]:
    record, agents, test = chunk.record, chunk.training.state.agents, chunk.scoring.reading.value
    return {
        "theta": chunk.best_theta,
        "validation_score": record.best_score,
        "test_steps": np.where(np.isnan(test.cost), 0, test.steps),
        "test_cost": test.cost,
        "trials_to_success": agents.success,
        "trials": agents.trial,
        "curve": agents.curve,
        "diverged": chunk.training.reading.diverged,
        "learning_steps": record.learning_steps,
        "steps_to_best": record.steps_to_best,
        "frozen_steps": record.validation_steps + test.steps,
    }


def train(
    plant: Plant | str,
    learner: OnlineLearner | str,
    restarts: int | ArrayLike,
    seed: ArrayLike = 0,
    plan: Plan = Plan(),
    *,
    settings: dict[str, Any] | None = None,
    dtype: DTypeLike = np.float32,
    check_plant: Plant | str | None = None,
    checkpoints: Checkpoints | None = None,
    tile: int | None = None,
    agents: Agents | None = None,
) -> Trained:
    """Train one agent for each restart, by `plan`. This runs on the host, so it cannot be jitted.

    `check_plant` is the plant for validation and test, if it differs. `agents` are agents to go on
    from, and `checkpoints` make the run resumable. The rest is as in `new_agents` and `learn`.
    """
    learning = as_learning(plant, learner, plan.trials, dtype)
    trainer = OnlineTrainer(learning, as_seed(seed), tile=tile)
    rows, loop = agent_rows(learning, restarts, settings), trainer.loop
    if check_plant is not None:
        loop = cast_reals(
            loop.replace(plant=resolve("check_plant", check_plant, Plant)), learning.dtype
        )
    narrow = learning.learner.lanes_last
    block = tile or (4096 if not on_cpu() else NETWORK_WIDTH if narrow else CPU_WIDTH)
    schedule = _ByPlan(plan, LongEpisodes(loop, trainer.seed, block, narrow))
    state = agents and OnlineState(agents, 0 * rows.numbers, rows.numbers < 0)
    outcome = Driver(trainer, rows, schedule, drop_finished=True).run(_collect, checkpoints, state)
    return Trained(
        **outcome.results, resumed=outcome.resumed, timing=accounts([outcome], 0)["timing"]
    )
