"""Quasi-stochastic gradient descent (Meyn, Control Systems and Reinforcement Learning, ch. 4)."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, UInt32

from jaxctl.engine.search import SearchLearner
from jaxctl.errors import NOT_NEGATIVE, POSITIVE, require_count
from jaxctl.learners.probes import Probes, Sinusoids
from jaxctl.struct import Real, Struct, static


class QSGDState(NamedTuple):
    theta: Float[Array, "*theta"]
    """In units of `scale`."""
    iteration: UInt32[Array, ""]
    probes: Any
    optimizer: optax.OptState
    average: Float[Array, "*theta"]
    last_cost: Float[Array, ""]


class QSGD(SearchLearner):
    """theta <- theta - a_n G g_n, where g_n is the mean over `probes_per_update` probes xi of:

    - variant 1: xi Gamma(theta + eps xi) / eps
    - variant 2: (the change in xi) (the change in Gamma(theta + eps xi)) / eps, probe to probe
    - variant 3: xi (Gamma(theta + eps xi) - Gamma(theta - eps xi)) / (2 eps)

    With t = 1 + n / `delay`, the gain is a_n = `gain` / t^`gain_decay`, and eps is `probe_size` /
    t^`probe_decay`. The defaults are the Mountain Car paper's. `optimizer` takes a_n as its
    schedule, and G is `gain_matrix` over the flattened theta.

    The learner works on theta / `scale`. In those units it starts `spread` standard deviations from
    the objective's theta, and stays within `radius` t^`radius_growth` of the origin. Its answer is
    the mean of the iterates from `average_from` on (Polyak-Ruppert), or else the last.
    """

    limits = (
        dict.fromkeys(("gain", "gain_decay", "probe_decay", "spread", "average_from"), NOT_NEGATIVE)
        | dict.fromkeys(("probe_size", "delay", "scale"), POSITIVE)
        | {"radius": {"above": 0, "infinite": True}}
    )

    probes: Probes = Sinusoids()
    gain: Real = 0.08
    gain_decay: Real = 0.95
    probe_size: Real = 1.0
    probe_decay: Real = 0.0
    delay: Real = 1.0
    scale: Any = 1.0
    spread: Real = 1.0
    radius: Real = math.inf
    radius_growth: Real = 0.0
    gain_matrix: Any = None
    average_from: Real | None = None
    variant: Literal[1, 2, 3] = static(default=1)
    probes_per_update: int = static(default=1)
    optimizer: Callable[[optax.Schedule], optax.GradientTransformation] = static(default=optax.sgd)

    def __post_init__(self) -> None:
        Struct.__post_init__(self)
        require_count("probes_per_update", self.probes_per_update, 2**16)

    @property
    def candidates(self) -> int:
        return self.probes_per_update * (2 if self.variant == 3 else 1)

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
