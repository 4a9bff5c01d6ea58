"""N x N regions trained jointly by qSGD, against the optimum: the paper's future work."""

import dataclasses
import functools
from typing import Any, Literal

import jax
import numpy as np

from jaxctl.engine.chunks import Arrays, Checkpoints, Stopwatch, chunk_size, joined, run_chunks
from jaxctl.engine.evaluate import evaluate, trajectories
from jaxctl.engine.objectives import RolloutCost, rollout_cost
from jaxctl.engine.search import search
from jaxctl.experiments import config as settings
from jaxctl.experiments import joint, optimum
from jaxctl.experiments.config import option
from jaxctl.experiments.controller import Controller
from jaxctl.experiments.regions import HELD_OUT, SIGN_V, VALIDATION, random_starts
from jaxctl.experiments.runner import require_memory, run_experiment
from jaxctl.learners.qsgd import QSGD
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.policies.energy import EnergyPolicy
from jaxctl.results import statistics
from jaxctl.results.result import Result
from jaxctl.results.table import cell, interval, table

FIGURES = ("cost_against_cells.png", "switching_curves.png", "regret.png")
_HELD_OUT_STARTS = 50_000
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(settings.Config):
    cells: tuple[int, ...] = option((1, 2, 4, 8), "N, for N x N regions; one or more", most=32)
    dynamics: Literal["paper", "gymnasium"] = option(
        "paper", "update order, and with it the starts"
    )
    restarts: int = option(8, "restarts for each N", most=10**5)
    iterations: int | None = option(None, "qSGD updates (default: by N)", most=10**7)
    horizon: int = option(500, "steps after which an episode is cut off", most=10**4)
    fresh_starts: int = option(joint.FRESH_STARTS, "starts drawn for each update", most=512)
    check_starts: int = option(10**6, "random starts to try the chosen policy from", most=10**7)
    variant: Literal[1, 2, 3] = option(3, "which qSGD")
    probes_per_update: int = option(32, "probes whose estimates an update averages", most=256)
    gain: float | None = option(None, "Adam's first rate (default: by N)", above=0)
    gain_decay: float | None = option(None, "power at which the rate falls", least=0, most=4)
    probe_size: float | None = option(None, "first eps (default: by N)", above=0)
    probe_decay: float | None = option(None, "power at which eps falls", least=0, most=4)
    radius: float | None = option(
        None, "first radius of the ball (default: by N)", above=0, infinite=True
    )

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


def _train(
    config: Config, cells: int, checkpoints: Checkpoints, compiling: Stopwatch
) -> tuple[Arrays, int]:
    iterations, (objective, learner) = config.updates(cells), config.problem(cells)
    policy = objective.policy
    block = jax.local_device_count() * objective.block_size(learner.candidates)
    size = chunk_size(config.restarts, block, block)
    sets = {"validation": VALIDATION, "test": HELD_OUT}
    starts = {name: config.starts(_HELD_OUT_STARTS, stream) for name, stream in sets.items()}

    def train(objective: Any, learner: Any, seed: Any, first: Any) -> Any:
        return search(objective, learner, size, iterations, seed, first)

    arguments = objective, learner, np.uint32(config.seed)
    with compiling:
        compiled = jax.jit(train).lower(*arguments, np.uint32(0)).compile()

    def run_chunk(first: int) -> Arrays:
        running, scoring = Stopwatch(), Stopwatch()
        with running:
            found = jax.device_get(compiled(*arguments, np.uint32(first)))
        wanted = slice(config.restarts - first)
        chunk = {"theta": found.theta[wanted], "live_steps": found.live_steps.to_numpy()[wanted]}
        with scoring:
            for name, rows in starts.items():
                each = [
                    _steps(config, policy.replace(theta=theta), rows) for theta in chunk["theta"]
                ]
                chunk[f"{name}_cost"] = np.mean(each, axis=1, dtype=np.float64)
        return chunk | {"seconds": np.array([[running.seconds, scoring.seconds]])}

    chunks, resumed = run_chunks(run_chunk, config.restarts, size, checkpoints)
    episodes = config.restarts * (iterations + 1) * learner.candidates * config.fresh_starts
    return joined(chunks) | {"nominal_steps": np.array([episodes * config.horizon])}, resumed


def _steps(config: Config, policy: Any, starts: np.ndarray) -> np.ndarray:
    """The steps from each start; NaN for a diverged policy."""
    return np.asarray(evaluate(config.plant, policy, starts, config.horizon).cost)


def _compute(config: Config, checkpoints: Checkpoints) -> Result:
    compiling, scoring = Stopwatch(), Stopwatch()
    trained = [_train(config, n, checkpoints.part(f"cells{n}"), compiling) for n in config.cells]
    runs = [found for found, _ in trained]
    arrays = {
        name: np.stack([run[name] for run in runs]) for name in ("test_cost", "validation_cost")
    }
    arrays |= {f"theta_{n}": run["theta"] for n, run in zip(config.cells, runs, strict=True)}
    arrays["cells"] = np.array(config.cells)
    with scoring:
        findings = _assess(config, arrays)
    run_s, evaluate_s = np.concatenate([run["seconds"] for run in runs]).sum(0)
    summary = {
        "timing": {
            "compile_s": compiling.seconds,
            "run_s": run_s,
            "evaluate_s": evaluate_s + scoring.seconds,
        },
        "steps": {
            kind: sum(run[f"{kind}_steps"].sum() for run in runs) for kind in ("live", "nominal")
        },
        "resumed_restarts": sum(resumed for _, resumed in trained),
        "findings": findings,
    }
    return Result(summary, arrays)


def _chosen(config: Config, arrays: Arrays, row: int | None = None) -> Any:
    """The policy with the lowest validation cost: among one N's restarts, or among all."""
    costs = np.nan_to_num(arrays["validation_cost"], nan=np.inf)
    row = int(np.argmin(costs.min(1))) if row is None else row
    theta = arrays[f"theta_{config.cells[row]}"][np.argmin(costs[row])]
    return joint.affine_policy(config.plant, config.cells[row]).replace(theta=theta)


def _assess(config: Config, arrays: Arrays) -> dict[str, Any]:
    """The findings. What the figures need is added to `arrays`."""
    test, grid = (
        config.starts(_HELD_OUT_STARTS, HELD_OUT),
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
        f"Mean steps from {_HELD_OUT_STARTS:,} held-out starts, of {config['restarts']} restarts. "
        f"Chosen: on validation starts.\n{table(header, rows)}\n"
        f"The chosen {found['chosen_cells']} x {found['chosen_cells']} policy misses the goal from "
        f"{found['trapped']:,} of {config['check_starts']:,} random starts."
    )
