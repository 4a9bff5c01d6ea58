"""How the Mountain Car paper's policies do from new starts: its Figures 1 to 4 and 7 to 10."""

import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxctl.core.fields import setting
from jaxctl.engine.checkpoints import Arrays, Checkpoints
from jaxctl.engine.driver import Driver, accounts
from jaxctl.engine.evaluate import evaluate, trajectories
from jaxctl.engine.objectives import rollout_cost
from jaxctl.engine.progress import Stopwatch
from jaxctl.engine.search import SearchTrainer, collect_search
from jaxctl.engine.trainer import Rows
from jaxctl.learners.search.probes import Sinusoids
from jaxctl.papers.mountain_car import joint, optimum
from jaxctl.papers.mountain_car.policies import EnergyPolicy
from jaxctl.papers.mountain_car.regions import (
    HELD_OUT,
    REGIONS,
    SIGN_V,
    UNTRAINED,
    VALIDATION,
    RegionsConfig,
    random_starts,
)
from jaxctl.papers.mountain_car.training import (
    as_histograms,
    region_rows,
    region_sets,
    require_shareable,
)
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.policies.base import Policy
from jaxctl.policies.partitioned import PartitionedPolicy
from jaxctl.results import statistics
from jaxctl.results.loading import Controller
from jaxctl.results.result import Result
from jaxctl.results.runner import run_experiment
from jaxctl.results.starts_file import load_starts
from jaxctl.results.table import cell, interval, table

FIGURES = (
    "figures1and2_regions.png",
    "figures3and4_trained_and_random.png",
    "figures7and8_test_loops.png",
    "figures9and10_phase_portraits.png",
    "comparison.png",
    "regret.png",
)
_EXPORTS = ("train_starts.npy", "test_starts.npy")
_TEST_STARTS, _PORTRAIT_STARTS, _MAP_POINTS = 10_000, 50, 160
_AFFINE_RESTARTS, _AFFINE_ITERATIONS = 4, 500
_PAPER_RANGE = (40, 48)
# The paper's first and second quadrants.
_UPPER_RIGHT, _UPPER_LEFT = 3, 2


class Config(RegionsConfig):
    restarts: int = setting(800, "restarts of each way of training", least=4, most=10**5)
    test_starts: Path | None = setting(None, "test starts: .npy, or CSV of position,velocity")

    def anywhere(self, count: int, stream: int) -> np.ndarray:
        return random_starts(MountainCar(), count, self.seed, stream).astype(self.dtype)


def run(config: Config) -> Result:
    require_shareable("--restarts", config.restarts)
    training, test = config.training_starts(), config.anywhere(_TEST_STARTS, HELD_OUT)
    if config.test_starts is not None:
        test = load_starts(config.test_starts, config.plant).astype(config.dtype)
    compute = functools.partial(_compute, config, training, test)
    return run_experiment("generalization", config, compute, FIGURES, [training, test], _EXPORTS)


def _policies(config: Config, arrays: Arrays) -> dict[str, Policy]:
    def by_region(name: str, latched: bool = False) -> Policy:
        return PartitionedPolicy(arrays[f"{name}_theta"], EnergyPolicy(None), config.grid, latched)

    return {
        "uniform": EnergyPolicy(arrays["uniform_theta"]),
        "latched": by_region("partitioned", latched=True),
        "switching": by_region("partitioned"),
        "joint": by_region("joint"),
        "joint_affine": joint.affine_policy(config.plant, 2).replace(
            theta=arrays["joint_affine_theta"]
        ),
        "sign_v": EnergyPolicy(np.array(SIGN_V, config.dtype)),
    }


def _best(thetas: np.ndarray, costs: np.ndarray) -> np.ndarray:
    return thetas[np.argmin(np.nan_to_num(costs, nan=np.inf))]


