"""What the two cart-pole experiments share."""

from collections.abc import Sequence
from typing import Any, Literal

import jax
import numpy as np

from jaxctl.core.fields import same_as, setting
from jaxctl.core.ranges import MAX_HORIZON
from jaxctl.engine.agents import Trials
from jaxctl.engine.checkpoints import Arrays
from jaxctl.engine.evaluate import trajectories
from jaxctl.engine.training import Plan, Trained
from jaxctl.learners.online.base import OnlineLearner
from jaxctl.learners.online.tabular_q import TabularQ
from jaxctl.plants.cart_pole import CartPole
from jaxctl.results import statistics
from jaxctl.results.config import Config

_PATH_STEPS = 5000
_MILLION = 10**6


class BalancingConfig(Config):
    learning_rate: float | None = same_as(TabularQ, "learning_rate", None)
    discount: float | None = same_as(TabularQ, "discount", None)
    trace_decay: float | None = same_as(TabularQ, "trace_decay", None)
    exploration: float | None = same_as(TabularQ, "exploration", None)
    start: Literal["fixed", "random"] = setting("random", "training starts: zero, or within 0.01")
    dynamics: Literal["paper", "gymnasium"] = same_as(CartPole, "dynamics")
    success_steps: int = setting(_MILLION, "steps that count as balancing", most=MAX_HORIZON)
    max_trials: int | None = setting(None, "trials after which an agent gives up", most=10**8)
    max_steps: int | None = setting(None, "learning steps after which it gives up", most=10**12)
    start_over_after: int | None = setting(
        None,
        "learning steps after which a stalled agent forgets all; 0 for never",
        least=0,
        most=10**12,
    )
    validation_starts: int | None = setting(None, "starts that a kept policy must pass", most=1000)

    @property
    def plant(self) -> CartPole:
        """The plant for validation and test, whose starts are always random."""
        return CartPole(self.dynamics, start_spread=0.01)

    @property
    def training_plant(self) -> CartPole:
        return self.plant.replace(start_spread=0.0) if self.start == "fixed" else self.plant

    def plan(self, check_every: int, validations: int, **changes: Any) -> Plan:
        """Validation may take as many steps as `validations` that pass."""
        preset = self.settings()
        full_validation = preset["validation_starts"] * self.success_steps
        plan = Plan(
            trials=Trials(self.success_steps, preset["max_trials"]),
            max_steps=preset["max_steps"],
            check_every=min(check_every, max(4096, self.success_steps)),
            validation_starts=preset["validation_starts"],
            validation_steps=self.success_steps,
            validation_budget=max(validations * full_validation, 10 * _MILLION),
            test_steps=self.success_steps,
            start_over_after=self.start_over_after or Plan.start_over_after,
        )
        return plan.replace(**changes)


def agent_arrays(trained: Trained, plan: Plan) -> Arrays:
    points = -(-max(trained.trials.max(), 1) // plan.trials.per_point)
    return {
        "best_steps": trained.test_steps,
        "balanced": balanced(trained, plan),
        "validation_score": trained.validation_score,
        "trials_to_success": trained.trials_to_success,
        "trials": trained.trials,
        "trial_steps": trained.curve[:, :points],
        "learning_steps": trained.learning_steps,
        "steps_to_best": trained.steps_to_best,
        "diverged": trained.diverged,
    }


def balanced(trained: Trained, plan: Plan) -> np.ndarray:
    """Failing on the very last step is not balancing."""
    return (trained.test_steps == plan.test_steps) & (trained.test_cost == 0)


def agent_findings(trained: Trained, plan: Plan) -> dict[str, Any]:
    succeeded = trained.trials_to_success > 0
    return {
        "restarts": len(succeeded),
        "succeeded": statistics.share(succeeded),
        "trials_to_success": statistics.median(trained.trials_to_success[succeeded]),
        "balanced": statistics.share(balanced(trained, plan)),
        "best_steps": statistics.median(trained.test_steps),
        "longest_test": trained.test_steps.max(),
        "longest_trial": trained.curve.max(),
        "steps_to_best": statistics.median(trained.steps_to_best),
        "out_of_steps": np.sum(trained.learning_steps >= plan.max_steps),
        "diverged": trained.diverged.sum(),
        "trials_per_point": plan.trials.per_point,
    }


def agent_accounts(main: Trained, others: Sequence[Trained]) -> dict[str, Any]:
    """The summary's timing and steps. `run_s` and `live` are the main agents' learning."""
    runs = [main, *others]
    timing = main.timing | {
        "compile_s": sum(run.timing["compile_s"] for run in runs),
        "other_s": sum(run.timing["run_s"] + run.timing["evaluate_s"] for run in others),
    }
    steps = {"live": main.learning_steps.sum(), "frozen": main.frozen_steps.sum()}
    return {"timing": timing, "steps": steps, "resumed_restarts": main.resumed}


def best_theta(theta: Any, validation_score: np.ndarray) -> Any:
    return jax.tree.map(lambda leaf: leaf[np.argmax(validation_score)], theta)


def best_path(config: BalancingConfig, learner: OnlineLearner, trained: Trained) -> np.ndarray:
    """The states of the best policy's first steps from a fresh start."""
    policy = learner.policy(config.plant, best_theta(trained.theta, trained.validation_score))
    start = np.random.default_rng(config.seed).uniform(-0.01, 0.01, (1, 4)).astype(config.dtype)
    paths = jax.device_get(trajectories(config.plant, policy, start, _PATH_STEPS))
    return paths.states[0, : paths.episodes.steps[0] + 1]
