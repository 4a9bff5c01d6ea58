"""Any plant x learner x named axes x restarts: the library call and the command."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

from jaxctl.engine import machines
from jaxctl.engine.chunks import Checkpoints
from jaxctl.engine.randomness import MAX_SEED
from jaxctl.errors import InputError
from jaxctl.experiments import config as settings
from jaxctl.experiments import runner
from jaxctl.experiments.config import option
from jaxctl.plants.base import Plant
from jaxctl.results.result import Result
from jaxctl.results.table import cell, interval, table
from jaxctl.sweeps.description import describe
from jaxctl.sweeps.run import BYTES_PER_ROW, SweepRun
from jaxctl.sweeps.study import Axes, Study, as_axes
from jaxctl.sweeps.sweep_file import make_study, named_axes, read_sweep

_MOST_RESTARTS = 10**7


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(settings.Config):
    file: Path = option(dataclasses.MISSING, "the sweep, in TOML")
    restarts: int | None = option(
        None, "for each setting (default: the file's, or 16)", most=_MOST_RESTARTS
    )
    seed: int | None = option(None, "(default: the file's, or 0)", least=0, most=MAX_SEED)  # type: ignore[assignment]
    dtype: Literal["float32", "float64"] | None = option(None, "(default: the file's, or float32)")  # type: ignore[assignment]
    coordinator: str | None = option(None, "HOST:PORT of process 0, for several machines")
    processes: int = option(1, "how many processes share the sweep", most=1024)
    process: int = option(0, "this one's number, from 0", least=0, most=1023)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Saved(settings.Config):
    """What decides a sweep's result, whether a file or a program gave it."""

    restarts: int = option(16, "", most=_MOST_RESTARTS)
    study: dict | None = option(None, "")
    axes: tuple | None = option(None, "")
    code_digest: str | None = option(None, "")


def sweep(
    plant: Plant,
    learner: Any = "qsgd",
    axes: Mapping[str, Any] | None = None,
    restarts: int = 16,
    seed: int = 0,
    *,
    out: str | Path | None = None,
    dtype: Literal["float32", "float64"] = "float32",
    plots: bool = True,
    overwrite: bool = False,
    **study: Any,
) -> Result:
    """Train and test `restarts` restarts at every combination of the `axes`' values.

    An axis is named by a dotted path, such as "plant.gravity" or "learner.gain". `learner` is a
    learner, or "qsgd", "tabular" or "elman". `study` takes `policy`, `horizon`, `iterations`,
    `starts` (a count, an array or a file), `validation_starts`, `test_starts` and `metric`. With
    `out`, the sweep is saved there, and the same call resumes it. This cannot be jitted.
    """
    made = make_study({"plant": plant, "learner": learner, **study})
    folder = None if out is None else Path(out)
    config = _Saved(
        restarts=restarts, seed=seed, dtype=dtype, out=folder, plots=plots, overwrite=overwrite
    )
    return _sweep(made, as_axes(named_axes(made, as_axes(axes or {}))), config, out is not None)


def run(config: Config) -> Result:
    study, axes, given = read_sweep(config.file)
    flags = {name: getattr(config, name) for name in ("restarts", "seed", "dtype")}
    given |= {name: value for name, value in flags.items() if value is not None}
    saved = _Saved(out=config.out, plots=config.plots, overwrite=config.overwrite, **given)
    if (config.coordinator is None) != (
        config.processes == 1
    ) or config.process >= config.processes:
        raise InputError(
            "several machines need --coordinator, --processes and a --process below that"
        )
    if config.coordinator is None:
        return _sweep(study, as_axes(axes), saved, save=True)
    jax.distributed.initialize(
        config.coordinator,
        config.processes,
        config.process,
        cluster_detection_method="deactivate",
        # JAX would otherwise listen on every interface.
        coordinator_bind_address=config.coordinator,
    )
    try:
        result = _sweep(study, as_axes(axes), saved, save=True)
    except InputError:
        jax.distributed.shutdown()
        raise
    jax.distributed.shutdown()
    return result


def _sweep(study: Study, axes: Axes, config: _Saved, save: bool) -> Result:
    rows = config.restarts * math.prod(map(len, axes.values()))
    runner.require_memory(rows * BYTES_PER_ROW, f"{rows:,} restarts")
    with jax.enable_x64(config.dtype == "float64"):
        work = SweepRun(study, axes, config.restarts, config.seed, config.dtype)
    runner.require_memory(work.result_bytes, f"{rows:,} restarts")
    config = dataclasses.replace(
        config,
        study=describe(study.replace(fixed_starts=None)),
        axes=tuple(describe(list(axes.items()))),
        code_digest=work.code_digest,
    )
    inputs = [] if study.fixed_starts is None else [study.fixed_starts]
    identity = runner.identity_of("sweep", config, inputs)
    agreed = False

    def compute(checkpoints: Checkpoints) -> Result:
        nonlocal agreed
        agreed, answers = True, machines.exchange(identity)
        if set(answers) != {identity}:
            refusals = [text for text in answers if " " in text]
            raise InputError(
                refusals[0] if refusals else "the processes were given different sweeps"
            )
        result = work.compute(checkpoints)
        if inputs:
            result.arrays["train_starts"] = study.fixed_starts
        return result

    if not save or jax.process_index() > 0:
        return runner.run_unsaved("sweep", config, compute, inputs)
    varied = sum(len(values) > 1 for values in axes.values())
    figures = ["curves.png", "profiles.png", *["heat_maps.png"] * (varied > 1)]
    try:
        return runner.run_experiment("sweep", config, compute, figures, inputs, ["restarts.csv"])
    except InputError as error:
        # The other processes wait to hear that the folder is claimed.
        if not agreed:
            machines.exchange(f"process 0: {error}")
        raise


def report(result: Result) -> str:
    found, names = result.summary["findings"], list(result.summary["axes"])
    other = "steps" if found["metric"] == "cost" else "cost"
    rows = [
        [
            *(
                f"{label:.4g}" if isinstance(label, float) else str(label)
                for label in setting["at"].values()
            ),
            interval(setting["median"], ".4g"),
            interval(setting["interquartile_mean"], ".4g"),
            cell(setting["best_restart"], ".4g"),
            cell(result.arrays[f"test_{other}"][at][result.arrays["best_restart"][at]], ".4g"),
            interval(setting["best_improves"], ".0%") if place else "",
            str(setting["diverged"]),
        ]
        for place, setting in enumerate(found["settings"])
        for at in [tuple(np.argwhere(result.arrays["rank"] == place)[0])]
    ]
    header = [
        *names,
        "median",
        "interquartile mean",
        "chosen",
        f"its {other}",
        "first row wins",
        "NaN",
    ]
    count, restarts = result.arrays["rank"].size, result.summary["config"]["restarts"]
    shown = f"The best {len(rows)} of {count:,} settings" if count > len(rows) else "Settings"
    return (
        f"Mean {found['metric']} on the test starts, over {restarts:,} restarts (95% interval).\n"
        f"{shown} are ranked, and each one's restart is chosen, on validation starts.\n"
        f"{table(header, rows, labels=len(names))}\n"
        f"Diverged in all: {found['diverged']:,} of {count * restarts:,} restarts"
        + ". `jaxctl check` may find the cause."
        * (found["diverged"] > 0)
    )
