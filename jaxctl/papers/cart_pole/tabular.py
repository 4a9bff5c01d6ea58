"""Cart-pole Q-learning with a table: the page's Figures 3 to 7 and its Table 3."""

import functools
from typing import Any, Literal

import jax

from jaxctl.core.backend import rounds_alike_in_any_tile
from jaxctl.core.fields import same_as, setting
from jaxctl.core.resources import require_memory
from jaxctl.engine.checkpoints import Checkpoints
from jaxctl.engine.training import Plan, Trained, train
from jaxctl.learners.online.tabular_q import TabularQ
from jaxctl.papers.cart_pole import balancing, table3
from jaxctl.plants.cart_pole import BOXES
from jaxctl.results.loading import Controller
from jaxctl.results.result import Result
from jaxctl.results.runner import run_experiment
from jaxctl.results.table import interval, table

FIGURES = ("learning_profile.png", "figures5to7_phase_plots.png")
PAGE_FIGURES = ("figures3and4_learning_profiles.png", "table3_map.png")
_BYTES_PER_AGENT = 50_000
_SHARED = {"exploration": 0.0, "max_trials": 2000, "max_steps": 3 * 10**7}
PRESETS: dict[str, dict[str, Any]] = {
    "default": _SHARED
    | {
        "learning_rate": 0.14,
        "discount": 0.95,
        "trace_decay": 0.82,
        "foresight": 0.2,
        "symmetric": True,
        "start_over_after": 1_200_000,
        "validation_starts": 6,
    },
    "paper": _SHARED
    | {
        "learning_rate": table3.RANDOM_RUN[0],
        "discount": table3.RANDOM_RUN[1],
        "trace_decay": 0.0,
        "foresight": 0.0,
        "symmetric": False,
        "start_over_after": 0,
        "validation_starts": 2,
    },
}


class Config(balancing.BalancingConfig):
    presets = PRESETS

    preset: Literal["default", "paper"] = setting(
        "default", "improved, or exactly as the page wrote it"
    )
    restarts: int = setting(400, "agents", most=10**7)
    foresight: float | None = same_as(TabularQ, "foresight", None)
    symmetric: bool | None = same_as(TabularQ, "symmetric", None)
    map_restarts: int = setting(
        24, "agents in each cell of Table 3; 0 skips it", least=0, most=10**4
    )

    def preset_values(self) -> dict[str, Any]:
        values = super().preset_values()
        if (self.preset, self.start) == ("paper", "fixed"):
            return values | {"learning_rate": table3.FIXED_RUN[0]}
        return values

    @property
    def learner(self) -> TabularQ:
        values = self.settings()
        # Zero switches a feature off, and None lets the learner skip its work.
        extras: Any = {
            name: values[name] or None for name in ("trace_decay", "exploration", "foresight")
        }
        core = {name: values[name] for name in ("learning_rate", "discount", "symmetric")}
        return TabularQ.paper(BOXES, **core, **extras)

    @property
    def tabular_plan(self) -> Plan:
        return self.plan(
            2**17, validations=15, until_success=True, until_validated=self.preset == "default"
        )


def run(config: Config) -> Result:
    cells = len(table3.RATES) * len(table3.DISCOUNTS)
    agents = config.restarts + cells * config.map_restarts
    require_memory(agents * _BYTES_PER_AGENT, f"{agents:,} agents")
    figures = FIGURES + (PAGE_FIGURES if config.map_restarts else ())
    return run_experiment("tabular", config, functools.partial(_compute, config), figures)


def _tile(config: Config) -> int | None:
    """A few agents run faster one to a core."""
    few = config.restarts <= 2 * jax.local_device_count()
    return 1 if few and rounds_alike_in_any_tile() else None


def _compute(config: Config, checkpoints: Checkpoints) -> Result:
    plan = config.tabular_plan
    trained = train(
        config.training_plant,
        config.learner,
        config.restarts,
        config.seed,
        plan,
        dtype=config.dtype,
        check_plant=config.plant,
        checkpoints=checkpoints,
        tile=_tile(config),
    )
    return result_of(config, plan, trained, checkpoints)


def result_of(
    config: Config, plan: Plan, trained: Trained, checkpoints: Checkpoints = Checkpoints()
) -> Result:
    arrays = balancing.agent_arrays(trained, plan)
    arrays |= {"q": trained.theta, "path": balancing.best_path(config, config.learner, trained)}
    findings, others = {"agents": balancing.agent_findings(trained, plan)}, []
    if config.map_restarts:
        page, page_arrays, findings["page"] = table3.study(
            config, config.map_restarts, checkpoints.part("page", "Table 3")
        )
        arrays |= page_arrays
        others.append(page)
    return Result(balancing.agent_accounts(trained, others) | {"findings": findings}, arrays)


def best_policy(result: Result) -> Controller:
    config = Config.from_summary(result.summary)
    theta = balancing.best_theta(result.arrays["q"], result.arrays["validation_score"])
    return Controller(
        config.plant, config.learner.policy(config.plant, theta), config.success_steps
    )


def report(result: Result) -> str:
    config, findings = result.summary["config"], result.summary["findings"]
    found, steps = findings["agents"], f"{config['success_steps']:,} steps"
    rows = [
        [f"balance {steps} while learning", interval(found["succeeded"], ".1%")],
        ["median trials of those", interval(found["trials_to_success"], ".0f")],
        [f"kept table balances {steps} from a fresh start", interval(found["balanced"], ".1%")],
        ["stopped by --max-steps", str(found["out_of_steps"])],
        ["diverged", str(found["diverged"])],
    ]
    header = [f"{found['restarts']:,} agents, {config['preset']} preset", "(95% interval)"]
    page = [table3.report(findings["page"])] if "page" in findings else []
    return "\n".join([table(header, rows), *page])
