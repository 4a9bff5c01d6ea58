"""A controller for any plant, with no settings but the horizon."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxctl.core.errors import InputError
from jaxctl.core.fields import resolve, setting
from jaxctl.core.randomness import as_seed
from jaxctl.core.struct import field_values
from jaxctl.core.trees import cast_reals, count_numbers
from jaxctl.core.user_code import import_class
from jaxctl.engine.checker import require_sound
from jaxctl.engine.checkpoints import Checkpoints
from jaxctl.engine.episodes import ClosedLoop, Episodes
from jaxctl.engine.symptoms import plant_digest
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy
from jaxctl.policies.scaled import ScaledPolicy, with_own_ranges
from jaxctl.results import statistics
from jaxctl.results.config import Config
from jaxctl.results.description import FindClass, build, describe, has_users_code
from jaxctl.results.loading import Controller
from jaxctl.results.result import Result
from jaxctl.results.runner import run_experiment, run_unsaved
from jaxctl.results.table import interval, table
from jaxctl.results.verdict import warned, why_nothing_was_learned
from jaxctl.solving.candidates import Candidate, Search
from jaxctl.solving.contest import hold_contest, winner
from jaxctl.solving.judge import Judge
from jaxctl.sweeps.saved import save_group

FIGURES = ("candidates.png",)


class SolveSettings(Config):
    horizon: int = setting(help="steps in an episode", most=2**20, flag=True)
    effort: float = setting(1.0, "multiplies the work of training", least=0.01, most=1000)


class _Identity(SolveSettings):
    """What decides the result."""

    plant: Any = None
    code_digest: Any = None


class Solution(NamedTuple):
    """What `solve` gives. Printing it shows every candidate's cost."""

    plant: Plant
    policy: Policy
    horizon: int
    result: Result

    def __repr__(self) -> str:
        return report(self.result)


def solve(
    plant: Plant | str,
    horizon: int,
    seed: ArrayLike = 0,
    out: str | Path | None = None,
    *,
    effort: float = 1.0,
    dtype: Literal["float32", "float64"] = "float32",
    plots: bool = True,
    overwrite: bool = False,
) -> Solution:
    """Find the controller with the lowest mean cost on `plant`, over episodes of `horizon` steps.

    It tries the kinds of controller that suit the plant, drops the losers early, and chooses on
    validation starts: the simplest among equals. The work follows from the plant and `effort`, and
    not from the clock, so a `seed` repeats. With `out`, the result is saved there, and the same
    call resumes it. `dtype`, `plots` and `overwrite` are as the command's flags.

    >>> class Heater(jaxctl.Plant):
    ...     bounds, actions = (15.0, 25.0), jaxctl.Box(-10.0, 10.0)
    ...     def step(self, x, u):
    ...         return 0.9 * x + u
    ...     def cost(self, x, u, x_next):
    ...         return (x_next - 20) ** 2 + (u - 2) ** 2
    >>> round(float(jaxctl.solve(Heater(), horizon=50).policy.act(20.0)), 3)
    2.0
    """
    plant = resolve("plant", import_plant(plant) if isinstance(plant, str) else plant, Plant)
    folder = None if out is None else Path(out)
    settings = SolveSettings(int(as_seed(seed)), dtype, folder, plots, overwrite, horizon, effort)
    solution = run_solve(plant, settings, save=out is not None)
    warned(solution.result)
    return solution


def import_plant(name: str) -> Plant:
    return build(name, "plant", import_class, Plant)


