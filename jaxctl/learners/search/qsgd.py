"""Quasi-stochastic gradient descent (Meyn, Control Systems and Reinforcement Learning, ch. 4)."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, UInt32

from jaxctl.core.fields import setting, static
from jaxctl.core.struct import Real
from jaxctl.learners.optimizers import OPTIMIZERS
from jaxctl.learners.search.adaptive_gain import AdaptiveGain
from jaxctl.learners.search.base import SearchLearner
from jaxctl.learners.search.challenger import FEWEST_PAIRS, Race
from jaxctl.learners.search.cmaes import FIRST_STEP, shaped
from jaxctl.learners.search.probes import Probes, Sinusoids
from jaxctl.learners.search.ranks import ranks_of

# The parts of a schedule that a user leaves out.
_SCHEDULE = {
    "gain": 0.2,
    "gain_decay": 1.0,
    "probe_decay": 0.5,
    "delay": 200.0,
    "variant": 3,
    "optimizer": optax.adam,
}
# What the fields that both forms use stand for: when the gain adapts, and in a schedule.
_EITHER = {"probe_size": (FIRST_STEP, 0.5), "spread": (0.0, 0.1)}


class QSGDState(NamedTuple):
    theta: Float[Array, "*theta"]
    """In units of `scale`."""
    iteration: UInt32[Array, ""]
    probes: Any
    optimizer: optax.OptState | AdaptiveGain | Race
    average: Float[Array, "*theta"]
    last_cost: Float[Array, ""]


class QSGD(SearchLearner, name="qsgd"):
    """theta <- theta - a_n G g_n, where g_n is the mean over `probes_per_update` probes xi of:

    - variant 1: xi Gamma(theta + eps xi) / eps
    - variant 2: (the change in xi) (the change in Gamma(theta + eps xi)) / eps, probe to probe
    - variant 3: xi (Gamma(theta + eps xi) - Gamma(theta - eps xi)) / (2 eps)

    By default it is variant 3 on the costs' ranks, and a_n, eps and G adapt, so it needs no tuning.
    It begins at theta, with a `probe_size` of 0.001. A quarter of its probes go to a second search
    with other first steps, which takes over if it does better.

    Giving a `gain`, a `gain_matrix` or any other part of a schedule switches that off. With t = 1 +
    n / `delay`, a_n is then `gain` / t^`gain_decay`, and eps is `probe_size` / t^`probe_decay`. The
    learner works on theta / `scale`, and all its lengths are in those units. `QSGD.paper()` has
    the Mountain Car paper's settings.

    What a schedule leaves out is: variant 3, Adam, a `gain` of 0.2, `gain_decay` 1, `probe_size`
    0.5, `probe_decay` 0.5, `delay` 200 and `spread` 0.1.
    """

    probes: Probes = setting(Sinusoids(), "the probing signal")
    gain: Real | None = setting(None, "the first gain", least=0)
    gain_decay: Real | None = setting(None, "the power at which the gain falls", least=0)
    probe_size: Real | None = setting(None, "the first eps: how far a probe moves theta", above=0)
    probe_decay: Real | None = setting(None, "the power at which eps falls", least=0)
    delay: Real | None = setting(None, "updates before the gain and eps begin to fall", above=0)
    scale: Any = setting(1.0, "the unit of theta, or of each parameter", above=0)
    spread: Real | None = setting(None, "the standard deviation of the first theta", least=0)
    radius: Real = setting(math.inf, "of the ball that theta is kept in", above=0, infinite=True)
    radius_growth: Real = setting(0.0, "the power of t at which that ball grows")
    gain_matrix: Any = setting(None, "a fixed G, over the flattened theta")
    average_from: Real | None = setting(None, "answer with the mean from this update on", least=0)
    variant: Literal[1, 2, 3] | None = static(None, "which of qSGD's three estimates to use")
    probes_per_update: int = static(32, "probes that an update averages over", most=2**16)
    optimizer: Callable | None = static(None, "makes the update, given a_n", names=OPTIMIZERS)

    @classmethod
    def paper(cls, probes: Probes = Sinusoids(), **changes: Any) -> "QSGD":
        """Variant 1 with one probe and plain steps, as in the paper. `changes` are other fields."""
        schedule = {"gain": 0.08, "gain_decay": 0.95, "probe_size": 1.0, "probe_decay": 0.0}
        method = {"variant": 1, "probes_per_update": 1, "optimizer": optax.sgd}
        return cls(probes, delay=1.0, spread=1.0).replace(**schedule | method | changes)

    @property
    def adapts(self) -> bool:
        return all(getattr(self, name) is None for name in (*_SCHEDULE, "gain_matrix"))

    def needs(self, argument: str) -> bool:
        return self.adapts and super().needs(argument)

    def init(self, key: Array, theta: Float[Array, "*theta"]) -> QSGDState:
        start_key, probe_key = jax.random.split(key)
        scatter = self._scheduled("spread") * jax.random.normal(start_key, theta.shape, theta.dtype)
        start = self._project(theta / jnp.asarray(self.scale) + scatter, self.radius)
        probes = self.probes.init(probe_key, theta.ravel())
        if self.adapts:
            # An average over two searches' thetas would be neither's answer.
            races = self.probes_per_update >= FEWEST_PAIRS and self.average_from is None
            kind = Race if races else AdaptiveGain
            gain = kind.first(start.ravel(), self._scheduled("probe_size"))
        else:
            gain = self._optimizer().init(start)
        return QSGDState(start, jnp.uint32(0), probes, gain, start, jnp.zeros((), theta.dtype))

    def ask(self, state: QSGDState) -> Float[Array, "candidates *theta"]:
        theta, probes = state.theta.ravel(), self._probes(state)
        if self.adapts:
            thetas = state.optimizer.pairs(theta, probes)
        else:
            nudges = self._probe_size(state) * probes
            both_ways = self._scheduled("variant") == 3
            thetas = theta + (jnp.concatenate([nudges, -nudges]) if both_ways else nudges)
        return jnp.asarray(self.scale) * thetas.reshape(-1, *state.theta.shape)

    def tell(
        self, state: QSGDState, costs: Float[Array, " candidates"], ranks: Array | None = None
    ) -> QSGDState:
        if self.adapts:
            ranks = (ranks_of(costs) if ranks is None else ranks).reshape(2, -1)
            flat, optimizer = state.optimizer.update(
                state.theta.ravel(), self._probes(state), ranks
            )
            theta = flat.reshape(state.theta.shape)
        else:
            gradient = self._gradient(state, costs).reshape(state.theta.shape)
            step, optimizer = self._optimizer().update(gradient, state.optimizer, state.theta)
            theta = state.theta + step
        radius = self._annealed(self.radius, -self.radius_growth, state.iteration)
        theta, iteration = self._project(theta, radius), state.iteration + 1
        if isinstance(optimizer, Race):
            rival = optimizer.challenger
            rival = rival._replace(theta=self._project(rival.theta, radius))
            optimizer = optimizer._replace(challenger=rival)
        average = state.average
        if self.average_from is not None:
            count = jnp.maximum(iteration.astype(theta.dtype) - self.average_from + 1, 1)
            average += (theta - average) / count
        last_cost = costs[-1] if self.variant == 2 else state.last_cost
        return QSGDState(theta, iteration, state.probes, optimizer, average, last_cost)

    def estimate(self, state: QSGDState) -> Float[Array, "*theta"]:
        theta = state.theta if self.average_from is None else state.average
        return jnp.asarray(self.scale) * theta

    def _scheduled(self, name: str) -> Any:
        """A field's value, or what it stands for if it was left out."""
        default = _SCHEDULE[name] if name in _SCHEDULE else _EITHER[name][not self.adapts]
        return default if getattr(self, name) is None else getattr(self, name)

    def _gradient(self, state: QSGDState, costs: Array) -> Float[Array, " size"]:
        directions, weights = self._probes(state), costs
        if self.variant == 2:
            directions -= self._probes(state, back=1)
            before = jnp.where(state.iteration == 0, costs[0], state.last_cost)
            weights = jnp.diff(costs, prepend=before)
        if self._scheduled("variant") == 3:
            weights = (costs[: self.probes_per_update] - costs[self.probes_per_update :]) / 2
        gradient = (weights[:, None] * directions).mean(0) / self._probe_size(state)
        if self.gain_matrix is None:
            return gradient
        return shaped(jnp.asarray(self.gain_matrix), gradient)

    def _probes(self, state: QSGDState, back: int = 0) -> Float[Array, "probes size"]:
        count = self.probes_per_update
        signal = self.probes.bell_shaped() if self.adapts else self.probes
        return signal.several(state.probes, state.iteration * count - back, count)

    def _annealed(self, value: Real, decay: Real, iteration: Array) -> Array:
        return value / (1.0 + iteration / jnp.asarray(self._scheduled("delay"))) ** decay

    def _probe_size(self, state: QSGDState) -> Real:
        size, decay = map(self._scheduled, ("probe_size", "probe_decay"))
        return self._annealed(size, decay, state.iteration)

    def _optimizer(self) -> optax.GradientTransformation:
        gain, decay, optimizer = map(self._scheduled, ("gain", "gain_decay", "optimizer"))
        return optimizer(lambda n: self._annealed(gain, decay, n))

    def _project(self, theta: Float[Array, "*theta"], radius: Real) -> Float[Array, "*theta"]:
        # An overflowing norm would shrink theta to zero, and hide that it diverged.
        norm = jnp.sqrt(jnp.sum(theta * theta))
        shrunk = jnp.where(jnp.isfinite(norm), theta * (radius / norm), jnp.nan)
        return jnp.where(norm <= radius, theta, shrunk)
