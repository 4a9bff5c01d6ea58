"""Uniform against partitioned policies on Mountain Car: the paper's Figures 5 and 6."""

import dataclasses
import functools
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxctl.engine.chunks import Arrays, Checkpoints, Stopwatch, joined, run_chunks
from jaxctl.engine.objectives import StartSets, rollout_cost, score
from jaxctl.experiments.config import option
from jaxctl.experiments.controller import Controller
from jaxctl.experiments.optimum import optimal_steps
from jaxctl.experiments.region_training import (
    history_iterations,
    require_shareable,
    train_histograms,
)
from jaxctl.experiments.regions import (
    HELD_OUT,
    REGIONS,
    SIGN_V,
    RegionsConfig,
    region_starts,
)
from jaxctl.experiments.runner import require_memory, run_experiment
from jaxctl.policies.energy import EnergyPolicy
from jaxctl.results import plots
from jaxctl.results.result import Result
from jaxctl.results.table import cell, table

FIGURES = ("figure5_uniform.png", "figure6_partitioned.png", "learning_curves.png")
STUCK_ABOVE = 100
_HELD_OUT_PER_REGION = 250
_BYTES_PER_RESTART = 200
# A bound on the history that a chunk holds.
_CHUNK_RECORDS = 2e6


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RegionsConfig):
    restarts: int = option(800, "uniform restarts; the regions share as many", least=4, most=10**9)


def run(config: Config) -> Result:
    require_shareable("--restarts", config.restarts)
    require_memory(config.restarts * _BYTES_PER_RESTART, f"--restarts {config.restarts}")
    starts = config.training_starts()
    compute = functools.partial(_compute, config, starts)
    return run_experiment("histograms", config, compute, FIGURES, [starts])


class _Scorer:
    """Mean costs on the training or the held-out starts. One compile serves any count."""

    _BATCH = 1024

    def __init__(self, config: Config, training: np.ndarray, held_out: np.ndarray) -> None:
        sets = []
        for starts in (training, held_out):
            regions = config.grid.index_rows(starts)
            sets += [starts[regions == region] for region in range(REGIONS)] + [starts]
        # The last, empty set makes padding free.
        self._sets = StartSets.of(*sets, training[:0])
        self._objective = rollout_cost(
            config.plant, EnergyPolicy(SIGN_V), self._sets, config.horizon
        )
        batch = np.zeros((self._BATCH, 2), config.dtype), np.zeros(self._BATCH, np.int32)
        with jax.enable_x64(config.dtype == "float64"):
            self._score = jax.jit(score).lower(self._objective, *batch).compile()

    def uniform(self, thetas: np.ndarray, held_out: bool) -> np.ndarray:
        return self._costs(thetas, np.array(REGIONS), held_out)

    def partitioned(self, thetas: np.ndarray, held_out: bool) -> np.ndarray:
        """For thetas[..., region, 2], the mean of the regions' costs."""
        by_region = np.moveaxis(thetas, -2, 0)
        sets = np.arange(REGIONS).reshape(-1, *[1] * (by_region.ndim - 2))
        return self._costs(by_region, sets, held_out).mean(0)

    def _costs(self, thetas: np.ndarray, sets: np.ndarray, held_out: bool) -> np.ndarray:
        shape = thetas.shape[:-1]
        count = thetas.size // 2
        padding = (0, -count % self._BATCH)
        rows = np.pad(thetas.reshape(-1, 2).astype(self._sets.points.dtype), (padding, (0, 0)))
        variants = np.broadcast_to(sets + held_out * (REGIONS + 1), shape).astype(np.int32).ravel()
        variants = np.pad(variants, padding, constant_values=len(self._sets.counts) - 1)
        costs = [
            np.asarray(self._score(self._objective, rows[batch], variants[batch]))
            for first in range(0, count, self._BATCH)
            for batch in [slice(first, first + self._BATCH)]
        ]
        return np.concatenate(costs)[:count].reshape(shape)


