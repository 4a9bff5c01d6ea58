"""One setting of a sweep: what is trained, for how long, and how it is scored."""

from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxctl.core.errors import InputError
from jaxctl.core.fields import setting, static
from jaxctl.core.ranges import MAX_HORIZON, MAX_ITERATIONS
from jaxctl.core.struct import Struct, field_values
from jaxctl.core.trees import as_array, cast_reals, count_numbers, is_real
from jaxctl.engine.agents import Trials
from jaxctl.engine.driver import Chunk, Schedule
from jaxctl.engine.objectives import RolloutCost, StartSets, rollout_cost
from jaxctl.engine.online import OnlineTrainer, as_learning
from jaxctl.engine.scoring import Scorer
from jaxctl.engine.search import SearchTrainer
from jaxctl.engine.trainer import Rows, Trainer, theta_shapes
from jaxctl.learners.online.base import OnlineLearner
from jaxctl.learners.search.base import SearchLearner
from jaxctl.learners.search.qsgd import QSGD
from jaxctl.planning.trim import trimmed
from jaxctl.plants.base import Plant
from jaxctl.plants.stepping import always_repeats
from jaxctl.policies.base import Policy, theta_of
from jaxctl.policies.linear import LinearPolicy
from jaxctl.results.description import describe

_MOST_STARTS = 10**6
_VALIDATION_SET, _TEST_SET = range(2)