def run_solve(plant: Plant, settings: SolveSettings, save: bool) -> Solution:
    described, digest, chosen = describe(plant), None, []
    if has_users_code(described):
        with jax.enable_x64(settings.dtype == "float64"):
            require_sound(plant, settings.dtype)
            digest = plant_digest(cast_reals(plant, settings.dtype)) if save else None
    config = _Identity(**field_values(settings), plant=described, code_digest=digest)

    def compute(checkpoints: Checkpoints) -> Result:
        began = time.perf_counter()
        judge = Judge(plant, config.horizon, config.seed, np.dtype(config.dtype))
        candidates = hold_contest(judge, config.effort, checkpoints)
        chosen.append(policy := _for_keeping(winner(candidates).policy, plant, judge.dtype))
        return _result(judge, candidates, policy, time.perf_counter() - began)

    if save:
        result = run_experiment("solve", config, compute, FIGURES, made_of=lambda _: plant)
    else:
        result = run_unsaved("solve", config, compute)
    return Solution(plant, chosen[0], config.horizon, result)


def _for_keeping(policy: Any, plant: Plant, dtype: np.dtype) -> Policy:
    policy = policy.replace(theta=cast_reals(jax.device_get(policy.theta), dtype))
    return with_own_ranges(policy, plant) if isinstance(policy, ScaledPolicy) else policy


def _result(judge: Judge, candidates: list[Candidate], policy: Policy, seconds: float) -> Result:
    tests = [judge.test(candidate.policy) for candidate in candidates]  # type: ignore[arg-type]
    arrays = {
        f"test_{name}": np.stack([getattr(test, name) for test in tests])
        for name in Episodes._fields
    }
    rows = [
        {
            "name": candidate.name,
            "parameters": count_numbers(candidate.policy.theta) * (place > 0),  # type: ignore[union-attr]
            "rounds": candidate.rounds,
            "validation_cost": candidate.score.loss[0],
            "cost": statistics.mean(test.cost),
            "steps": test.steps.mean(),
            "done": test.done.mean(),
        }
        for place, (candidate, test) in enumerate(zip(candidates, tests, strict=True))
    ]
    means = (arrays[f"test_{name}"].mean(1, dtype=float) for name in ("cost", "steps"))
    searches = [each for each in candidates if isinstance(each, Search)]
    run_s = sum(search.seconds[1] for search in searches)
    loop = ClosedLoop(judge.plant, policy.replace(theta=None))
    summary = {
        "timing": {
            "compile_s": sum(search.seconds[0] for search in searches),
            "run_s": run_s,
            "total_s": seconds,
        },
        "steps": {"live": sum(search.live_steps.sum() for search in searches)},
        "groups": [save_group(0, loop, policy.theta, arrays)],
        "findings": {
            "chosen": winner(candidates).name,
            "candidates": rows,
            "warning": why_nothing_was_learned(judge.plant, judge.horizon, *means),
        },
    }
    return Result(summary, arrays)


def best_policy(result: Result, where: Mapping[str, Any], find_class: FindClass) -> Controller:
    if where:
        raise InputError("a `solve` run has no axes for `where` to narrow")
    (group,) = result.summary["groups"]
    plant, policy = (build(group[part], part, find_class) for part in ("plant", "policy"))
    theta = jax.tree.map(result.arrays.__getitem__, group["theta"])
    return Controller(
        plant, policy.replace(theta=theta).for_plant(plant), result.summary["config"]["horizon"]
    )


def report(result: Result) -> str:
    found, horizon = result.summary["findings"], result.summary["config"]["horizon"]
    ends = bool(result.arrays["test_done"].any())
    rows = [
        [
            row["name"] + " *" * (row["name"] == found["chosen"]),
            interval(row["cost"], ".5g") if row["cost"]["value"] is not None else "overflows",
            *[f"{row['steps']:,.1f}", f"{row['done']:.1%}"] * ends,
            f"{row['parameters']:,}",
        ]
        for row in found["candidates"]
    ]
    header = ["candidate", "cost (95% interval)", *["steps", "done"] * ends, "parameters"]
    episodes = result.arrays["test_cost"].shape[1]
    lines = [
        f"The mean of {episodes:,} fresh episodes of up to {horizon:,} steps.",
        table(header, rows),
        "* Chosen on other starts, as the simplest of the best.",
        found["warning"],
    ]
    return "\n".join(filter(None, lines))
