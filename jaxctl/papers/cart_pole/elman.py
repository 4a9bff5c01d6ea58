"""Cart-pole Q-learning with an Elman network."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import numpy as np

from jaxctl.core.fields import same_as, setting
from jaxctl.core.resources import require_memory
from jaxctl.engine.checkpoints import Checkpoints
from jaxctl.engine.training import Plan, Trained, train
from jaxctl.learners.online.elman_q import ElmanQ
from jaxctl.learners.online.tabular_q import TabularQ
from jaxctl.papers.cart_pole import balancing, tabular
from jaxctl.papers.cart_pole.distillation import Distillation
from jaxctl.plants.cart_pole import BOXES, CartPole
from jaxctl.policies.elman import Elman
from jaxctl.results.loading import Controller
from jaxctl.results.result import Result
from jaxctl.results.runner import run_experiment
from jaxctl.results.table import interval, table

FIGURES = ("learning.png", "phase_plots.png")
_WEIGHTS = "weights_"
# Position and angle, each scaled to a few units at its limit.
_WITHOUT_VELOCITIES = (1 / 2.4, 20.0)
_CHECK_EVERY = 2**15

_DEFAULT = {
    "restarts": 64,
    "learning_rate": 0.02,
    "discount": 0.97,
    "trace_decay": 0.9,
    "exploration": 0.2,
    "window": 64,
    "optimizer": "adam",
    "max_trials": 100_000,
    "max_steps": 5 * 10**6,
    "start_over_after": 1_500_000,
    "validation_starts": 5,
}
PRESETS: dict[str, dict[str, Any]] = {
    "default": _DEFAULT,
    # The page gives no rates for its network, so these are its table's.
    "paper": _DEFAULT
    | {
        "learning_rate": 0.2,
        "discount": 0.85,
        "trace_decay": 0.0,
        "exploration": 0.0,
        "window": 1,
        "optimizer": "sgd",
        "max_trials": 2000,
        "start_over_after": 0,
    },
    "distilled": _DEFAULT | {"exploration": 0.1, "max_steps": 10**6, "validation_starts": 3},
    "no-velocity": _DEFAULT
    | {
        "learning_rate": 0.002,
        "discount": 0.98,
        "exploration": 0.3,
        "window": 32,
        "max_steps": 2 * 10**6,
        "start_over_after": 700_000,
        "validation_starts": 4,
    },
}


class Config(balancing.BalancingConfig):
    presets = PRESETS

    preset: Literal["default", "paper", "distilled", "no-velocity"] = setting(
        "default",
        "learn from failures alone, as the page did, by copying a table, or without the velocities",
    )
    restarts: int | None = setting(None, "agents", most=10**6)
    hidden: int = same_as(Elman, "hidden")
    window: int | None = same_as(ElmanQ, "window", None)
    optimizer: Literal["adam", "sgd"] | None = setting(None, "the optax optimiser")

    @property
    def plant(self) -> CartPole:
        return super().plant.replace(velocities=self.preset != "no-velocity")

    @property
    def learner(self) -> ElmanQ:
        values, blind = self.settings(), not self.plant.velocities
        network = (
            Elman(_WITHOUT_VELOCITIES, self.hidden, "tanh") if blind else Elman(BOXES, self.hidden)
        )
        return (Distillation if self.preset == "distilled" else ElmanQ)(
            network,
            **{
                name: values[name]
                for name in ("learning_rate", "discount", "trace_decay", "window")
            },
            exploration=self.exploration or None,
            through_time=blind,
            optimizer=values["optimizer"],
            persistence=None,
            cost_unit=1.0,
        )


def run(config: Config) -> Result:
    restarts, weights = config.settings()["restarts"], (BOXES.size + config.hidden) * config.hidden
    require_memory(restarts * (50_000 + 150 * weights), f"{restarts:,} agents")
    return run_experiment("elman", config, functools.partial(_compute, config), FIGURES)


def _compute(config: Config, checkpoints: Checkpoints) -> Result:
    plan, learner = config.plan(_CHECK_EVERY, validations=6), config.learner

    def train_agents(part: str, learner: Any, plan: Any = plan, **settings: Any) -> Trained:
        return train(
            config.training_plant,
            learner,
            config.settings()["restarts"],
            config.seed,
            plan,
            settings={f"learner.{name}": values for name, values in settings.items()},
            dtype=config.dtype,
            check_plant=config.plant,
            checkpoints=checkpoints.part(part, part),
        )

    findings: dict[str, Any] = {}
    arrays, others, teachers = {}, [], {}
    if config.preset == "distilled":
        tables = tabular.Config(success_steps=config.success_steps)
        teacher_plan = tables.tabular_plan.replace(until_success=False)
        others.append(train_agents("teachers", tables.learner, teacher_plan))
        arrays["teacher_q"] = teachers["table"] = others[0].theta
        findings["teachers"] = balancing.agent_findings(others[0], teacher_plan)
    trained = train_agents("networks", learner, **teachers)
    if config.preset == "no-velocity":
        memoryless = learner.replace(
            network=learner.network.replace(recurrent=False), through_time=False
        )
        others.append(train_agents("control", memoryless))
        arrays["control_best_steps"] = others[0].test_steps
        findings["control"] = balancing.agent_findings(others[0], plan)
    result = result_of(config, plan, trained, others)
    result.summary["findings"] |= findings
    return result._replace(arrays=result.arrays | arrays)


def result_of(
    config: Config, plan: Plan, trained: Trained, others: Sequence[Trained] = ()
) -> Result:
    arrays = balancing.agent_arrays(trained, plan)
    arrays |= {_WEIGHTS + name: weights for name, weights in trained.theta.items()}
    arrays["path"] = balancing.best_path(config, config.learner, trained)
    findings = {
        "agents": balancing.agent_findings(trained, plan),
        "storage": _storage(config, trained),
    }
    return Result(balancing.agent_accounts(trained, others) | {"findings": findings}, arrays)


def _storage(config: Config, trained: Trained) -> dict[str, dict[str, int]]:
    empty_table = jax.eval_shape(lambda: TabularQ(BOXES).init(CartPole(), None, config.dtype))
    numbers = {
        "table": math.prod(empty_table.shape),
        "network": sum(weights[0].size for weights in trained.theta.values()),
    }
    size = np.dtype(config.dtype).itemsize
    return {name: {"numbers": count, "bytes": count * size} for name, count in numbers.items()}


def best_policy(result: Result) -> Controller:
    config = Config.from_summary(result.summary)
    saved = result.arrays.items()
    weights = {name.removeprefix(_WEIGHTS): a for name, a in saved if name.startswith(_WEIGHTS)}
    theta = balancing.best_theta(weights, result.arrays["validation_score"])
    return Controller(
        config.plant, config.learner.policy(config.plant, theta), config.success_steps
    )


def report(result: Result) -> str:
    config, findings = result.summary["config"], result.summary["findings"]
    names = {"agents": "Elman networks", "control": "with no memory", "teachers": "their tables"}
    rows = [
        [
            label,
            interval(found["balanced"], ".0%"),
            f"{found['best_steps']['value']:,.0f}",
            f"{found['longest_test']:,}",
            f"{found['longest_trial']:,}",
            f"{found['steps_to_best']['value']:,.0f}",
            str(found["diverged"]),
        ]
        for key, label in names.items()
        if (found := findings.get(key))
    ]
    header = ["", "balance (95%)", "median", "longest", "longest trial", "learning steps", "NaN"]
    storage = [
        f"{name} {size['numbers']:,} ({size['bytes']:,} bytes)"
        for name, size in findings["storage"].items()
    ]
    return (
        f"{config['restarts']:,} agents, {config['preset']} preset. The kept policies, "
        f"for {config['success_steps']:,} steps from a fresh start:\n{table(header, rows)}\n"
        f"Numbers stored: {', '.join(storage)}"
    )
