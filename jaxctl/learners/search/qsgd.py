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
from jaxctl.learners.search.base import SearchLearner
from jaxctl.learners.search.probes import Probes, Sinusoids


class QSGDState(NamedTuple):
    theta: Float[Array, "*theta"]
    """In units of `scale`."""
    iteration: UInt32[Array, ""]
    probes: Any
    optimizer: optax.OptState
    average: Float[Array, "*theta"]
    last_cost: Float[Array, ""]


class QSGD(SearchLearner, name="qsgd"):
    """theta <- theta - a_n G g_n, where g_n is the mean over `probes_per_update` probes xi of:

    - variant 1: xi Gamma(theta + eps xi) / eps
    - variant 2: (the change in xi) (the change in Gamma(theta + eps xi)) / eps, probe to probe
    - variant 3: xi (Gamma(theta + eps xi) - Gamma(theta - eps xi)) / (2 eps)

    With t = 1 + n / `delay`, the gain is a_n = `gain` / t^`gain_decay`, and eps is `probe_size` /
    t^`probe_decay`. The learner works on theta / `scale`, and all its lengths are in those units.
    `QSGD.paper()` has the Mountain Car paper's settings.
    """

    probes: Probes = setting(Sinusoids(), "the probing signal")
    gain: Real = setting(0.2, "the first gain", least=0)
    gain_decay: Real = setting(1.0, "the power at which the gain falls", least=0)
    probe_size: Real = setting(0.5, "the first eps: how far a probe moves theta", above=0)
    probe_decay: Real = setting(0.5, "the power at which eps falls", least=0)
    delay: Real = setting(200.0, "the updates before the gain and eps begin to fall", above=0)
    scale: Any = setting(1.0, "the unit of theta, or of each parameter", above=0)
    spread: Real = setting(0.1, "the standard deviation of a restart's first theta", least=0)
    radius: Real = setting(math.inf, "of the ball that theta is kept in", above=0, infinite=True)
    radius_growth: Real = setting(0.0, "the power of t at which that ball grows")
    gain_matrix: Any = setting(None, "G, over the flattened theta")
    average_from: Real | None = setting(None, "answer with the mean from this update on", least=0)
    variant: Literal[1, 2, 3] = static(3, "which of qSGD's three estimates to use")
    probes_per_update: int = static(32, "probes that an update averages over", most=2**16)
    optimizer: Callable = static(optax.adam, "makes the update, given a_n", names=OPTIMIZERS)

    @classmethod
    def paper(cls, probes: Probes = Sinusoids(), **changes: Any) -> "QSGD":
        """Variant 1 with one probe and plain steps, as in the paper. `changes` are other fields."""
        schedule = {"gain": 0.08, "gain_decay": 0.95, "probe_size": 1.0, "probe_decay": 0.0}
        method = {"variant": 1, "probes_per_update": 1, "optimizer": optax.sgd}
        return cls(probes, delay=1.0, spread=1.0).replace(**schedule | method | changes)

    def init(self, key: Array, theta: Float[Array, "*theta"]) -> QSGDState:
        start_key, probe_key = jax.random.split(key)
        scatter = self.spread * jax.random.normal(start_key, theta.shape, theta.dtype)
        start = self._project(theta / jnp.asarray(self.scale) + scatter, self.radius)
        probes, optimizer = (
            self.probes.init(probe_key, theta.ravel()),
            self._optimizer().init(start),
        )
        return QSGDState(start, jnp.uint32(0), probes, optimizer, start, jnp.zeros((), theta.dtype))

    def ask(self, state: QSGDState) -> Float[Array, "candidates *theta"]:
        nudges = self._probe_size(state) * self._probes(state).reshape(-1, *state.theta.shape)
        if self.variant == 3:
            nudges = jnp.concatenate([nudges, -nudges])
        return jnp.asarray(self.scale) * (state.theta + nudges)

    def tell(self, state: QSGDState, costs: Float[Array, " candidates"]) -> QSGDState:
        gradient = self._gradient(state, costs)
        if self.gain_matrix is not None:
            gradient = jnp.asarray(self.gain_matrix) @ gradient
        gradient = gradient.reshape(state.theta.shape)
        step, optimizer = self._optimizer().update(gradient, state.optimizer, state.theta)
        radius = self._annealed(self.radius, -self.radius_growth, state.iteration)
        theta, iteration = self._project(state.theta + step, radius), state.iteration + 1
        average = state.average
        if self.average_from is not None:
            count = jnp.maximum(iteration.astype(theta.dtype) - self.average_from + 1, 1)
            average += (theta - average) / count
        last_cost = costs[-1] if self.variant == 2 else state.last_cost
        return QSGDState(theta, iteration, state.probes, optimizer, average, last_cost)

    def estimate(self, state: QSGDState) -> Float[Array, "*theta"]:
        return jnp.asarray(self.scale) * (
            state.theta if self.average_from is None else state.average
        )

    def _gradient(self, state: QSGDState, costs: Array) -> Float[Array, " size"]:
        directions, weights = self._probes(state), costs
        if self.variant == 2:
            directions -= self._probes(state, back=1)
            before = jnp.where(state.iteration == 0, costs[0], state.last_cost)
            weights = jnp.diff(costs, prepend=before)
        if self.variant == 3:
            weights = (costs[: self.probes_per_update] - costs[self.probes_per_update :]) / 2
        return (weights[:, None] * directions).mean(0) / self._probe_size(state)

    def _probes(self, state: QSGDState, back: int = 0) -> Float[Array, "probes size"]:
        count = self.probes_per_update
        indices = state.iteration * count + jnp.arange(count, dtype=jnp.uint32) - back
        return jax.vmap(self.probes.at, (None, 0))(state.probes, indices)

    def _annealed(self, value: Real, decay: Real, iteration: Array) -> Array:
        return value / (1.0 + iteration / jnp.asarray(self.delay)) ** decay

    def _probe_size(self, state: QSGDState) -> Array:
        return self._annealed(self.probe_size, self.probe_decay, state.iteration)

    def _optimizer(self) -> optax.GradientTransformation:
        return self.optimizer(lambda n: self._annealed(self.gain, self.gain_decay, n))

    def _project(self, theta: Float[Array, "*theta"], radius: Real) -> Float[Array, "*theta"]:
        # An overflowing norm would shrink theta to zero, and hide that it diverged.
        norm = jnp.sqrt(jnp.sum(theta * theta))
        shrunk = jnp.where(jnp.isfinite(norm), theta * (radius / norm), jnp.nan)
        return jnp.where(norm <= radius, theta, shrunk)
