"""A whole sweep's arrays and findings, and the policies that can be taken from them."""

import collections
import hashlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxctl.box import host_row
from jaxctl.engine.arithmetic import equations
from jaxctl.engine.chunks import Checkpoints, Stopwatch, progress_bar, to_arrays
from jaxctl.engine.machines import Arrays
from jaxctl.engine.rollout import THETA, Loop
from jaxctl.errors import InputError, explain, unknown
from jaxctl.plants.base import Plant
from jaxctl.results import statistics
from jaxctl.results.result import Result
from jaxctl.struct import Struct, as_array
from jaxctl.sweeps.checker import require_sound
from jaxctl.sweeps.description import FindClass, build, describe, is_own
from jaxctl.sweeps.driver import GroupRun, loss, ranking
from jaxctl.sweeps.study import RECORDS, Axes, Study, groups, is_number

_LISTED_SETTINGS = 20
BYTES_PER_ROW = 400


class SweepRun:
    """Making one checks and traces every group. `compute` then does the work."""

    def __init__(self, study: Study, axes: Axes, restarts: int, seed: int, dtype: str) -> None:
        self._axes, self._groups = axes, groups(study, axes)
        self._shape = (*map(len, axes.values()), restarts)
        self.labels = {name: _labels(name, values) for name, values in axes.items()}
        self._real = [
            n for n, at in zip(axes, self._groups[0].place, strict=True) if at == slice(None)
        ]
        self._tracing, self._runs, digest = Stopwatch(), [], hashlib.sha256()
        for study, _ in self._groups:
            if is_own(describe(study.plant)):
                require_sound(study.plant, dtype)
            try:
                with self._tracing:
                    real = {name: axes[name] for name in self._real}
                    self._runs.append(run := GroupRun(study, real, restarts, seed, np.dtype(dtype)))
            except InputError:
                raise
            except Exception as error:
                raise InputError(
                    f"the plant, policy and learner do not fit: {explain(error)}"
                ) from error
            if is_own(describe(study.replace(fixed_starts=None))):
                for part in _code(jax.jit(type(run.trainer).sample).trace(run.trainer)):
                    digest.update(part)
        self.code_digest = digest.hexdigest()[:24]
        """Of the user's code as traced, wherever it was written: a notebook has no file to hash."""

    @property
    def result_bytes(self) -> int:
        return sum(
            run.rows * (BYTES_PER_ROW + 24 * math.prod(leaf.shape[1:]))
            for run in self._runs
            for leaf in jax.tree.leaves(run.theta_shapes)
        )

    def compute(self, checkpoints: Checkpoints) -> Result:
        arrays: Arrays = {"curve_iteration": np.zeros((*self._shape[:-1], RECORDS), np.int64)}
        seconds, resumed, described = np.array([self._tracing.seconds, 0, 0]), 0, []
        with progress_bar(math.prod(self._shape), "restarts") as bar:
            for number, (group, run) in enumerate(zip(self._groups, self._runs, strict=True)):
                found, spent, rows = run.run(checkpoints.part(f"group{number}"), bar)
                seconds, resumed = seconds + spent, resumed + rows
                described.append(self._take_policies(number, found, arrays))
                for name, values in found.items():
                    shape = (*self._shape, *values.shape[len(self._real) + 1 :])
                    if name not in arrays:
                        arrays[name] = np.empty(shape, values.dtype)
                    arrays[name][group.place] = values
                arrays["curve_iteration"][group.place] = group.study.marks
        arrays |= {f"axis_{name}": np.array(labels) for name, labels in self.labels.items()}
        summary = {
            "timing": dict(zip(("compile_s", "run_s", "evaluate_s"), seconds, strict=True)),
            "steps": {"live": arrays["live_steps"].sum()},
            "resumed_restarts": resumed,
            "axes": self.labels,
            "groups": described,
            "findings": self._findings(arrays),
        }
        return Result(summary, arrays)

    def _take_policies(self, number: int, found: Arrays, arrays: Arrays) -> dict[str, Any]:
        """Moves a group's thetas into `arrays`, and gives what `saved_loop` needs to use them."""
        run, (study, place) = self._runs[number], self._groups[number]
        names = jax.tree.map_with_path(
            lambda path, _: "_".join(
                ["theta", str(number), *(jax.tree_util.keystr((key,), simple=True) for key in path)]
            ),
            run.theta_shapes,
        )
        for leaf, name in enumerate(jax.tree.leaves(names)):
            arrays[name] = found.pop(f"theta{leaf}")
        return {
            "place": [None if at == slice(None) else at for at in place],
            "plant": describe(study.plant),
            "policy": describe(run.trainer.replace(study=study).policy),
            "paths": run.trainer.policy_settings({name: name for name in self._real}),
            "theta": names,
            "horizon": study.horizon,
            "ranges": _ranges(study.plant),
        }

    def _findings(self, arrays: Arrays) -> dict[str, Any]:
        """The findings. Every setting's statistics are added to `arrays`."""
        study, settings = self._groups[0].study, self._shape[:-1]
        tested, validated = (
            loss(study, arrays[f"{part}_cost"], arrays[f"{part}_steps"])
            for part in ("test", "validation")
        )
        by_steps = loss(
            study.replace(metric="steps"), arrays["validation_cost"], arrays["validation_steps"]
        )
        keys = [
            statistics.interquartile_mean(each)["value"].ravel() for each in (by_steps, validated)
        ]
        order = np.lexsort(keys)
        best = np.unravel_index(order[0], settings)
        higher = study.metric == "steps" and not study.plant.done_is_goal
        values = -tested if higher else tested
        estimates = {
            "median": statistics.median(values),
            "interquartile_mean": statistics.interquartile_mean(values),
            "best_improves": statistics.probability_of_improvement(tested[best], tested),
        }
        arrays |= {name: np.stack(list(found.values()), -1) for name, found in estimates.items()}
        arrays["rank"] = np.argsort(order).reshape(settings)
        arrays["best_restart"] = ranking(
            study, arrays["validation_cost"], arrays["validation_steps"]
        )[..., 0]
        listed = [np.unravel_index(flat, settings) for flat in order[:_LISTED_SETTINGS]]
        return {
            "metric": study.metric,
            "higher_is_better": higher,
            "diverged": arrays["diverged"].sum(),
            "settings": [
                {
                    "at": {
                        name: self.labels[name][i] for name, i in zip(self._axes, at, strict=True)
                    },
                    **{
                        name: dict(zip(found, arrays[name][at], strict=True))
                        for name, found in estimates.items()
                    },
                    "best_restart": arrays[f"test_{study.metric}"][at][arrays["best_restart"][at]],
                    "diverged": arrays["diverged"][at].sum(),
                }
                for at in listed
            ],
        }