def _compute(config: Config, starts: np.ndarray, checkpoints: Checkpoints) -> Result:
    held_out = region_starts(_HELD_OUT_PER_REGION, config.seed, HELD_OUT, config.grid)
    held_out = held_out.astype(config.dtype)
    marks = history_iterations(config.iterations)
    episodes = len(starts) * (1 + 1 / REGIONS) * (config.iterations + 1)
    size = config.chunk_size(
        config.restarts, len(starts) * (1 + 1 / REGIONS), _CHUNK_RECORDS / len(marks)
    )
    settings = config.learner, config.plant, config.grid, starts, np.uint32(config.seed)

    @jax.jit
    def train(learner: Any, plant: Any, grid: Any, starts: Any, seed: Any, first: Any) -> Any:
        lengths = {"iterations": config.iterations, "horizon": config.horizon}
        return train_histograms(
            learner, starts, size, seed, plant=plant, grid=grid, first_restart=first, **lengths
        )

    began = time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        # XLA compiles on one core, so the other prepares the scoring and the plots meanwhile.
        training = pool.submit(_compile, train.lower(*settings, np.uint32(0)), config.dtype)
        scorer = _Scorer(config, starts, held_out)
        fastest = optimal_steps(config.dynamics, np.concatenate([starts, held_out]), config.horizon)
        scorer_ready = time.perf_counter()
        if config.plots and not training.done():
            plots.module_for("histograms")
        compiled, training_ready = training.result()
    compile_s = max(scorer_ready, training_ready) - began

    def run_chunk(first: int) -> Arrays:
        running, scoring = Stopwatch(), Stopwatch()
        with running:
            found = jax.device_get(compiled(*settings, np.uint32(first)))._asdict()
        found["live_steps"] = found["live_steps"].to_numpy()
        wanted = min(size, config.restarts - first)
        chunk = {
            name: array[: wanted if name.startswith("uniform") else wanted // REGIONS]
            for name, array in found.items()
            if first == 0 or "history" not in name
        }
        with scoring:
            chunk |= _scores(scorer, chunk)
        totals = [running.seconds, scoring.seconds]
        return chunk | {
            "live_steps": chunk["live_steps"].sum()[None],
            "seconds": np.array([totals]),
        }

    chunks, resumed = run_chunks(run_chunk, config.restarts, size, checkpoints)
    arrays = joined(chunks)
    for name, rows, steps in zip(
        ("train", "held_out"), (starts, held_out), np.split(fastest, [len(starts)]), strict=True
    ):
        arrays |= {
            f"{name}_starts": rows,
            f"{name}_region": config.grid.index_rows(rows),
            f"{name}_optimal_steps": steps,
        }
    run_s, evaluate_s = arrays.pop("seconds").sum(0)
    nominal = round(config.restarts * episodes) * config.horizon
    summary = {
        "timing": {"compile_s": compile_s, "run_s": run_s, "evaluate_s": evaluate_s},
        "steps": {"live": arrays.pop("live_steps").sum(), "nominal": nominal},
        "resumed_restarts": resumed,
        "findings": _findings(config, arrays, scorer),
    }
    return Result(summary, arrays | {"history_iteration": marks})


def _compile(lowered: jax.stages.Lowered, dtype: str) -> tuple[jax.stages.Compiled, float]:
    """The executable, and the time at which it was ready."""
    # The precision is a setting of each thread.
    with jax.enable_x64(dtype == "float64"):
        return lowered.compile(), time.perf_counter()


def _scores(scorer: _Scorer, chunk: Arrays) -> Arrays:
    scores = {
        "uniform_held_out_cost": scorer.uniform(chunk["uniform_theta"], held_out=True),
        "partitioned_held_out_cost": scorer.partitioned(chunk["partitioned_theta"], held_out=True),
    }
    if "uniform_history_theta" in chunk:
        # Iterations go first, since thetas of one age take like times.
        uniform = chunk["uniform_history_theta"].swapaxes(0, 1)
        partitioned = np.moveaxis(chunk["partitioned_history_theta"], 2, 0)
        scores["uniform_history_cost"] = scorer.uniform(uniform, held_out=False).T
        scores["partitioned_history_cost"] = scorer.partitioned(partitioned, held_out=False).T
    return scores


def _findings(config: Config, arrays: Arrays, scorer: _Scorer) -> dict[str, Any]:
    findings: dict[str, Any] = {}
    sign_v = {"uniform": np.array([SIGN_V]), "partitioned": np.array([[SIGN_V] * REGIONS])}
    for policy, theta in sign_v.items():
        findings[policy] = {}
        for starts, suffix in (("training", ""), ("held_out", "_held_out")):
            baseline = getattr(scorer, policy)(theta, held_out=bool(suffix))[0]
            costs = arrays[f"{policy}{suffix}_cost"]
            findings[policy][starts] = _describe(costs, config.horizon) | {
                "sign_v": baseline,
                "optimum": _optimum(arrays, policy, starts),
            }
    by_region = _describe(arrays["partitioned_region_cost"].ravel(), config.horizon)
    findings["partitioned"]["stuck_restart_share"] = by_region["stuck_share"]
    return findings


def _optimum(arrays: Arrays, policy: str, starts: str) -> float:
    """Averaged as the policy's own cost is: over the starts, or over the regions' means."""
    name = starts.removesuffix("ing")
    steps, regions = arrays[f"{name}_optimal_steps"], arrays[f"{name}_region"]
    return (
        steps if policy == "uniform" else np.bincount(regions, steps) / np.bincount(regions)
    ).mean()


def _describe(costs: np.ndarray, horizon: int) -> dict[str, Any]:
    """A diverged restart ranks last and counts as stuck, so that it can never flatter a run."""
    ranked = np.where(np.isnan(costs), np.inf, costs.astype(np.float64))
    figures = {"best": ranked.min(), "median": np.median(ranked), "worst": ranked.max()}
    return {
        "count": len(costs),
        **{name: value if np.isfinite(value) else None for name, value in figures.items()},
        "stuck_share": np.mean(ranked > STUCK_ABOVE) if horizon > STUCK_ABOVE else None,
        "diverged": np.isnan(costs).sum(),
    }


def best_policy(result: Result) -> Controller:
    """The uniform policy with the lowest cost on the training starts."""
    config, costs = Config.from_summary(result.summary), result.arrays["uniform_cost"]
    theta = result.arrays["uniform_theta"][np.argmin(np.nan_to_num(costs, nan=np.inf))]
    return Controller(config.plant, EnergyPolicy(theta), config.horizon)


def report(result: Result) -> str:
    findings = result.summary["findings"]
    rows = [
        [
            policy,
            starts.replace("_", "-"),
            f"{found['count']:,}",
            *(cell(found[name]) for name in ("best", "median", "worst", "sign_v", "optimum")),
            cell(found["stuck_share"], ".1%"),
            str(found["diverged"]),
        ]
        for starts in ("training", "held_out")
        for policy in ("uniform", "partitioned")
        for found in [findings[policy][starts]]
    ]
    header = [
        "policy",
        "starts",
        "count",
        "best",
        "median",
        "worst",
        "sign(v)",
        "optimum",
        "stuck",
        "NaN",
    ]
    by_restart = cell(findings["partitioned"]["stuck_restart_share"], ".1%")
    return (
        f"Mean steps to the goal. Stuck: above {STUCK_ABOVE} steps, or NaN.\n"
        f"{table(header, rows, labels=2)}\n"
        f"Stuck among the partitioned policies' single restarts: {by_restart}"
    )
