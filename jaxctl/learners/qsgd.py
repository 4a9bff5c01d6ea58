"""Quasi-stochastic gradient descent (Meyn, Control Systems and Reinforcement Learning, ch. 4)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, UInt32

from jaxctl.engine.search import SearchLearner
from jaxctl.learners.probes import Probes
from jaxctl.struct import Real, static


class QSGDState(NamedTuple):
    theta: Float[Array, "*theta"]
    """In units of `scale`."""
    iteration: UInt32[Array, ""]
    probes: Any
    optimizer: optax.OptState


class QSGD(SearchLearner):
    """qSGD #1: theta <- theta - a_n xi_n Gamma(theta + eps xi_n) / eps.

    The gain is a_n = `gain` / (1 + n)^`gain_decay`, and eps is `probe_size`. The defaults are the
    Mountain Car paper's. The learner works on theta / `scale`; in those units it starts `spread`
    standard deviations from the objective's theta, and stays within `radius` of the origin.
    """

    probes: Probes
    gain: Real = 0.08
    gain_decay: Real = 0.95
    probe_size: Real = 1.0
    scale: Any = 1.0
    spread: Real = 1.0
    radius: Real = math.inf
    optimizer: Callable[[optax.Schedule], optax.GradientTransformation] = static(default=optax.sgd)

    @property
    def candidates(self) -> int:
        return 1

    def init(self, key: Array, theta: Float[Array, "*theta"]) -> QSGDState:
        start_key, probe_key = jax.random.split(key)
        scatter = self.spread * jax.random.normal(start_key, theta.shape, theta.dtype)
        start = self._project(theta / jnp.asarray(self.scale) + scatter)
        probes = self.probes.init(probe_key, theta.ravel())
        return QSGDState(start, jnp.uint32(0), probes, self._optimizer().init(start))

    def ask(self, state: QSGDState) -> Float[Array, "candidates *theta"]:
        return (jnp.asarray(self.scale) * (state.theta + self.probe_size * self._probe(state)))[
            None
        ]

    def tell(self, state: QSGDState, costs: Float[Array, " candidates"]) -> QSGDState:
        gradient = self._probe(state) * costs[0] / self.probe_size
        step, optimizer = self._optimizer().update(gradient, state.optimizer, state.theta)
        theta = self._project(state.theta + step)
        return QSGDState(theta, state.iteration + 1, state.probes, optimizer)

    def estimate(self, state: QSGDState) -> Float[Array, "*theta"]:
        return jnp.asarray(self.scale) * state.theta

    def _probe(self, state: QSGDState) -> Float[Array, "*theta"]:
        return self.probes.at(state.probes, state.iteration).reshape(state.theta.shape)

    def _optimizer(self) -> optax.GradientTransformation:
        return self.optimizer(lambda n: self.gain / (1.0 + n) ** self.gain_decay)

    def _project(self, theta: Float[Array, "*theta"]) -> Float[Array, "*theta"]:
        # An overflowing norm would shrink theta to zero, and hide that it diverged.
        norm = jnp.sqrt(jnp.sum(theta * theta))
        shrunk = jnp.where(jnp.isfinite(norm), theta * (self.radius / norm), jnp.nan)
        return jnp.where(norm <= self.radius, theta, shrunk)