class Study(Struct, name="study"):
    """An axis names a field of this, or of what it holds."""

    plant: Plant = setting(help="a plant, its name, or FILE.py:Class")
    learner: SearchLearner | OnlineLearner | None = setting(QSGD(), "or its name; None only tests")
    policy: Policy = setting(LinearPolicy(), "what a search trains; a Q-learner brings its own")
    fixed_starts: Any = None
    horizon: int = static(500, "steps after which an episode is cut off", most=MAX_HORIZON)
    iterations: int | None = static(
        None,
        "a search's updates, by default 200 or more; or a Q-learner's steps",
        most=MAX_ITERATIONS,
    )
    starts: int | None = static(None, "drawn for each update; by default 32", most=_MOST_STARTS)
    validation_starts: int = static(256, "starts that choose the best policy", most=_MOST_STARTS)
    test_starts: int = static(1000, "starts that the result is reported on", most=_MOST_STARTS)
    metric: Literal["cost", "steps"] = static("cost", "what ranks policies and settings")
    steps: int | None = static(None, "a restart's plant steps, in place of iterations", most=2**50)
    curve_points: int = static(11, "validations, from first to last", least=2, most=10_000)

    def _label(self, field: str) -> str:
        return field

    @property
    def online(self) -> bool:
        return isinstance(self.learner, OnlineLearner)

    @property
    def validation_points(self) -> np.ndarray:
        """The iterations, or with a budget of steps the steps, after which it validates."""
        last, learner = (
            self.steps or self.iterations or (4_000_000 if self.online else 200),
            self.learner,
        )
        if (
            not (self.steps or self.iterations)
            and isinstance(learner, SearchLearner)
            and learner.needs("ranks")
        ):
            # Learning the shape of its steps takes a search longer, the more parameters there are.
            last = int(np.clip(20 * count_numbers(self._theta), last, 2000))
        return np.array([k * last // (self.curve_points - 1) for k in range(self.curve_points)])

    @property
    def starts_per_update(self) -> int:
        """With a budget of steps, by default few enough to leave some hundreds of updates."""
        if self.fixed_starts is not None:
            return len(self.fixed_starts)
        if self.starts is None and always_repeats(self.plant):
            return 1
        if self.starts or not self.steps:
            return self.starts or 32
        return int(np.clip(self.steps // (200 * self._candidates * self.horizon), 1, 32))

    @property
    def most_steps_per_update(self) -> int:
        return self._candidates * self.starts_per_update * self.horizon

    @property
    def _theta(self) -> Any:
        return jax.eval_shape(lambda: theta_of(self.plant, self.policy))

    @property
    def _candidates(self) -> int:
        objective, learner = rollout_cost(self.plant, self.policy, 1, 1), self.learner
        return SearchTrainer.of(objective, learner, 1).asked_shape(Rows.of(np.zeros(1))).shape[1]  # type: ignore[arg-type]

    def require_fit(self) -> None:
        if self.steps and self.iterations:
            raise InputError("give the budget as steps or as iterations, not both")
        if self.learner is None and (self.policy.theta is None or self.steps or self.iterations):
            raise InputError("with no learner, give a saved policy or a theta, and no budget")
        if self.steps and self.online and self.steps > MAX_ITERATIONS:
            raise InputError(f"a Q-learner takes at most {MAX_ITERATIONS:,} steps")
        if self.steps and not self.online and self.steps < self.most_steps_per_update:
            raise InputError(
                f"one update may take {self.most_steps_per_update:,} steps, over the budget "
                f"of {self.steps:,}; raise that, or give the learner fewer candidates or starts"
            )
        if max(self.validation_starts, self.test_starts) * self.horizon >= 2**32:
            raise InputError("validation_starts or test_starts x horizon must be under 2^32")
        if self.online and (
            self.fixed_starts is not None or describe(self.policy) != describe(LinearPolicy())
        ):
            raise InputError("a Q-learner takes neither a policy nor a file of starts")
        for path, leaf in jax.tree.leaves_with_path(self):
            if is_real(array := as_array(leaf)) and np.isnan(array).any():
                names = (key.name for key in path if hasattr(key, "name"))
                raise InputError(f"{'.'.join(names)} holds NaN")

    def trainer(self, seed: int, dtype: np.dtype) -> Trainer:
        if self.online:
            learning = as_learning(self.plant, self.learner, Trials(self.horizon, 2**30, 1), dtype)
            return OnlineTrainer(learning, np.uint32(seed), counts_waiting=False)
        starts = (
            self.starts_per_update if self.fixed_starts is None else self.fixed_starts.astype(dtype)
        )
        learner: Any = self.learner
        policy = trimmed(self.plant, self.policy) if learner.needs("ranks") else self.policy
        objective = rollout_cost(self.plant, policy, starts, self.horizon)
        return SearchTrainer.of(cast_reals(objective, dtype), learner, MAX_ITERATIONS, seed)

    def loss(self, cost: np.ndarray, steps: np.ndarray, metric: str | None = None) -> np.ndarray:
        """The metric, turned so that lower is better. NaN ranks last."""
        by_steps = steps if self.plant.done_is_goal else -steps
        return np.where(
            np.isnan(cost), np.inf, cost if (metric or self.metric) == "cost" else by_steps
        )

    def best(self, cost: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The index of the best along the last axis. Ties go by steps, and then to the later."""
        later = np.broadcast_to(-np.arange(cost.shape[-1]), cost.shape)
        return np.lexsort((later, self.loss(cost, steps, "steps"), self.loss(cost, steps)))[..., 0]


class _Curves(NamedTuple):
    points: np.ndarray
    """How many validations each row has had."""
    cost: np.ndarray
    steps: np.ndarray
    iterations: np.ndarray
    live_steps: np.ndarray


class StudySchedule(Schedule):
    """Validates every row at fixed iterations, on starts that all rows share."""

    def __init__(
        self, study: Study, trainer: Trainer, rows: Rows, seed: int, dtype: np.dtype
    ) -> None:
        self._study, self._dtype, self._marks = study, dtype, study.validation_points
        self._update_steps = study.most_steps_per_update if study.steps and not study.online else 0
        super().__init__(self._marks[-1])
        theta = jax.tree.map(
            lambda like: np.zeros(like.shape[1:], dtype), theta_shapes(trainer, rows)
        )
        starts, (plant, policy) = (
            StartSets.fresh(study.validation_starts, study.test_starts),
            field_values(trainer.loop).values(),
        )
        self.scorer = Scorer(
            RolloutCost(plant, policy.replace(theta=theta), starts, study.horizon), np.uint32(seed)
        )

    def new_record(self, count: int) -> _Curves:
        shape = 2, count, len(self._marks)
        scores, counts = np.full(shape, np.nan, self._dtype), np.zeros(shape, np.int64)
        return _Curves(np.zeros(count, int), *scores, *counts)

    def start(self, chunk: Chunk, at: np.ndarray) -> None:
        if self._update_steps:
            chunk.training.run_to(at, chunk.training.position[at] + self._updates_left(chunk, at))
        else:
            chunk.training.run_to(at, self._marks[chunk.record.points[at]])

    def trained(self, chunk: Chunk, at: np.ndarray) -> None:
        # Episodes that ended early leave steps over for more updates.
        more = (self._updates_left(chunk, at) > 0) & ~chunk.training.reading.diverged[at]
        self.start(chunk, at[more])
        chunk.scoring.run_to(at[~more], 1, afresh=True)

    def progress(self, chunk: Chunk) -> float:
        if not self._update_steps:
            return super().progress(chunk)
        return chunk.training.reading.live_steps.to_numpy().sum() / self._marks[-1]

    def _updates_left(self, chunk: Chunk, at: np.ndarray) -> np.ndarray:
        """As many as surely keep a search within its budget of steps, up to the next validation."""
        if not self._update_steps:
            return np.zeros(len(at), int)
        spent = chunk.training.reading.live_steps.to_numpy()[at]
        left = (self._marks[chunk.record.points[at]] - spent) // self._update_steps
        # Episodes that are over at their start would never use the budget up.
        return np.where(chunk.training.position[at] > spent, 0, left)

    def validated(self, chunk: Chunk, at: np.ndarray) -> None:
        curves, point = chunk.record, chunk.record.points[at]
        curves.cost[at, point], curves.steps[at, point] = self._means(
            chunk, at, self._study.validation_starts
        )
        curves.iterations[at, point] = chunk.training.position[at]
        curves.live_steps[at, point] = chunk.training.reading.live_steps.to_numpy()[at]
        chunk.keep(at[self._study.best(curves.cost[at], curves.steps[at]) == point])
        curves.points[at] += 1
        self.start(chunk, at[point + 1 < len(self._marks)])
        chunk.scoring.rows.start_sets[last := at[point + 1 == len(self._marks)]] = _TEST_SET
        chunk.test(last, 1)

    def collect(self, chunk: Chunk) -> dict[str, Any]:
        curves, reading, rows = chunk.record, chunk.training.reading, np.arange(len(chunk.testing))
        kept, tested = (
            self._study.best(curves.cost, curves.steps),
            self._means(chunk, rows, self._study.test_starts),
        )
        # A restart that went wrong counts as such, even if it kept a sound policy before that.
        went_wrong = reading.diverged | np.isnan(curves.cost[:, -1])
        arrays = {"diverged": went_wrong | np.isnan(tested[0]), "theta": chunk.best_theta}
        for kind, curve, test in zip(("cost", "steps"), curves[1:3], tested, strict=True):
            arrays[f"test_{kind}"] = np.where(arrays["diverged"], np.nan, test)
            arrays[f"validation_{kind}"] = np.where(went_wrong, np.nan, curve[rows, kept])
            arrays[f"curve_{kind}"] = curve
        iterations = (
            curves.iterations if self._update_steps else 0 * curves.iterations + self._marks
        )
        return arrays | {
            "kept_iteration": iterations[rows, kept],
            "curve_iteration": iterations,
            "live_steps": reading.live_steps.to_numpy(),
            "curve_live_steps": curves.live_steps,
        }

    def _means(self, chunk: Chunk, at: np.ndarray, starts: int) -> tuple[np.ndarray, np.ndarray]:
        cost, steps = chunk.scoring.reading.value[at], chunk.scoring.reading.live_steps.low[at]
        return cost, np.where(np.isnan(cost), np.nan, steps / starts).astype(self._dtype)
