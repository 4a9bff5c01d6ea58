"""How fast qSGD converges on smooth functions, with sinusoidal and with random probes."""

import dataclasses
import functools
import itertools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxctl.engine.chunks import Checkpoints, Stopwatch, progress_bar
from jaxctl.engine.objectives import function_cost
from jaxctl.engine.search import search
from jaxctl.experiments import config as settings
from jaxctl.experiments.config import option
from jaxctl.experiments.runner import run_experiment
from jaxctl.learners.probes import Frequencies, RandomProbes, Sinusoids
from jaxctl.learners.qsgd import QSGD
from jaxctl.results import statistics
from jaxctl.results.result import Result
from jaxctl.results.table import interval, table

FIGURES = ("rates.png",)
MINIMUM = np.array([0.5, -0.3])
_POINTS, _DECADES = 10, 3
_RADIUS = 3.0


def _tilted(theta: Float[Array, "2"]) -> tuple[Array, Array]:
    x, y = theta - MINIMUM.astype(theta.dtype)
    return x + 0.3 * y, y


# Both are even about their minimum, so a probe of fixed size does not move it. Both are 1 there:
# a cost of 0 would make variant 1's noise vanish, which no control problem does.
def quadratic(theta: Float[Array, "2"]) -> Array:
    x, y = _tilted(theta)
    return 1 + x**2 + 1.5 * y**2


def pseudo_huber(theta: Float[Array, "2"]) -> Array:
    x, y = _tilted(theta)
    return jnp.sqrt(1 + 3 * x**2 + 4 * y**2)


_FUNCTIONS = {"quadratic": quadratic, "pseudo_huber": pseudo_huber}
_PROBES = {
    "sinusoidal": Sinusoids(Frequencies.from_radians(np.log([5, 13]))),
    "random": RandomProbes(),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(settings.Config):
    dtype: Literal["float32", "float64"] = option("float64", "precision; float32 floors the error")
    restarts: int = option(
        128, "restarts that the squared error is averaged over", least=2, most=10**5
    )
    iterations: int = option(200_000, "the longest run", least=10**4, most=10**8)
    variant: Literal[1, 2, 3] = option(1, "which qSGD")
    gain: float = option(1.0, "g in the gain g / (1 + n)^rho", above=0)
    gain_decay: float = option(0.85, "rho in the gain", least=0, most=2)
    probe_size: float = option(0.5, "eps: how far a probe moves theta", above=0)


def run(config: Config) -> Result:
    return run_experiment("rates", config, functools.partial(_compute, config), FIGURES)


def _errors(config: Config, function: str, probes: str, marks: np.ndarray, watches: Any) -> Any:
    """Squared errors [restarts, marks] of the last iterate, and of the mean of the later half."""
    learner = QSGD(
        _PROBES[probes],
        config.gain,
        config.gain_decay,
        config.probe_size,
        radius=_RADIUS,
        variant=config.variant,
    )
    objective = function_cost(_FUNCTIONS[function], np.zeros(2, config.dtype))
    halves = marks // 2
    record = np.union1d(marks, halves)

    def histories(objective: Any, learner: QSGD, seed: Any) -> Any:
        learners = learner, learner.replace(average_from=1.0)
        return [
            search(
                objective, each, config.restarts, config.iterations, seed, record=record.tolist()
            ).history
            for each in learners
        ]

    arguments = objective, learner, np.uint32(config.seed)
    with watches[0]:
        compiled = jax.jit(histories).lower(*arguments).compile()
    with watches[1]:
        last, means = (
            np.asarray(history, np.float64) - MINIMUM for history in compiled(*arguments)
        )
    at_mark, at_half = np.searchsorted(record, marks), np.searchsorted(record, halves)
    # A mean over all iterates would carry the first steps' error, which fades only as 1 / n.
    totals = means * record[:, None]
    later = (totals[:, at_mark] - totals[:, at_half]) / (marks - halves)[:, None]
    return np.sum(last[:, at_mark] ** 2, -1), np.sum(later**2, -1)


def _slope(errors: np.ndarray, marks: np.ndarray) -> statistics.Estimate:
    """Of log mean squared error on log iterations, over the later runs; restarts are resampled."""
    later = slice(_POINTS // 3, None)
    logs = np.log(marks[later]) - np.log(marks[later]).mean()

    def fit(restarts: np.ndarray, axis: int) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return (
                np.stack([np.log(column[restarts].mean(axis)) for column in errors[:, later].T], -1)
                @ logs
                / (logs @ logs)
            )

    return statistics.bootstrap(np.arange(len(errors)), fit)


def _compute(config: Config, checkpoints: Checkpoints) -> Result:
    marks = np.round(config.iterations * np.logspace(-_DECADES, 0, _POINTS)).astype(int)
    watches, cases = (Stopwatch(), Stopwatch()), list(itertools.product(_FUNCTIONS, _PROBES))
    arrays, resumed = {"iterations": marks}, 0
    slopes: dict[str, Any] = {}
    for function, probes in progress_bar(len(cases), "cases", cases):
        case = f"{function}_{probes}"
        if errors := checkpoints.read(case):
            resumed = config.restarts
        else:
            errors = dict(
                zip(
                    ("last", "averaged"),
                    _errors(config, function, probes, marks, watches),
                    strict=True,
                )
            )
            checkpoints.write(case, errors.copy)
        for estimate, squared in errors.items():
            arrays[f"{case}_{estimate}"] = squared.mean(0)
            slopes.setdefault(function, {}).setdefault(probes, {})[estimate] = _slope(
                squared, marks
            )
    summary = {
        "timing": {"compile_s": watches[0].seconds, "run_s": watches[1].seconds, "evaluate_s": 0},
        "steps": {"live": 2 * len(cases) * config.restarts * config.iterations},
        "resumed_restarts": resumed,
        "findings": {"slopes": slopes},
    }
    return Result(summary, arrays)


def report(result: Result) -> str:
    rows = [
        [function, probes, *map(interval, slopes.values())]
        for function, by_probes in result.summary["findings"]["slopes"].items()
        for probes, slopes in by_probes.items()
    ]
    header = ["function", "probes", "last iterate", "averaged"]
    title = "Slope of log mean squared error on log iterations (95% interval)"
    return f"{title}\n{table(header, rows, labels=2)}"
