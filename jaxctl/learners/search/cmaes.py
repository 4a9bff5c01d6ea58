"""The evolution strategy with covariance matrix adaptation (Hansen, arXiv 1604.00772)."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from jaxctl.core.errors import InputError
from jaxctl.core.fields import setting, static
from jaxctl.core.struct import Real
from jaxctl.core.trees import is_traced, select
from jaxctl.learners.search.base import SearchLearner
from jaxctl.learners.search.probes import Probes, RandomProbes
from jaxctl.learners.search.ranks import is_flat, ranks_of, rates, weights_at

# Past this many parameters, a full covariance learns too slowly to pay for itself.
MOST_FULL = 200
# Wide first steps saturate a plant's inputs, and a search then tunes a chattering policy for ever.
# A step that is too short grows within a few updates.
FIRST_STEP = 1e-3
# The widest step, and the widest that a plateau leads to.
WIDEST, _WIDEST_ON_A_PLATEAU = 1e9, 30.0


class Distribution(NamedTuple):
    mean: Float[Array, " size"]
    step: Float[Array, ""]
    covariance: Float[Array, "size *size"]
    factor: Float[Array, "size *size"]
    """Cholesky's, which is far cheaper than the symmetric root and adapts as well (Krause 2016)."""
    step_path: Float[Array, " size"]
    shape_path: Float[Array, " size"]
    age: Int[Array, ""]
    cost: Float[Array, ""]
    """The median candidate's, smoothed over some updates."""


class CMAESState(NamedTuple):
    now: Distribution
    origin: Float[Array, "*theta"]
    kept: Float[Array, " size"]
    """The best mean at which an earlier run converged."""
    kept_cost: Float[Array, ""]
    probes: Any
    iteration: UInt32[Array, ""]
    runs: Int[Array, ""]
    """Those that have converged."""


class CMAES(SearchLearner, name="cmaes"):
    """Draws candidates from a normal distribution, and moves and shapes it towards the best.

    It uses only the costs' order. With `restart`, a run that has converged begins again around
    the first theta, and the answer is that of the best run. Every second run begins with a step
    of 1, if `step_size` is shorter.

    >>> valley = lambda t: 100 * (t[1] - t[0] ** 2) ** 2 + (1 - t[0]) ** 2
    >>> found = jaxctl.search(jaxctl.function_cost(valley, [0, 0]), "cmaes", 1, iterations=80)
    >>> found.theta.round(2).tolist()
    [[1.0, 1.0]]
    """

    step_size: Real = setting(
        FIRST_STEP, "the first standard deviation, in units of `scale`", above=0
    )
    population: int = static(64, "candidates in an update", least=4, most=2**16)
    scale: Any = setting(1.0, "the unit of theta, or of each parameter", above=0)
    low: Any = setting(
        None, "the least that theta, or each parameter, may be", least=-math.inf, infinite=True
    )
    high: Any = setting(None, "and the most", most=math.inf, infinite=True)
    diagonal: bool | None = static(
        None, f"learn only variances; by default, past {MOST_FULL} parameters"
    )
    restart: bool = static(True, "begin again after converging")
    probes: Probes = setting(RandomProbes(normal=True), "the draws, which may be quasi-random")

    def _check_together(self) -> None:
        ends = self.low, self.high
        if (
            all(end is not None for end in ends)
            and not is_traced(ends)
            and np.any(np.greater(*ends))
        ):
            raise InputError(f"CMAES.low must not pass CMAES.high, as {self.low} does {self.high}")

    def init(self, key: Array, theta: Float[Array, "*theta"]) -> CMAESState:
        theta = self._bounded(theta)
        first, probes = self._first(theta), self.probes.init(key, theta.ravel())
        return CMAESState(first, theta, first.mean, first.cost, probes, jnp.uint32(0), jnp.int32(0))

    def ask(self, state: CMAESState) -> Float[Array, "candidates *theta"]:
        now, shape, count = state.now, state.origin.shape, self.population
        draws = self.probes.bell_shaped().several(state.probes, state.iteration * count, count)
        thetas = now.mean + now.step * shaped(now.factor, draws)
        return self._bounded(jnp.asarray(self.scale) * thetas.reshape(-1, *shape))

    def tell(  # type: ignore[override]
        self, state: CMAESState, costs: Array, thetas: Array, ranks: Array | None = None
    ) -> CMAESState:
        ranks, now = ranks_of(costs) if ranks is None else ranks, state.now
        moves = ((thetas / jnp.asarray(self.scale)).reshape(len(costs), -1) - now.mean) / now.step
        usual = jnp.median(jnp.nan_to_num(costs, nan=jnp.inf)).astype(now.cost.dtype)
        smoothed = jnp.where(jnp.isfinite(now.cost), 0.7 * now.cost + 0.3 * usual, usual)
        now = _adapted(now, moves, ranks)._replace(cost=smoothed)
        width, flat = now.step * jnp.abs(now.factor).max(), is_flat(ranks)
        size = self.step_size + jnp.abs(now.mean).max()
        # Costs also tie once the candidates are closer together than rounding can tell.
        converged = width < jnp.where(flat & (now.age > 20), 1e-4, jnp.finfo(size.dtype).eps) * size
        converged |= ~(width < WIDEST)
        now = now._replace(step=now.step * jnp.where(flat, widened(width) / width, 1))
        state = state._replace(iteration=state.iteration + 1)
        if not self.restart:
            return state._replace(now=select(converged, state.now, now))
        keep = converged & ~(state.kept_cost < now.cost)
        kept, kept_cost = select(keep, (now.mean, now.cost), (state.kept, state.kept_cost))
        # The same short step would mostly lead to the same local optimum.
        again, runs = self._first(state.origin), state.runs + converged
        now = select(converged, again._replace(step=jnp.maximum(again.step, runs % 2)), now)
        return state._replace(now=now, kept=kept, kept_cost=kept_cost, runs=runs)

    def estimate(self, state: CMAESState) -> Float[Array, "*theta"]:
        mean = jnp.where(state.kept_cost < state.now.cost, state.kept, state.now.mean)
        return self._bounded(jnp.asarray(self.scale) * mean.reshape(state.origin.shape))

    def _first(self, theta: Float[Array, "*theta"]) -> Distribution:
        mean = (theta / jnp.asarray(self.scale)).ravel()
        diagonal = len(mean) > MOST_FULL if self.diagonal is None else self.diagonal
        unit, zeros = jnp.ones_like(mean), jnp.zeros_like(mean)
        unit, step = unit if diagonal else jnp.diag(unit), jnp.asarray(self.step_size, mean.dtype)
        return Distribution(mean, step, unit, unit, zeros, zeros, jnp.int32(0), step * jnp.inf)

    def _bounded(self, thetas: Array) -> Array:
        low, high = (end if end is None else jnp.asarray(end) for end in (self.low, self.high))
        return jnp.clip(thetas, low, high)