def _train(config: Config, starts: np.ndarray, checkpoints: Checkpoints) -> Result:
    """Each way of training's best theta by its own starts, and the summary's accounts."""
    car, horizon = config.plant, config.horizon
    switching = PartitionedPolicy(np.zeros((REGIONS, 2)), EnergyPolicy(None), config.grid)
    # Eight parameters need eight frequencies, and a ball that leaves each region its room.
    wider = config.learner.replace(probes=Sinusoids(), radius=2 * config.learner.radius)
    # The affine rules train from anywhere, whichever dynamics they then drive.
    affine = joint.affine_policy(car, 2, config.dtype), config.anywhere(1000, VALIDATION)
    jobs: dict[str, Any] = {
        "separate": (
            EnergyPolicy(),
            region_sets(starts, config.grid),
            config.learner,
            config.iterations,
            region_rows(config.restarts),
        ),
        "joint": (switching, starts, wider, config.iterations, Rows.of(np.arange(config.restarts))),
        "affine": (
            *affine,
            joint.joint_qsgd("paper", 2, _AFFINE_ITERATIONS),
            _AFFINE_ITERATIONS,
            Rows.of(np.arange(_AFFINE_RESTARTS)),
        ),
    }
    drivers = {}
    for name, (policy, sets, learner, iterations, rows) in jobs.items():
        trainer = SearchTrainer.of(
            rollout_cost(car, policy, sets, horizon), learner, iterations, config.seed
        )
        drivers[name] = Driver(trainer, rows, iterations + 1)
        drivers[name].compile(wait=False)
    for driver in drivers.values():
        driver.compile()
    outcomes = [
        driver.run(collect_search, checkpoints.part(name, name)) for name, driver in drivers.items()
    ]
    separate, together, rules = (outcome.results for outcome in outcomes)
    found = as_histograms(separate, 0)._asdict() | {
        "joint_theta": together.theta,
        "joint_cost": together.cost,
    }
    # Weighted like the uniform cost, so that unequal regions do not tilt the comparison.
    weights = np.bincount(config.grid.index_rows(starts))
    found["partitioned_cost"] = np.average(found["partitioned_region_cost"], 1, weights)
    arrays = {name: found[name] for name in ("uniform_cost", "partitioned_cost")}
    for name in ("uniform", "partitioned", "joint"):
        arrays[f"{name}_theta"] = _best(found[f"{name}_theta"], found[f"{name}_cost"])
    arrays["joint_affine_theta"] = _best(rules.theta, rules.cost)
    live = sum(each.live_steps.to_numpy().sum() for each in (separate, together, rules))
    resumed = max(outcomes[0].resumed // 2, outcomes[1].resumed)
    return Result(accounts(outcomes, live) | {"resumed_restarts": resumed}, arrays)


def _compute(
    config: Config, training: np.ndarray, test: np.ndarray, checkpoints: Checkpoints
) -> Result:
    summary, arrays = _train(config, training, checkpoints)
    arrays |= {"train_starts": training, "test_starts": test}
    arrays |= {
        f"{name}_region": config.grid.index_rows(arrays[f"{name}_starts"])
        for name in ("train", "test")
    }
    scoring, policies, grid = Stopwatch(), _policies(config, arrays), optimum.lattice(_MAP_POINTS)
    everywhere = np.concatenate([test, grid.astype(config.dtype)])
    with scoring:
        steps = {"optimum": optimum.optimal_steps(config.dynamics, everywhere, config.horizon)}
        trapped = {"optimum": np.sum(steps["optimum"][: len(test)] >= config.horizon)}
        for name, policy in policies.items():
            episodes = jax.device_get(evaluate(config.plant, policy, everywhere, config.horizon))
            steps[name], trapped[name] = episodes.cost, np.sum(~episodes.done[: len(test)])
            regret = (steps[name] - steps["optimum"])[len(test) :]
            arrays[f"{name}_regret_map"] = regret.reshape(_MAP_POINTS, _MAP_POINTS)
        arrays |= {f"{name}_steps": each[: len(test)] for name, each in steps.items()}
        untrained = np.random.default_rng([config.seed, UNTRAINED]).normal(size=2)
        shown = {name: policies[name] for name in ("uniform", "latched", "switching")}
        for name, policy in (shown | {"random": EnergyPolicy(untrained)}).items():
            paths = jax.device_get(
                trajectories(config.plant, policy, test[:_PORTRAIT_STARTS], config.horizon)
            )
            arrays |= {f"{name}_path": paths.states, f"{name}_inputs": paths.inputs}
    summary["timing"]["evaluate_s"] = scoring.seconds
    found = {
        name: _describe(arrays, name) | {"trapped": trapped[name]}
        for name in (*policies, "optimum")
    }
    return Result(
        summary | {"findings": {"policies": found, "claims": _claims(arrays, found)}}, arrays
    )


def _describe(arrays: Arrays, name: str) -> dict[str, Any]:
    steps = arrays[f"{name}_steps"].astype(np.float64)
    gap, regions = steps - arrays["uniform_steps"], arrays["test_region"]
    return {
        "mean": steps.mean(),
        "against_uniform": statistics.mean(gap),
        "by_region": [statistics.mean(gap[regions == region]) for region in range(REGIONS)],
    }


def _lower(gap: statistics.Estimate) -> dict[str, Any]:
    verdict = "holds" if gap["high"] < 0 else "does not hold" if gap["low"] >= 0 else "undecided"
    return {"verdict": verdict, "evidence": f"{interval(gap, '+.2f')} steps"}


def _claims(arrays: Arrays, found: dict[str, Any]) -> dict[str, Any]:
    def claim(holds: Any, evidence: str) -> dict[str, Any]:
        return {"verdict": "holds" if holds else "does not hold", "evidence": evidence}

    uniform, partitioned = (
        statistics.mean(arrays[f"{name}_cost"]) for name in ("uniform", "partitioned")
    )
    gap = partitioned["value"] - uniform["value"]
    reach = np.hypot(uniform["high"] - uniform["value"], partitioned["high"] - partitioned["value"])
    in_range = np.mean(
        (arrays["uniform_cost"] >= _PAPER_RANGE[0]) & (arrays["uniform_cost"] <= _PAPER_RANGE[1])
    )
    trapped = [found[name]["trapped"] for name in ("uniform", "latched", "switching")]
    claims = {
        "most runs end at 40 to 48 steps": claim(in_range > 0.5, f"{in_range:.0%} do"),
        "no car is trapped": claim(
            not any(trapped), "{} uniform, {} latched, {} switching".format(*trapped)
        ),
        "partitioning lowers the training cost": _lower(
            {"value": gap, "low": gap - reach, "high": gap + reach}
        ),
    }
    for name in ("latched", "switching"):
        claims |= {
            f"{name} generalises better": _lower(found[name]["against_uniform"]),
            f"{name} gains in the upper right": _lower(found[name]["by_region"][_UPPER_RIGHT]),
            f"{name} gains in the upper left": _lower(found[name]["by_region"][_UPPER_LEFT]),
        }
    return claims


def best_policy(result: Result) -> Controller:
    """The jointly trained affine policy: the only kind here that can beat sign(v) by much."""
    config = Config.from_summary(result.summary)
    return Controller(
        config.plant, _policies(config, result.arrays)["joint_affine"], config.horizon
    )


def report(result: Result) -> str:
    found = result.summary["findings"]
    rows = [
        [
            name.replace("_v", "(v)").replace("_", " "),
            cell(policy["mean"]),
            interval(policy["against_uniform"], "+.2f"),
            *(cell(region["value"], "+.2f") for region in policy["by_region"]),
            str(policy["trapped"]),
        ]
        for name, policy in found["policies"].items()
    ]
    regions = [f"region {region}" for region in range(REGIONS)]
    claims = [[claim, *verdict.values()] for claim, verdict in found["claims"].items()]
    return "\n".join(
        [
            f"Mean steps from {len(result.arrays['test_starts']):,} test starts.",
            "Each policy is the best restart of its kind, by its training starts.",
            table(["policy", "mean", "minus uniform (95%)", *regions, "trapped"], rows),
            "",
            table(["The paper's claim", "verdict", "evidence"], claims, labels=3),
        ]
    )
