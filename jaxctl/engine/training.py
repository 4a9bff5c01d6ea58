"""Training agents to the end: learn, validate a frozen copy, keep the best, and test it.

The host deals the agents that still have work into full tiles, so finished ones cost nothing.
What happens to an agent depends on that agent alone, never on the dealing.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxctl.engine.chunks import Autosave, Checkpoints, Stopwatch, from_arrays, progress_bar
from jaxctl.engine.devices import replicate
from jaxctl.engine.frozen import Checks, continue_checks, first_lane
from jaxctl.engine.online import (
    TEST,
    VALIDATION,
    Agents,
    OnlineLearner,
    Setup,
    Trials,
    learn_rows,
    new_agents,
    thetas,
)
from jaxctl.engine.rollout import MAX_HORIZON
from jaxctl.engine.tiling import agents_per_tile
from jaxctl.errors import require_count
from jaxctl.plants.base import Plant
from jaxctl.struct import Struct, cast_reals, static

_LEARNING, _VALIDATING, _TESTING, _FINISHED = range(4)
_LEARN, _FROZEN = range(2)
_FROZEN_STEPS = 2**16


class Plan(Struct):
    """When to check an agent's frozen policy, and when to stop.

    Every `check_every` steps the greedy policy runs from `validation_starts` starts, for
    `validation_steps` each. Where `done` is a failure, its score is the steps until the first one,
    and with none it is validated; elsewhere the score is minus the mean cost. The best policy is
    kept, and at the end runs `test_steps` from a start of its own.

    An agent stops when the trials or `max_steps` run out, or when it has all that the `until_`
    fields ask for. With `validation_starts=0`, the last policy is the one kept. Validation also
    ends once it has taken `validation_budget` steps.

    An agent that has learned for `start_over_after` steps forgets it all, as soon as it is not in
    the middle of a long trial. Its kept policy stays, and its trials go on being counted.
    """

    trials: Trials = static(default=Trials())
    max_steps: int = static(default=10**8)
    check_every: int = static(default=2**16)
    validation_starts: int = static(default=4)
    validation_steps: int = static(default=500_000)
    validation_budget: int = static(default=10**7)
    test_steps: int = static(default=1_000_000)
    start_over_after: int = static(default=2**62)
    until_success: bool = static(default=False)
    until_validated: bool = static(default=True)

    def __post_init__(self) -> None:
        require_count("max_steps", self.max_steps, 2**62, least=0)
        require_count("check_every", self.check_every, 2**30)
        require_count("validation_starts", self.validation_starts, 10**4, least=0)
        require_count("validation_steps", self.validation_steps, MAX_HORIZON)
        require_count("validation_budget", self.validation_budget, 2**62)
        require_count("start_over_after", self.start_over_after, 2**62)
        require_count("test_steps", self.test_steps, MAX_HORIZON, least=0)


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


class _Pool(NamedTuple):
    """Everything about every agent, on the host. A checkpoint is this."""

    agents: Agents
    checks: Checks
    phase: np.ndarray
    score: np.ndarray
    best_theta: Any
    best_score: np.ndarray
    learning_steps: np.ndarray
    steps_to_best: np.ndarray
    frozen_steps: np.ndarray
    started_over_at: np.ndarray
    seconds: np.ndarray
    """Learning, and frozen episodes."""


def train(
    plant: Plant,
    learner: OnlineLearner,
    restarts: int | ArrayLike,
    seed: int = 0,
    plan: Plan = Plan(),
    *,
    settings: dict[str, Any] | None = None,
    dtype: DTypeLike = np.float32,
    check_plant: Plant | None = None,
    checkpoints: Checkpoints = Checkpoints(),
    tile: int | None = None,
) -> Trained:
    """Train one agent for each restart, by `plan`. This runs on the host: it cannot be jitted.

    `settings` gives each agent its own value of a field, as {"learner.discount": values[agents]}.
    `check_plant` is the plant for validation and test, if it differs.
    """
    compiling = Stopwatch()
    with compiling:
        agents = new_agents(plant, learner, restarts, seed, plan.trials, settings, dtype)
    trained = train_agents(
        Setup(plant, learner), agents, plan, check_plant or plant, checkpoints, tile
    )
    trained.timing["compile_s"] += compiling.seconds
    return trained


def train_agents(
    setup: Setup,
    agents: Agents,
    plan: Plan,
    check_plant: Plant,
    checkpoints: Checkpoints = Checkpoints(),
    tile: int | None = None,
) -> Trained:
    """Like `train`, for agents that exist. With `max_steps=0` they are only checked."""
    compiling = Stopwatch()
    with compiling:
        run = _Run(setup, check_plant, agents, plan, tile)
    if saved := checkpoints.read("agents"):
        run.pool = from_arrays(run.pool, saved)
    pool, autosave = run.pool, Autosave(checkpoints, "agents")
    with progress_bar(len(pool.phase), "agents") as bar:
        while (pool.phase != _FINISHED).any():
            run.advance()
            bar.update((pool.phase == _FINISHED).sum() - bar.n)
            autosave(pool)
    lane, learned = jax.device_get((pool.checks.lane, pool.agents))
    return Trained(
        theta=pool.best_theta,
        validation_score=pool.best_score,
        test_steps=np.where(np.isnan(lane.cost), 0, lane.steps),
        test_cost=lane.cost,
        trials_to_success=learned.success,
        trials=learned.trial,
        curve=learned.curve,
        diverged=learned.diverged,
        learning_steps=pool.learning_steps,
        steps_to_best=pool.steps_to_best,
        frozen_steps=pool.frozen_steps,
        resumed=len(pool.phase) if saved else 0,
        timing={
            "compile_s": compiling.seconds,
            "run_s": pool.seconds[0],
            "evaluate_s": pool.seconds[1],
        },
    )


def _take(tree: Any, rows: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def _store(tree: Any, rows: np.ndarray, values: Any) -> None:
    for leaf, new in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        leaf[rows] = np.asarray(new)[: len(rows)]


class _Run:
    def __init__(
        self, setup: Setup, check_plant: Plant, agents: Agents, plan: Plan, tile: int | None
    ) -> None:
        self.plan, self.fails = plan, not setup.plant.done_is_goal
        tiles = [tile or agents_per_tile(size) for size in setup.learner.cpu_tiles]
        self.batches = [size * jax.local_device_count() for size in tiles]
        dtype = jax.tree.leaves(agents.x)[0].dtype
        self.setups = replicate(cast_reals((setup, setup._replace(plant=check_plant)), dtype))

        def learn(setup: Setup, agents: Agents, steps: jax.Array) -> tuple[Agents, Any]:
            agents = learn_rows(setup, (agents, steps), plan.trials, tiles[0])
            return agents, thetas(setup, agents)

        def check(setup: Setup, checks: Checks) -> Any:
            return continue_checks(setup, checks, np.int32(_FROZEN_STEPS), tiles[1])

        self.pool = _empty_pool(self.setups[0], jax.tree.map(np.array, agents))
        self._first_state = jax.device_get(agents.state)
        learning, frozen = (np.zeros(batch, np.uint32) for batch in self.batches)
        agents, checks = _take(self.pool.agents, learning), _take(self.pool.checks, frozen)
        self._learn = jax.jit(learn).lower(self.setups[0], agents, learning).compile()
        self._check = jax.jit(check).lower(self.setups[1], checks).compile()

    def _in_batches(
        self, rows: np.ndarray, call: Callable[[np.ndarray, np.ndarray], Any], into: Any, kind: int
    ) -> None:
        """Store `call(rows, real)` for full batches of rows; padding repeats rows, not `real`."""
        began, pending, batch = time.perf_counter(), [], self.batches[kind]
        for first in range(0, len(rows), batch):
            own = rows[first : first + batch]
            pending.append((own, call(np.resize(own, batch), np.arange(batch) < len(own))))
            # The devices work on one batch while the host stores the one before.
            if len(pending) > 2:
                _store(into, *pending.pop(0))
        for own, values in pending:
            _store(into, own, values)
        self.pool.seconds[kind] += time.perf_counter() - began

    def advance(self) -> None:
        """Run all full batches of the kind of work that has the most, or else the fullest one."""
        pool = self.pool
        frozen = np.flatnonzero((pool.phase == _VALIDATING) | (pool.phase == _TESTING))
        # An episode that has lasted will probably last, so those share tiles.
        untried = ~pool.checks.begun[frozen] & (pool.checks.episode[frozen] == 0)
        queues = [np.flatnonzero(pool.phase == _LEARNING), frozen[np.argsort(untried, stable=True)]]
        fills = np.divide([len(queue) for queue in queues], self.batches)
        kind = int(np.argmax(fills))
        rows = queues[kind][: max(1, int(fills[kind])) * self.batches[kind]]
        (self._advance_learning if kind == _LEARN else self._advance_frozen)(rows)

    def _advance_learning(self, rows: np.ndarray) -> None:
        pool, plan = self.pool, self.plan
        stale = pool.learning_steps[rows] - pool.started_over_at[rows] >= plan.start_over_after
        stale = rows[stale & (pool.agents.step[rows] < plan.check_every)]
        _store(pool.agents.state, stale, _take(self._first_state, stale))
        pool.started_over_at[stale] = pool.learning_steps[stale]
        before = pool.agents.live_steps[rows]

        def call(rows: np.ndarray, real: np.ndarray) -> Any:
            steps = np.minimum(plan.check_every, plan.max_steps - pool.learning_steps[rows]) * real
            return self._learn(self.setups[0], _take(pool.agents, rows), steps.astype(np.uint32))

        self._in_batches(rows, call, (pool.agents, pool.checks.theta), kind=_LEARN)
        pool.learning_steps[rows] += pool.agents.live_steps[rows] - before
        for leaf in jax.tree.leaves(_take(pool.checks.theta, rows)):
            pool.agents.diverged[rows] |= ~np.isfinite(leaf).all(tuple(range(1, leaf.ndim)))
        if plan.validation_starts == 0:
            self._keep(rows)
        wanted = ~self._validation_over(rows)
        pool.score[rows] = 0
        self._begin(rows[wanted], _VALIDATING, VALIDATION, 0, plan.validation_steps)
        self._learn_or_test(rows[~wanted])

    def _advance_frozen(self, rows: np.ndarray) -> None:
        pool, plan, checks = self.pool, self.plan, self.pool.checks

        def call(rows: np.ndarray, real: np.ndarray) -> Any:
            some = _take(checks, rows)
            return self._check(self.setups[1], some._replace(horizon=some.horizon * real))

        self._in_batches(rows, call, checks.lane, kind=_FROZEN)
        checks.begun[rows] = True
        lane = _take(checks.lane, rows)
        ended = rows[~lane.running | np.isnan(lane.cost) | (lane.steps >= checks.horizon[rows])]
        pool.frozen_steps[ended] += checks.lane.steps[ended]
        tested = pool.phase[ended] == _TESTING
        pool.phase[ended[tested]] = _FINISHED

        rows = ended[~tested]
        lane = _take(checks.lane, rows)
        # A failure's own step does not count, so only a policy that never fails scores in full.
        gained = (
            lane.steps - ~lane.running
            if self.fails
            else -lane.cost / max(plan.validation_starts, 1)
        )
        pool.score[rows] += np.where(np.isnan(lane.cost), -np.inf, gained)
        more = (checks.episode[rows] + 1 < plan.validation_starts) & np.isfinite(pool.score[rows])
        more &= lane.running | (not self.fails)
        following = checks.episode[rows[more]] + 1
        self._begin(rows[more], _VALIDATING, VALIDATION, following, plan.validation_steps)
        rows = rows[~more]
        better = rows[(pool.score[rows] > pool.best_score[rows]) | (pool.steps_to_best[rows] == 0)]
        pool.best_score[better] = pool.score[better]
        self._keep(better)
        self._learn_or_test(rows)

    def _keep(self, rows: np.ndarray) -> None:
        _store(self.pool.best_theta, rows, _take(self.pool.checks.theta, rows))
        self.pool.steps_to_best[rows] = self.pool.learning_steps[rows]

    def _validation_over(self, rows: np.ndarray) -> np.ndarray:
        full = self.plan.validation_starts * self.plan.validation_steps
        passed = (self.pool.best_score[rows] >= full) & self.fails
        return passed | (self.pool.frozen_steps[rows] >= self.plan.validation_budget) | (full == 0)

    def _learn_or_test(self, rows: np.ndarray) -> None:
        pool, plan, agents = self.pool, self.plan, self.pool.agents
        content = np.full(len(rows), plan.until_success or plan.until_validated)
        content &= (agents.success[rows] > 0) | (not plan.until_success)
        content &= self._validation_over(rows) | (not plan.until_validated)
        spent = (agents.trial[rows] >= plan.trials.count) | (
            pool.learning_steps[rows] >= plan.max_steps
        )
        stops = content | spent | agents.diverged[rows]
        pool.phase[rows[~stops]] = _LEARNING
        _store(pool.checks.theta, rows[stops], _take(pool.best_theta, rows[stops]))
        self._begin(rows[stops], _TESTING, TEST, 0, plan.test_steps)

    def _begin(
        self, rows: np.ndarray, phase: int, purpose: int, episode: Any, horizon: int
    ) -> None:
        checks = self.pool.checks
        self.pool.phase[rows], checks.begun[rows] = phase, False
        checks.purpose[rows], checks.episode[rows], checks.horizon[rows] = purpose, episode, horizon


def _empty_pool(setup: Setup, agents: Agents) -> _Pool:
    def zeros_like(function: Callable, rows: Any) -> Any:
        shapes = jax.eval_shape(function, setup, rows)
        return jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), shapes)

    def zeros(dtype: type) -> Any:
        return np.zeros(len(agents.trial), dtype)

    theta, numbers = zeros_like(thetas, agents), [zeros(np.int32) for _ in range(3)]
    checks = Checks(agents.key, agents.settings, theta, *numbers, begun=zeros(bool), lane=None)  # type: ignore
    return _Pool(
        agents,
        checks._replace(lane=zeros_like(jax.vmap(first_lane, (None, 0)), checks)),
        phase=zeros(np.int8) + _LEARNING,
        score=zeros(np.float64),
        best_theta=jax.tree.map(np.copy, theta),
        best_score=zeros(np.float64) - np.inf,
        learning_steps=zeros(np.int64),
        steps_to_best=zeros(np.int64),
        frozen_steps=zeros(np.int64),
        started_over_at=zeros(np.int64),
        seconds=np.zeros(2),
    )
