"""N x N regions trained jointly by qSGD, against the optimum: the paper's future work."""

import functools
import time
from typing import Any, Literal

import numpy as np

from jaxctl.core.fields import same_as, setting
from jaxctl.core.resources import require_memory
from jaxctl.engine.checkpoints import Arrays, Checkpoints
from jaxctl.engine.driver import Chunk, Driver, Outcome, accounts
from jaxctl.engine.evaluate import evaluate, trajectories
from jaxctl.engine.objectives import RolloutCost, rollout_cost
from jaxctl.engine.progress import Stopwatch
from jaxctl.engine.search import SearchTrainer, collect_search
from jaxctl.engine.trainer import Rows
from jaxctl.learners.search.qsgd import QSGD
from jaxctl.papers.mountain_car import joint, optimum
from jaxctl.papers.mountain_car.policies import EnergyPolicy
from jaxctl.papers.mountain_car.regions import HELD_OUT, SIGN_V, VALIDATION, random_starts
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.results import config, statistics
from jaxctl.results.loading import Controller
from jaxctl.results.result import Result
from jaxctl.results.runner import run_experiment
from jaxctl.results.table import cell, interval, table

FIGURES = ("cost_against_cells.png", "switching_curves.png", "regret.png")
HELD_OUT_STARTS = 50_000
_MAP_POINTS = 240
_LEARNER_FLAGS = (
    "gain",
    "gain_decay",
    "probe_size",
    "probe_decay",
    "radius",
    "probes_per_update",
    "variant",
)


class Config(config.Config):
    cells: tuple[int, ...] = setting((1, 2, 4, 8), "N, for N x N regions; one or more", most=32)
    dynamics: Literal["paper", "gymnasium"] = setting(
        "paper", "the order of the car's update, which also decides its starts"
    )
    restarts: int = setting(8, "restarts for each N", most=10**5)
    iterations: int | None = setting(
        None, "qSGD updates; by default, more for a larger N", most=10**7
    )
    horizon: int = setting(500, "steps after which an episode is cut off", most=10**4)
    fresh_starts: int = setting(joint.FRESH_STARTS, "starts drawn for each update", most=512)
    check_starts: int = setting(10**6, "random starts to try the chosen policy from", most=10**7)
    variant: Literal[1, 2, 3] = same_as(QSGD, "variant", 3)
    probes_per_update: int = same_as(QSGD, "probes_per_update", 32)
    # The defaults of these depend on N.
    gain: float | None = same_as(QSGD, "gain", None)
    gain_decay: float | None = same_as(QSGD, "gain_decay", None)
    probe_size: float | None = same_as(QSGD, "probe_size", None)
    probe_decay: float | None = same_as(QSGD, "probe_decay", None)
    radius: float | None = same_as(QSGD, "radius", None)

    @property
    def plant(self) -> MountainCar:
        return MountainCar(self.dynamics)

    def updates(self, cells: int) -> int:
        return self.iterations or joint.joint_iterations(cells)

    def problem(self, cells: int) -> tuple[RolloutCost, QSGD]:
        changes = {
            name: value for name in _LEARNER_FLAGS if (value := getattr(self, name)) is not None
        }
        policy = joint.affine_policy(self.plant, cells, self.dtype)
        objective = rollout_cost(self.plant, policy, self.fresh_starts, self.horizon)
        return objective, joint.joint_qsgd(self.dynamics, cells, self.updates(cells), **changes)

    def starts(self, count: int, stream: int) -> np.ndarray:
        return random_starts(self.plant, count, self.seed, stream).astype(self.dtype)


def run(config: Config) -> Result:
    needed = (
        config.restarts * 40 * sum(cells**2 for cells in config.cells) + 100 * config.check_starts
    )
    require_memory(needed, f"--restarts {config.restarts} with these --cells")
    return run_experiment("partitions", config, functools.partial(_compute, config), FIGURES)


def _train(config: Config, cells: int, checkpoints: Checkpoints) -> Outcome:
    iterations, (objective, learner) = config.updates(cells), config.problem(cells)

    def collect(chunk: Chunk) -> Arrays:
        began, found = time.perf_counter(), collect_search(chunk)
        arrays = {"theta": found.theta, "live_steps": found.live_steps.to_numpy()}
        arrays |= mean_costs(config, [objective.policy.replace(theta=t) for t in found.theta])
        chunk.seconds[1] += time.perf_counter() - began
        return arrays

    trainer = SearchTrainer.of(objective, learner, iterations, config.seed)
    # Small chunks, since scoring one cannot be resumed.
    driver = Driver(trainer, Rows.of(np.arange(config.restarts)), iterations + 1, chunk_rows=128)
    driver.compile(wait=False)
    return driver.run(collect, checkpoints.part(f"cells{cells}", f"{cells} x {cells}"))


def mean_costs(config: Config, policies: list[Any]) -> Arrays:
    """Each policy's mean steps from the validation starts, and from the held-out ones."""
    costs = {}
    for name, stream in (("validation_cost", VALIDATION), ("test_cost", HELD_OUT)):
        starts = config.starts(HELD_OUT_STARTS, stream)
        costs[name] = np.mean([_steps(config, p, starts) for p in policies], 1, np.float64)
    return costs


