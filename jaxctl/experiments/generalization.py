"""How the Mountain Car paper's policies do from new starts: its Figures 1 to 4 and 7 to 10."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxctl.engine.chunks import Arrays, Checkpoints, Stopwatch, joined, run_chunks
from jaxctl.engine.evaluate import evaluate, trajectories
from jaxctl.engine.objectives import rollout_cost
from jaxctl.engine.search import search
from jaxctl.experiments import joint, optimum
from jaxctl.experiments.config import option
from jaxctl.experiments.controller import Controller
from jaxctl.experiments.region_training import require_shareable, train_histograms
from jaxctl.experiments.regions import (
    HELD_OUT,
    REGIONS,
    SIGN_V,
    UNTRAINED,
    VALIDATION,
    RegionsConfig,
    random_starts,
)
from jaxctl.experiments.runner import run_experiment
from jaxctl.learners.probes import Sinusoids
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.policies.base import Policy
from jaxctl.policies.energy import EnergyPolicy
from jaxctl.policies.partitioned import PartitionedPolicy
from jaxctl.results import statistics
from jaxctl.results.result import Result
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RegionsConfig):
    restarts: int = option(800, "restarts of each way of training", least=4, most=10**5)
    test_starts: Path | None = option(None, "test starts: .npy, or CSV of position,velocity")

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
    car, lengths = config.plant, {"iterations": config.iterations, "horizon": config.horizon}
    switching = PartitionedPolicy(np.zeros((REGIONS, 2)), EnergyPolicy(None), config.grid)
    affine = joint.affine_policy(car, 2, config.dtype)
    # The affine rules train from anywhere, whichever dynamics they then drive.
    pool = rollout_cost(car, affine, config.anywhere(1000, VALIDATION), config.horizon)
    size, seed = config.chunk_size(config.restarts, 3 * len(starts)), np.uint32(config.seed)

    def train(starts: Any, seed: Any, first: Any) -> Any:
        where: Any = {"plant": car, "grid": config.grid, "first_restart": first}
        apart = train_histograms(config.learner, starts, size, seed, history=0, **where | lengths)
        # Eight parameters need eight frequencies, and a ball that leaves each region its room.
        learner = config.learner.replace(probes=Sinusoids(), radius=2 * config.learner.radius)
        objective = rollout_cost(car, switching, starts, config.horizon)
        return apart, search(objective, learner, size, config.iterations, seed, first)

    def train_rules(pool: Any, seed: Any) -> Any:
        learner = joint.joint_qsgd("paper", 2, _AFFINE_ITERATIONS)
        return search(pool, learner, _AFFINE_RESTARTS, _AFFINE_ITERATIONS, seed)

    compiling, running = Stopwatch(), Stopwatch()
    with compiling:
        compiled = jax.jit(train).lower(starts, seed, np.uint32(0)).compile()
        compiled_rules = jax.jit(train_rules).lower(pool, seed).compile()

    def run_chunk(first: int) -> Arrays:
        with running:
            apart, together = jax.device_get(compiled(starts, seed, np.uint32(first)))
        each = {"uniform_theta": apart.uniform_theta, "uniform_cost": apart.uniform_cost}
        each |= {"joint_theta": together.theta, "joint_cost": together.cost}
        each["joint_steps"] = together.live_steps.to_numpy()
        shared = {
            "partitioned_theta": apart.partitioned_theta,
            "steps": apart.live_steps.to_numpy(),
        }
        shared["region_cost"] = apart.partitioned_region_cost
        wanted = config.restarts - first
        return {name: rows[:wanted] for name, rows in each.items()} | {
            name: rows[: wanted // REGIONS] for name, rows in shared.items()
        }

    chunks, resumed = run_chunks(run_chunk, config.restarts, size, checkpoints)
    found = joined(chunks)
    with running:
        rules = jax.device_get(compiled_rules(pool, seed))
    # Weighted like the uniform cost, so that unequal regions do not tilt the comparison.
    weights = np.bincount(config.grid.index_rows(starts))
    found["partitioned_cost"] = np.average(found["region_cost"], 1, weights)
    arrays = {name: found[name] for name in ("uniform_cost", "partitioned_cost")}
    for name in ("uniform", "partitioned", "joint"):
        arrays[f"{name}_theta"] = _best(found[f"{name}_theta"], found[f"{name}_cost"])
    arrays["joint_affine_theta"] = _best(rules.theta, rules.cost)
    live = found["steps"].sum() + found["joint_steps"].sum() + rules.live_steps.to_numpy().sum()
    timing = {"compile_s": compiling.seconds, "run_s": running.seconds}
    return Result({"timing": timing, "steps": {"live": live}, "resumed_restarts": resumed}, arrays)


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
