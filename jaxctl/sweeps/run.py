"""Any plant x learner x named axes x restarts."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxctl.core.errors import InputError, explain
from jaxctl.core.fields import setting
from jaxctl.core.randomness import as_seed
from jaxctl.core.resources import require_memory
from jaxctl.core.struct import field_values
from jaxctl.core.trees import count_bytes, count_numbers, host_row
from jaxctl.engine.checker import require_sound
from jaxctl.engine.checkpoints import Arrays, Checkpoints
from jaxctl.engine.driver import Driver, Outcome, Schedule, accounts
from jaxctl.engine.episodes import ClosedLoop
from jaxctl.engine.machines import sharing
from jaxctl.engine.trainer import Rows, Trainer, code_digest
from jaxctl.learners.online.base import GreedyPolicy
from jaxctl.plants.base import Plant
from jaxctl.results.config import Config
from jaxctl.results.description import describe, has_users_code
from jaxctl.results.result import Result
from jaxctl.results.runner import identity_of, run_experiment, run_unsaved
from jaxctl.results.verdict import warned
from jaxctl.sweeps.axes import Axes, as_axes, groups, labels
from jaxctl.sweeps.findings import assess
from jaxctl.sweeps.robustness import collect_stress, fixed_policy, stress_trainer
from jaxctl.sweeps.saved import save_group
from jaxctl.sweeps.study import Study, StudySchedule
from jaxctl.sweeps.sweep_file import make_study, named_axes

_BYTES_PER_ROW = 400
# A summary leaves out a first theta of more numbers than this.
_MOST_SHOWN = 1000


class SweepSettings(Config):
    restarts: int = setting(16, "restarts at each setting", most=10**7)


class _Identity(SweepSettings):
    """What decides a sweep's result, whether a file or a program gave it."""

    study: Any = None
    axes: Any = None
    code_digest: Any = None


def sweep(
    plant: Plant | str,
    learner: Any = "qsgd",
    axes: Mapping[str, Any] | None = None,
    restarts: int = 16,
    seed: ArrayLike = 0,
    *,
    out: str | Path | None = None,
    dtype: Literal["float32", "float64"] = "float32",
    plots: bool = True,
    overwrite: bool = False,
    **study: Any,
) -> Result:
    """Train and test `restarts` restarts of `learner` on `plant`, at every combination of `axes`.

    An axis is named by a dotted path, such as "plant.gravity" or "learner.gain". `study` takes
    `policy`, `horizon`, `iterations`, `starts` (a count, an array or a file), `validation_starts`,
    `test_starts`, `metric`, `steps` and `curve_points`. A `policy` with a theta, such as a saved
    one, is where a search begins; or if `learner` is None, it is only tested. With `out`, the sweep
    is saved there, and the same call resumes it. `seed`, `dtype`, `plots` and `overwrite` are as
    the command's flags. This cannot be jitted.

    >>> result = jaxctl.sweep("mountain_car", axes={"plant.force": [0.001, 0.002]}, iterations=20)
    >>> result.arrays["test_cost"].shape
    (2, 16)
    """
    made = make_study({"plant": plant, "learner": learner, **study})
    folder = None if out is None else Path(out)
    config = SweepSettings(int(as_seed(seed)), dtype, folder, plots, overwrite, restarts)
    return warned(
        run_sweep(made, named_axes(made, as_axes(axes or {})), config, save=out is not None)
    )


class _GroupRun:
    """One group's driver. Rows go restart by restart, so that a tile's lanes share their starts."""

    def __init__(self, study: Study, real: Axes, config: SweepSettings) -> None:
        dtype, self._shape = np.dtype(config.dtype), (config.restarts, *map(len, real.values()))
        numbers, *places = np.indices(self._shape, np.uint32).reshape(len(self._shape), -1)
        values = {
            name: np.asarray(real[name], dtype)[at] for name, at in zip(real, places, strict=True)
        }
        rows, schedule = Rows.of(numbers, 0, values), Schedule(1)
        if study.learner is None:
            self.trainer: Trainer = stress_trainer(study, config.seed, dtype)
            self._collect: Callable = collect_stress
        else:
            self.trainer = study.trainer(config.seed, dtype)
            schedule = StudySchedule(study, self.trainer, rows, config.seed, dtype)
            self._collect = schedule.collect
        self.driver = Driver(self.trainer, rows, schedule, processes=jax.process_count())

    def run(self, checkpoints: Checkpoints) -> Outcome:
        """Its results are [real axes..., restart, ...]."""

        def by_axes(rows: np.ndarray) -> np.ndarray:
            return np.moveaxis(rows.reshape(*self._shape, *rows.shape[1:]), 0, len(self._shape) - 1)

        outcome = self.driver.run(self._collect, checkpoints)
        return outcome._replace(results=jax.tree.map(by_axes, outcome.results))