def _code(traced: Any) -> Iterator[bytes]:
    """The program, and the arrays that it closes over: its text leaves large ones out."""
    yield traced.lower().as_text().encode()
    arrays = list(traced.jaxpr.consts)
    for equation, _ in equations(traced.jaxpr.jaxpr):
        arrays += [value.val for value in equation.invars if hasattr(value, "val")]
        arrays += [
            each for part in equation.params.values() for each in getattr(part, "consts", ())
        ]
    yield from (array.tobytes() for array in to_arrays(list(map(as_array, arrays))).values())


def _ranges(plant: Plant) -> list[float]:
    """What gives a generic policy's parameters their meaning."""
    return host_row((plant.observation_bounds, plant.actions)).tolist()


def _labels(name: str, values: list[Any]) -> list[Any]:
    """Numbers stay numbers; any other axis is labelled in words."""
    labels = values if all(map(is_number, values)) else [_words(value) for value in values]
    for label, count in collections.Counter(labels).items():
        if count > 1 and not all(isinstance(value, Struct) or callable(value) for value in values):
            raise InputError(f"the axis {name} lists {label} twice")
        if count > 1:
            return [f"{label} {place}" for place, label in enumerate(labels, 1)]
    return labels


def _words(value: Any) -> str:
    if isinstance(value, tuple):
        return (" x " if all(isinstance(item, int) for item in value) else ", ").join(
            map(_words, value)
        )
    data = describe(value)
    text = str(data["name"] if isinstance(data, dict) else data)
    return text.lower() if isinstance(value, bool | None) else text.removeprefix(":")


def saved_loop(result: Result, where: Mapping[str, Any], find_class: FindClass) -> tuple[Loop, int]:
    """The best restart of the best setting, among those `where` the axes have given labels."""
    axes, arrays = result.labels, result.arrays
    rank = arrays["rank"].astype(float)
    for name, label in where.items():
        if name not in axes:
            raise unknown("axis", name, axes)
        labels = axes[name].tolist()
        label = label if is_number(label) and is_number(labels[0]) else _words(label)
        if label not in labels:
            raise unknown(f"value of {name}", str(label), map(str, labels))
        np.moveaxis(rank, list(axes).index(name), 0)[axes[name] != label] = np.inf
    at = np.unravel_index(np.argmin(rank), rank.shape)
    if arrays["diverged"][at].all():
        raise InputError("every restart of that setting diverged, so it has no policy")
    group = next(
        group
        for group in result.summary["groups"]
        if all(fixed in (None, index) for fixed, index in zip(group["place"], at, strict=True))
    )
    row = (
        *(i for i, fixed in zip(at, group["place"], strict=True) if fixed is None),
        arrays["best_restart"][at],
    )
    values = {name: axes[name][index].item() for name, index in zip(axes, at, strict=True)}
    own = {path: values[name] for path, name in group["paths"].items()}
    own[THETA] = jax.tree.map(lambda name: arrays[name][row], group["theta"])
    loop = Loop(*(build(group[part], part, find_class) for part in Loop._fields))
    saved, now = group["ranges"], _ranges(loop.plant)
    if len(saved) != len(now) or not np.allclose(saved, now, rtol=1e-5):
        raise InputError(
            f"the bounds or actions of {type(loop.plant).__name__} have changed since the sweep, "
            "and its policy depends on them"
        )
    return loop.own(own), group["horizon"]
