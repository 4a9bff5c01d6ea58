"""How fast qSGD converges on smooth functions, with sinusoidal and with random probes."""

import functools
import itertools
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxctl.core.fields import same_as, setting
from jaxctl.engine.checkpoints import Checkpoints
from jaxctl.engine.driver import Driver, Outcome, accounts
from jaxctl.engine.objectives import function_cost
from jaxctl.engine.search import SearchTrainer, collect_search
from jaxctl.engine.trainer import Rows
from jaxctl.learners.search.probes import Frequencies, RandomProbes, Sinusoids
from jaxctl.learners.search.qsgd import QSGD
from jaxctl.results import config, statistics
from jaxctl.results.result import Result
from jaxctl.results.runner import run_experiment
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


class Config(config.Config):
    dtype: Literal["float32", "float64"] = setting("float64", "precision; float32 floors the error")
    restarts: int = setting(
        128, "restarts that the squared error is averaged over", least=2, most=10**5
    )
    iterations: int = setting(200_000, "the longest run", least=10**4, most=10**8)
    variant: Literal[1, 2, 3] = same_as(QSGD, "variant", 1)
    gain: float = same_as(QSGD, "gain", 1.0)
    gain_decay: float = same_as(QSGD, "gain_decay", 0.85)
    probe_size: float = same_as(QSGD, "probe_size", 0.5)


def run(config: Config) -> Result:
    return run_experiment("rates", config, functools.partial(_compute, config), FIGURES)


def _errors(
    config: Config, function: str, probes: str, lengths: np.ndarray, checkpoints: Checkpoints
) -> Outcome:
    """Squared errors [restarts, lengths] of the last iterate, and of the mean of the later half."""
    names = ("gain", "gain_decay", "probe_size", "variant")
    learner = QSGD.paper(_PROBES[probes], radius=_RADIUS, **{n: getattr(config, n) for n in names})
    objective = function_cost(_FUNCTIONS[function], np.zeros(2, config.dtype))
    halves = lengths // 2
    record = np.union1d(lengths, halves)
    trainer = SearchTrainer.of(objective, learner, config.iterations, config.seed, record.tolist())
    # Each restart runs twice. A mean that never begins is the last iterate.
    averaging = {"learner.average_from": np.repeat([1e30, 1], config.restarts).astype(config.dtype)}
    rows = Rows.of(np.tile(np.arange(config.restarts), 2), 0, averaging)
    outcome = Driver(trainer, rows, config.iterations + 1).run(collect_search, checkpoints)
    last, means = np.split(outcome.results.history.astype(np.float64) - MINIMUM, 2)
    at_end, at_half = np.searchsorted(record, lengths), np.searchsorted(record, halves)
    # A mean over all iterates would carry the first steps' error, which fades only as 1 / n.
    totals = means * record[:, None]
    later = (totals[:, at_end] - totals[:, at_half]) / (lengths - halves)[:, None]
    return outcome._replace(
        results={"last": np.sum(last[:, at_end] ** 2, -1), "averaged": np.sum(later**2, -1)}
    )


def _slope(errors: np.ndarray, lengths: np.ndarray) -> statistics.Estimate:
    """Of log mean squared error on log iterations, over the later runs."""
    errors, logs = errors[:, _POINTS // 3 :], np.log(lengths[_POINTS // 3 :])
    weights = (logs - logs.mean()) / np.sum((logs - logs.mean()) ** 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        return statistics.jackknife(
            np.log(errors.sum(0)) @ weights, np.log(errors.sum(0) - errors) @ weights
        )


def _compute(config: Config, checkpoints: Checkpoints) -> Result:
    lengths = np.round(config.iterations * np.logspace(-_DECADES, 0, _POINTS)).astype(int)
    arrays, outcomes = {"iterations": lengths}, []
    slopes: dict[str, Any] = {function: {} for function in _FUNCTIONS}
    for function, probes in itertools.product(_FUNCTIONS, _PROBES):
        case = f"{function}_{probes}"
        outcomes.append(
            _errors(
                config, function, probes, lengths, checkpoints.part(case, f"{function}, {probes}")
            )
        )
        errors = outcomes[-1].results.items()
        arrays |= {f"{case}_{estimate}": squared.mean(0) for estimate, squared in errors}
        slopes[function][probes] = {
            estimate: _slope(squared, lengths) for estimate, squared in errors
        }
    summary = accounts(outcomes, 2 * len(outcomes) * config.restarts * config.iterations)
    return Result(
        summary | {"resumed_restarts": outcomes[0].resumed // 2, "findings": {"slopes": slopes}},
        arrays,
    )


def report(result: Result) -> str:
    rows = [
        [function, probes, *map(interval, slopes.values())]
        for function, by_probes in result.summary["findings"]["slopes"].items()
        for probes, slopes in by_probes.items()
    ]
    header = ["function", "probes", "last iterate", "averaged"]
    title = "Slope of log mean squared error on log iterations (95% interval)"
    return f"{title}\n{table(header, rows, labels=2)}"