def widened(width: Array) -> Array:
    """The next step on a plateau, where no candidate was better than another."""
    return jnp.maximum(width, jnp.minimum(2 * width, _WIDEST_ON_A_PLATEAU))


def shaped(factor: Float[Array, "size *size"], draws: Float[Array, "*rows size"]) -> Array:
    """Each row of `draws` times a matrix, or a diagonal."""
    return draws * factor if factor.ndim == 1 else jnp.matmul(draws, factor.T, precision="highest")


def second_moment(weights: Array, rows: Float[Array, "rows size"], like: Array) -> Array:
    """The weighted sum of the rows' outer products; or only its diagonal, if `like` is one."""
    if like.ndim == 1:
        return (weights[:, None] * rows**2).sum(0)
    return jnp.matmul(weights * rows.T, rows, precision="highest")


def _adapted(now: Distribution, moves: Float[Array, "rows size"], ranks: Array) -> Distribution:
    (population, size), diagonal = moves.shape, now.factor.ndim == 1
    rate = rates(size, population, diagonal)
    good, bad = (weights_at(side(rate.weights, 0), ranks) for side in (np.maximum, np.minimum))
    if diagonal:
        white = moves / now.factor
    else:
        white = jax.lax.linalg.triangular_solve(now.factor, moves, lower=True, transpose_a=True)

    def followed(path: Array, speed: float, rows: Array) -> Array:
        gain = math.sqrt(speed * (2 - speed) * rate.selected)
        return (1 - speed) * path + gain * (good[:, None] * rows).sum(0)

    step_path, age = followed(now.step_path, rate.step_path, white), now.age + 1
    length = jnp.linalg.norm(step_path) / rate.normal_length
    # While the step is far too small, the covariance must not grow in its place.
    steady = length / jnp.sqrt(1 - (1 - rate.step_path) ** (2.0 * age)) < 1.4 + 2 / (size + 1)
    shape_path = followed(now.shape_path, rate.shape_path, moves * steady)
    unspent = rate.rank_one * rate.shape_path * (2 - rate.shape_path) * ~steady
    kept = 1 + unspent - rate.rank_one - rate.rank_many * float(rate.weights.sum())
    weights = rate.rank_many * (good + bad * size / ((white**2).sum(1) + 1e-8))
    rows, weights = jnp.vstack([moves, shape_path]), jnp.append(weights, rate.rank_one)
    covariance = kept * now.covariance + second_moment(weights, rows, now.factor)
    if diagonal:
        factor = jnp.sqrt(covariance)
    else:
        # Rounding could otherwise make a thin covariance indefinite.
        margin = 1 + 8 * jnp.finfo(moves.dtype).eps * jnp.eye(size, dtype=moves.dtype)
        factor = jnp.linalg.cholesky(covariance := covariance * margin)
    mean = now.mean + now.step * (good[:, None] * moves).sum(0)
    step = now.step * jnp.exp(jnp.minimum(rate.step_path / rate.damping * (length - 1), 1))
    # The step and the covariance can drift apart for ever, so the first takes the second's size.
    unit = jnp.exp2(jnp.round(jnp.log2(jnp.abs(factor).max()) / 16) * 16)
    covariance, factor, shape_path = covariance / unit**2, factor / unit, shape_path / unit
    return Distribution(mean, step * unit, covariance, factor, step_path, shape_path, age, now.cost)
