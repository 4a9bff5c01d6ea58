"""Gradient descent through the plant."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxctl.core.fields import setting, static
from jaxctl.core.struct import Real
from jaxctl.core.trees import all_finite, select
from jaxctl.learners.optimizers import OPTIMIZERS
from jaxctl.learners.search.base import SearchLearner


class Backprop(SearchLearner, name="backprop"):
    """An optax `optimizer` on the gradient of the cost, taken through every step of the episodes.

    Each gradient is scaled to length 1, so the cost's unit does not matter, and one that is not
    finite is skipped. The plant must be smooth: a set of inputs, a saturated input and `done` have
    no gradient. The rate at update n is `learning_rate` / (1 + n / `delay`).

    >>> bowl = jaxctl.function_cost(lambda theta: ((theta - 1) ** 2).sum(), np.zeros(2))
    >>> jaxctl.search(bowl, "backprop", restarts=1, iterations=300).theta.round(1).tolist()
    [[1.0, 1.0]]
    """

    learning_rate: Real = setting(0.1, "the first size of an update", least=0)
    delay: Real = setting(50.0, "the updates before that begins to fall", above=0)
    spread: Real = setting(0.01, "the standard deviation of a restart's first theta", least=0)
    optimizer: Callable = static(optax.adam, "makes the update, given the rate", names=OPTIMIZERS)

    def init(self, key: Array, theta: Float[Array, "*theta"]) -> tuple[Array, optax.OptState]:
        theta += self.spread * jax.random.normal(key, theta.shape, theta.dtype)
        return theta, self._optimizer().init(theta)

    def ask(self, state: tuple[Array, optax.OptState]) -> Float[Array, "1 *theta"]:
        return state[0][None]

    def tell(self, state: Any, costs: Array, gradients: Float[Array, "1 *theta"]) -> Any:  # type: ignore[override]
        # Its largest entry comes out first, since the squares could overflow.
        direction = gradients[0] / jnp.abs(gradients).max()
        direction /= jnp.linalg.norm(direction)
        step, moments = self._optimizer().update(direction, state[1], state[0])
        return select(all_finite(direction), (state[0] + step, moments), state)

    def estimate(self, state: tuple[Array, optax.OptState]) -> Float[Array, "*theta"]:
        return state[0]

    def _optimizer(self) -> optax.GradientTransformation:
        return self.optimizer(lambda n: self.learning_rate / (1 + n / jnp.asarray(self.delay)))