def _steps(config: Config, policy: Any, starts: np.ndarray) -> np.ndarray:
    """The steps from each start; NaN for a diverged policy."""
    return np.asarray(evaluate(config.plant, policy, starts, config.horizon).cost)


def _compute(config: Config, checkpoints: Checkpoints) -> Result:
    outcomes, scoring = [_train(config, n, checkpoints) for n in config.cells], Stopwatch()
    runs = [outcome.results for outcome in outcomes]
    arrays = {
        name: np.stack([run[name] for run in runs]) for name in ("test_cost", "validation_cost")
    }
    arrays |= {f"theta_{n}": run["theta"] for n, run in zip(config.cells, runs, strict=True)}
    arrays["cells"] = np.array(config.cells)
    with scoring:
        findings = assess(config, arrays)
    summary = accounts(outcomes, sum(run["live_steps"].sum() for run in runs))
    summary["timing"]["evaluate_s"] += scoring.seconds
    candidates = config.probes_per_update * (2 if config.variant == 3 else 1)
    updates = sum(config.updates(n) + 1 for n in config.cells)
    summary["steps"]["nominal"] = (
        config.restarts * updates * candidates * config.fresh_starts * config.horizon
    )
    return Result(summary | {"findings": findings}, arrays)


def _chosen(config: Config, arrays: Arrays, row: int | None = None) -> Any:
    """The policy with the lowest validation cost: among one N's restarts, or among all."""
    costs = np.nan_to_num(arrays["validation_cost"], nan=np.inf)
    row = int(np.argmin(costs.min(1))) if row is None else row
    theta = arrays[f"theta_{config.cells[row]}"][np.argmin(costs[row])]
    return joint.affine_policy(config.plant, config.cells[row]).replace(theta=theta)


def assess(config: Config, arrays: Arrays) -> dict[str, Any]:
    """The findings. What the figures need is added to `arrays`."""
    test, grid = (
        config.starts(HELD_OUT_STARTS, HELD_OUT),
        optimum.lattice(_MAP_POINTS).astype(config.dtype),
    )
    best_steps = optimum.optimal_steps(config.dynamics, test, config.horizon)
    best, square = best_steps.mean(), (_MAP_POINTS, _MAP_POINTS)
    best_map = optimum.optimal_steps(config.dynamics, grid, config.horizon)
    policies = [_chosen(config, arrays, row) for row in range(len(config.cells))]
    maps = [_steps(config, policy, grid) - best_map for policy in (EnergyPolicy(SIGN_V), *policies)]
    inputs = [trajectories(config.plant, policy, grid, 1).inputs for policy in policies]
    arrays |= {
        "sign_v_regret_map": maps[0].reshape(square),
        "regret_map": np.reshape(maps[1:], (-1, *square)),
        "input_map": np.reshape(inputs, (-1, *square)).astype(np.int8),
        "optimal_input_map": optimum.optimal_inputs(config.dynamics)[2::4, 2::4],
    }
    rows = [
        {
            "cells": cells,
            "median": np.nan
            if np.isnan(costs).mean() >= 0.5
            else np.median(np.nan_to_num(costs, nan=np.inf)),
            "chosen": (steps := _steps(config, policy, test)).mean(dtype=np.float64),
            "chosen_excess": statistics.mean((steps - best_steps) / best),
            "diverged": np.isnan(costs).sum(),
        }
        for cells, costs, policy in zip(config.cells, arrays["test_cost"], policies, strict=True)
    ]
    overall = _chosen(config, arrays)
    checked = evaluate(
        config.plant, overall, config.starts(config.check_starts, HELD_OUT), config.horizon
    )
    return {
        "optimum": best,
        "sign_v": _steps(config, EnergyPolicy(SIGN_V), test).mean(dtype=np.float64),
        "partitions": rows,
        "chosen_cells": overall.grid.shape[0],
        "trapped": np.sum(~np.asarray(checked.done)),
    }


def best_policy(result: Result) -> Controller:
    config = Config.from_summary(result.summary)
    return Controller(config.plant, _chosen(config, result.arrays), config.horizon)


def report(result: Result) -> str:
    config, found = result.summary["config"], result.summary["findings"]

    def beside_optimum(cost: float | None) -> list[str]:
        return [cell(cost), cell(cost and cost / found["optimum"] - 1, "+.2%")]

    rows = [
        ["optimum", cell(found["optimum"]), "", "", "", ""],
        ["sign(v)", *beside_optimum(found["sign_v"]), "", "", ""],
    ]
    rows += [
        [
            f"{row['cells']} x {row['cells']}",
            *beside_optimum(row["median"]),
            cell(row["chosen"]),
            interval(row["chosen_excess"], "+.2%"),
            str(row["diverged"]),
        ]
        for row in found["partitions"]
    ]
    header = ["policy", "median", "excess", "chosen", "excess (95% interval)", "NaN"]
    return (
        f"Mean steps from {HELD_OUT_STARTS:,} held-out starts, of {config['restarts']} restarts. "
        f"Chosen: on validation starts.\n{table(header, rows)}\n"
        f"The chosen {found['chosen_cells']} x {found['chosen_cells']} policy misses the goal from "
        f"{found['trapped']:,} of {config['check_starts']:,} random starts."
    )
