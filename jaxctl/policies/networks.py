"""Small networks for any plant: one without a memory, and one with."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxctl.core.choosing import limit
from jaxctl.core.fields import static
from jaxctl.core.layers import dense, softsign
from jaxctl.policies.scaled import ScaledPolicy

# A step changes an observation by a small part of its range, so changes are magnified this much.
CHANGE_SCALE = 10.0

Weights = dict[str, Array]


def _hidden_layer(key: Array, inputs: int, units: int) -> Float[Array, "inputs+1 units"]:
    """The last row is the bias."""
    return jax.random.normal(key, (inputs + 1, units), jnp.float32) * (2 / math.sqrt(inputs + 1))


def _apply(layer: Array, inputs: Sequence[Array], *activation: Any) -> Array:
    return dense(layer[:-1], layer[-1], inputs, *activation)


class MLPPolicy(ScaledPolicy, name="mlp"):
    """A linear rule plus a network, whose hidden units give x / (1 + |x|).

    The observation and the input are on a scale from -1 to 1. theta holds each layer's weights,
    with its bias as the last row. The `output` layer reads the observation and then the last
    hidden layer, and begins at zero.

    >>> objective = jaxctl.rollout_cost("pendulum", jaxctl.MLPPolicy(hidden=(8,)), 16, horizon=200)
    >>> jax.tree.map(np.shape, objective.theta)
    {'hidden0': (4, 8), 'output': (12, 1)}
    """

    hidden: tuple[int, ...] = static((16,), "the units in each hidden layer", most=1024)

    def __post_init__(self) -> None:
        if isinstance(self.hidden, int):
            vars(self)["hidden"] = (self.hidden,)

    def first_theta(self, observed: int, outputs: int, key: Array) -> Weights:
        sizes = itertools.pairwise((observed, *self.hidden))
        layers = {
            f"hidden{depth}": _hidden_layer(jax.random.fold_in(key, depth), *size)
            for depth, size in enumerate(sizes)
        }
        return layers | {"output": jnp.zeros((observed + sum(self.hidden[-1:]) + 1, outputs))}

    def act(self, observation: Any) -> Array:
        seen = hidden = self.scaled(observation)
        for depth in range(len(self.hidden)):
            hidden = [_apply(self.theta[f"hidden{depth}"], hidden, softsign)]
        return self.to_input(_apply(self.theta["output"], seen + hidden * bool(self.hidden)))


class Recollection(NamedTuple):
    seen: list[Array]
    outputs: list[Array]
    hidden: list[Array]


class RecurrentPolicy(ScaledPolicy, name="recurrent"):
    """For a plant that hides some of its state, such as its velocities or a delayed input.

    Its features are the scaled observation, ten times the change in that since the last step, and
    its own last output. The `hidden` layer reads these and its own last values. The `output` layer
    reads the features and the hidden layer, so with no hidden units it is a linear filter.
    """

    hidden: int = static(8, "recurrent units", least=0, most=1024)

    def first_theta(self, observed: int, outputs: int, key: Array) -> Weights:
        inputs = 2 * observed + outputs + self.hidden
        # Weak recurrent weights begin as a fading memory, where strong ones would be chaos.
        fading = np.where(
            np.isin(np.arange(inputs + 1), range(inputs - self.hidden, inputs)), 0.3, 1
        )
        layer = _hidden_layer(key, inputs, self.hidden) * fading[:, None].astype(np.float32)
        return {"output": jnp.zeros((inputs + 1, outputs))} | (
            {"hidden": layer} if self.hidden else {}
        )

    def begin(self, observation: Any) -> Recollection:
        zeros = functools.partial(jnp.zeros, dtype=self.theta["output"].dtype)
        outputs = [zeros(())] * self.theta["output"].shape[1]
        return Recollection(
            self.scaled(observation), outputs, [zeros(self.hidden)] * bool(self.hidden)
        )

    def step(self, memory: Recollection, observation: Any) -> tuple[Recollection, Array]:
        seen = self.scaled(observation)
        changes = [CHANGE_SCALE * (now - then) for now, then in zip(seen, memory.seen, strict=True)]
        features = [*seen, *changes, *memory.outputs]
        hidden = [
            _apply(self.theta["hidden"], [*features, last], softsign) for last in memory.hidden
        ]
        outputs = [limit(value, 1.0) for value in _apply(self.theta["output"], features + hidden)]
        return Recollection(seen, outputs, hidden), self.to_input(outputs)
