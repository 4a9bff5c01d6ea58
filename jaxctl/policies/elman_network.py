"""The Elman network itself. It has a file of its own because importing Flax is slow."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from jaxctl.core.backend import compute_once

# XLA does not vectorise a much longer sum.
_TERMS_IN_A_ROW = 8
# Writing out more terms than this would take long to compile.
_MOST_TERMS = 64


@jax.custom_jvp
def _weighted_sum(
    weights: Float[Array, "inputs *units_and_lanes"],
    inputs: Float[Array, "inputs *lanes"] | list[Array],
    total: Float[Array, "*units_and_lanes"],
) -> Float[Array, "*units_and_lanes"]:
    """`total` plus the sum of `weights[i] * inputs[i]`."""
    if len(weights) > _MOST_TERMS:
        stacked = _stacked(inputs)
        return total + (
            weights * (stacked if weights.ndim == stacked.ndim else stacked[:, None])
        ).sum(0)
    for place in range(len(weights)):
        if place and place % _TERMS_IN_A_ROW == 0:
            total = compute_once(total)
        total = total + weights[place] * inputs[place]
    return total


@_weighted_sum.defjvp
def _slope(arguments: tuple, changes: tuple) -> tuple[Array, Array]:
    """Written so that going back through it takes only products and sums of whole arrays.

    JAX's own derivative would pad each row's gradient out to a whole matrix.
    """
    weights, (inputs, change) = arguments[0], map(_stacked, (arguments[1], changes[1]))
    if weights.ndim == inputs.ndim:
        slope = (changes[0] * inputs + weights * change).sum(0)
    elif weights.shape[1] > _MOST_TERMS:
        slope = (changes[0] * inputs[:, None] + weights * change[:, None]).sum(0)
    else:
        by_inputs = [(weights[:, unit] * change).sum(0) for unit in range(weights.shape[1])]
        slope = (changes[0] * inputs[:, None]).sum(0) + jnp.stack(by_inputs)
    return _weighted_sum(*arguments), slope + changes[2]


def _stacked(inputs: Array | list[Array]) -> Array:
    if isinstance(inputs, list):
        return compute_once(jnp.stack(jnp.broadcast_arrays(*inputs)))
    return inputs


class ElmanNetwork(nn.Module):
    """Q(s, a): inputs, the action and a copy of the last hidden layer feed one hidden layer.

    Every array, weights included, may have lanes on its last axes.
    """

    inputs: int
    hidden: int
    activation: str
    recurrent: bool
    action_shape: tuple[int, ...]
    dtype: Any = jnp.float32

    def setup(self) -> None:
        def uniform(name: str, reach: float, *shape: int) -> Array:
            lanes = jnp.shape(self.get_variable("params", name, 0))[len(shape) :]
            return self.param(name, jax.random.uniform, shape + lanes, self.dtype, -reach, reach)

        self.input_weights = uniform("input_weights", 0.5, self.inputs, self.hidden)
        self.action_weights = uniform("action_weights", 0.5, *self.action_shape, self.hidden)
        if self.recurrent:
            self.context_weights = uniform("context_weights", 0.25, self.hidden, self.hidden)
        self.hidden_bias = uniform("hidden_bias", 0.25, self.hidden)
        self.output_weights = uniform("output_weights", 0.25, self.hidden)
        self.output_bias = uniform("output_bias", 0.25)

    def __call__(
        self, inputs: list[Array], context: Float[Array, "hidden *lanes"], codes: list[Array]
    ) -> tuple[list[Float[Array, "hidden *lanes"]], list[Float[Array, "*lanes"]]]:
        """The hidden layer and Q for each action, whose components are coded from -1 to 1."""
        shared = _weighted_sum(self.input_weights, inputs, self.hidden_bias)
        if self.recurrent:
            shared = _weighted_sum(self.context_weights, context, shared)
        shared = compute_once(shared)
        hidden = compute_once([self._hidden(shared, code) for code in codes])
        values = [_weighted_sum(self.output_weights, each, self.output_bias) for each in hidden]
        return hidden, compute_once(values)

    def _hidden(self, shared: Array, code: Array) -> Array:
        if self.action_shape:
            total = _weighted_sum(self.action_weights, code, shared)
        else:
            total = shared + code * self.action_weights
        return jnp.tanh(total) if self.activation == "tanh" else 0.5 + 0.5 * jnp.tanh(total / 2)