class _Sweep:
    """Making one checks and traces every group. `compute` then does the work."""

    def __init__(self, study: Study, axes: Axes, config: SweepSettings) -> None:
        self._groups, self._shape = groups(study, axes), (*map(len, axes.values()), config.restarts)
        self._labels = {name: labels(name, values) for name, values in axes.items()}
        places = zip(axes, self._groups[0].place, strict=True)
        self._real = {name: axes[name] for name, at in places if at == slice(None)}
        self._runs, self.code_digests = [], []
        for each, _ in self._groups:
            if has_users_code(describe(each.plant)):
                require_sound(each.plant, config.dtype)
            try:
                self._runs.append(run := _GroupRun(each, self._real, config))
            except InputError:
                raise
            except Exception as error:
                raise InputError(
                    f"the plant, policy and learner do not fit: {explain(error)}"
                ) from error
            if has_users_code(
                describe(each.replace(fixed_starts=None, policy=each.policy.replace(theta=None)))
            ):
                self.code_digests.append(code_digest(run.trainer, run.driver.rows))
        thetas = sum(
            len(run.driver.rows.numbers) * count_bytes(run.driver.theta_shapes)
            for run in self._runs
        )
        require_memory(2 * thetas, f"{math.prod(self._shape):,} restarts")

    def compute(self, checkpoints: Checkpoints) -> Result:
        arrays: Arrays = {}
        outcomes, described = [], []
        for number, ((study, place), run) in enumerate(zip(self._groups, self._runs, strict=True)):
            label = f"part {number + 1} of {len(self._runs)}" * (len(self._runs) > 1)
            outcomes.append(outcome := run.run(checkpoints.part(f"group{number}", label)))
            learner: Any = study.learner
            policy = (
                GreedyPolicy(None, learner) if study.online else study.policy.replace(theta=None)
            )
            thetas = outcome.results.pop("theta", None)
            if thetas is None:
                thetas, policy = (
                    jax.device_get(run.trainer.loop.policy.theta),
                    fixed_policy(study).replace(theta=None),
                )
            described.append(
                save_group(number, ClosedLoop(study.plant, policy), thetas, arrays)
                | {"fixed": learner is None}
                | {
                    "place": [None if at == slice(None) else at for at in place],
                    "horizon": study.horizon,
                }
                | {"paths": run.trainer.loop_overrides({name: name for name in self._real})}
            )
            for name, values in outcome.results.items():
                shape = (*self._shape, *values.shape[len(self._real) + 1 :])
                arrays.setdefault(name, np.empty(shape, values.dtype))[place] = values
        arrays["curve_iteration"] = np.median(arrays["curve_iteration"], -2).astype(np.int64)
        arrays |= {f"axis_{name}": np.array(values) for name, values in self._labels.items()}
        if study.fixed_starts is not None:
            arrays["train_starts"] = study.fixed_starts
        summary = accounts(outcomes, arrays["live_steps"].sum()) | {
            "axes": self._labels,
            "groups": described,
        }
        return Result(summary | {"findings": assess(study, self._labels, arrays)}, arrays)

    def best_study(self, result: Result) -> Study:
        return min(self._groups, key=lambda group: result.arrays["rank"][group.place].min()).study


def run_sweep(study: Study, axes: Axes, settings: SweepSettings, save: bool) -> Result:
    rows = settings.restarts * math.prod(map(len, axes.values()))
    require_memory(rows * (_BYTES_PER_ROW + 50 * study.curve_points), f"{rows:,} restarts")
    with jax.enable_x64(settings.dtype == "float64"):
        work = _Sweep(study, axes, settings)
    theta = jax.tree.leaves(jax.device_get(study.policy.theta))
    shown = study.policy.theta if count_numbers(theta) <= _MOST_SHOWN else None
    config = _Identity(
        **field_values(settings),
        study=describe(study.replace(fixed_starts=None, policy=study.policy.replace(theta=shown))),
        axes=tuple(describe(list(axes.items()))),
        code_digest=" ".join(work.code_digests),
    )
    inputs = [] if study.fixed_starts is None else [study.fixed_starts]
    inputs += [host_row(theta)] if theta and shown is None else []
    varied = sum(len(values) > 1 for values in axes.values())
    figures = [
        "curves.png" if study.learner else "failures.png",
        "profiles.png",
        *["heat_maps.png"] * (varied > 1),
    ]
    with sharing(identity_of("sweep", config, inputs), work.compute) as compute:
        if not save or jax.process_index() > 0:
            return run_unsaved("sweep", config, compute, inputs)
        exports = ["restarts.csv"]
        return run_experiment("sweep", config, compute, figures, inputs, exports, work.best_study)
