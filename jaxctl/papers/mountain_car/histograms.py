"""Uniform against partitioned policies on Mountain Car: the paper's Figures 5 and 6."""

import functools
from typing import Any

import numpy as np

from jaxctl.core.fields import setting
from jaxctl.core.resources import require_memory
from jaxctl.core.trees import cast_reals
from jaxctl.engine.checkpoints import Arrays, Checkpoints
from jaxctl.engine.driver import Chunk, Driver, accounts
from jaxctl.engine.episodes import THETA
from jaxctl.engine.objectives import StartSets, rollout_cost
from jaxctl.engine.scoring import Scorer
from jaxctl.engine.search import SearchResult, SearchTrainer, collect_search
from jaxctl.engine.trainer import Rows
from jaxctl.papers.mountain_car.optimum import optimal_steps
from jaxctl.papers.mountain_car.policies import EnergyPolicy
from jaxctl.papers.mountain_car.regions import (
    HELD_OUT,
    REGIONS,
    SIGN_V,
    RegionsConfig,
    region_starts,
)
from jaxctl.papers.mountain_car.training import (
    as_histograms,
    by_policy,
    history_iterations,
    region_rows,
    region_sets,
    require_shareable,
)
from jaxctl.results.commands import module_of
from jaxctl.results.loading import Controller
from jaxctl.results.result import Result
from jaxctl.results.runner import run_experiment
from jaxctl.results.table import cell, table

FIGURES = ("figure5_uniform.png", "figure6_partitioned.png", "learning_curves.png")
STUCK_ABOVE = 100
_HELD_OUT_PER_REGION = 250
_BYTES_PER_RESTART = 300
_HISTORIES = 128


class Config(RegionsConfig):
    restarts: int = setting(800, "uniform restarts; the regions share as many", least=4, most=10**9)


def run(config: Config) -> Result:
    require_shareable("--restarts", config.restarts)
    require_memory(config.restarts * _BYTES_PER_RESTART, f"--restarts {config.restarts}")
    starts = config.training_starts()
    compute = functools.partial(_compute, config, starts)
    return run_experiment("histograms", config, compute, FIGURES, [starts])


def _collect(chunk: Chunk) -> SearchResult:
    rows, found = chunk.training.rows, collect_search(chunk)
    kept = rows.numbers < np.where(rows.start_sets < REGIONS, _HISTORIES // REGIONS, _HISTORIES)
    return found._replace(history=found.history[kept])


def _scoring(
    config: Config, training: np.ndarray, held_out: np.ndarray, records: int
) -> tuple[Driver, list[int]]:
    """A driver for thetas to come, and where its rows split: final thetas, histories, sign(v).

    Its start sets are the training ones of `region_rows`, and then the same of the held-out starts.
    """
    sets = []
    for starts in (training, held_out):
        regions = config.grid.index_rows(starts)
        sets += [starts[regions == region] for region in range(REGIONS)] + [starts]
    objective = rollout_cost(
        config.plant, EnergyPolicy(SIGN_V), StartSets.of(*sets), config.horizon
    )
    final, kept = (
        region_rows(n).start_sets for n in (config.restarts, min(config.restarts, _HISTORIES))
    )
    parts = [final + REGIONS + 1, np.repeat(kept, records), np.arange(len(sets))]
    start_sets = np.concatenate(parts)
    thetas = np.tile(np.array(SIGN_V, config.dtype), (len(start_sets), 1))
    scorer = Scorer(cast_reals(objective, config.dtype), np.uint32(0))
    rows = Rows.of(np.zeros(len(thetas)), start_sets, {THETA: thetas})
    return Driver(scorer, rows, 1), np.cumsum([len(part) for part in parts[:2]]).tolist()


def _compute(config: Config, starts: np.ndarray, checkpoints: Checkpoints) -> Result:
    held_out = region_starts(_HELD_OUT_PER_REGION, config.seed, HELD_OUT, config.grid).astype(
        config.dtype
    )
    recorded, iterations = history_iterations(config.iterations), config.iterations
    objective = rollout_cost(
        config.plant, EnergyPolicy(), region_sets(starts, config.grid), config.horizon
    )
    trainer = SearchTrainer.of(
        objective, config.learner, iterations, config.seed, recorded.tolist()
    )
    training = Driver(trainer, region_rows(config.restarts), iterations + 1)
    # XLA compiles on one core, so the other prepares the scoring and the plots meanwhile.
    training.compile(wait=False)
    scoring, splits = _scoring(config, starts, held_out, len(recorded))
    scoring.compile(wait=False)
    fastest = optimal_steps(config.dynamics, np.concatenate([starts, held_out]), config.horizon)
    if config.plots:
        module_of("histograms", plots=True)
    scoring.compile()

    trained = training.run(_collect, checkpoints.part("training", "training"))
    found = trained.results
    # Thetas of one age take similar times, so within a start set they go iteration by iteration.
    sets, ages = (
        scoring.rows.start_sets[slice(*splits)],
        np.arange(splits[1] - splits[0]) % len(recorded),
    )
    order = np.lexsort((ages, sets))
    scoring.rows.overrides[THETA][: splits[1]] = np.concatenate(
        [found.theta, found.history.reshape(-1, 2)[order]]
    )
    scored = scoring.run(
        lambda chunk: chunk.training.reading.value, checkpoints.part("scoring", "scoring")
    )
    final, history, sign_v = np.split(scored.results, splits)

    arrays = as_histograms(found, _HISTORIES)._asdict() | {"history_iteration": recorded}
    del arrays["live_steps"]
    history = history[np.argsort(order)].reshape(-1, len(recorded))
    for name, costs in (("held_out", final), ("history", history)):
        uniform, by_region = by_policy(costs)
        arrays |= {f"uniform_{name}_cost": uniform, f"partitioned_{name}_cost": by_region.mean(1)}
    for name, rows, steps in zip(
        ("train", "held_out"), (starts, held_out), np.split(fastest, [len(starts)]), strict=True
    ):
        arrays |= {
            f"{name}_starts": rows,
            f"{name}_region": config.grid.index_rows(rows),
            f"{name}_optimal_steps": steps,
        }
    # To the scoring's own driver, scoring is the main work.
    scored = scored._replace(seconds=scored.seconds[[0, 2, 1]], resumed=0)
    summary = accounts(
        [trained._replace(resumed=trained.resumed // 2), scored],
        found.live_steps.to_numpy().sum(),
    )
    episodes = config.restarts * len(starts) * (1 + 1 / REGIONS) * (iterations + 1)
    summary["steps"]["nominal"] = round(episodes) * config.horizon
    return Result(summary | {"findings": _findings(config, arrays, sign_v.reshape(2, -1))}, arrays)


def _findings(config: Config, arrays: Arrays, sign_v: np.ndarray) -> dict[str, Any]:
    findings: dict[str, Any] = {"uniform": {}, "partitioned": {}}
    for starts, suffix, costs in zip(
        ("training", "held_out"), ("", "_held_out"), sign_v, strict=True
    ):
        for policy, baseline in (("uniform", costs[-1]), ("partitioned", costs[:-1].mean())):
            findings[policy][starts] = _describe(
                arrays[f"{policy}{suffix}_cost"], config.horizon
            ) | {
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
