"""The Elman network itself. It has a file of its own because importing Flax is slow."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from jaxctl.core.backend import compute_once
from jaxctl.core.layers import weighted_sum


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
        shared = weighted_sum(self.input_weights, self.hidden_bias, [each[None] for each in inputs])
        if self.recurrent:
            shared = weighted_sum(self.context_weights, shared, [context])
        shared = compute_once(shared)
        hidden = compute_once([self._hidden(shared, code) for code in codes])
        output = self.output_weights[:, None], self.output_bias[None]
        values = [weighted_sum(*output, [each])[0] for each in hidden]
        return hidden, compute_once(values)

    def _hidden(self, shared: Array, code: Array) -> Array:
        if self.action_shape:
            total = weighted_sum(self.action_weights, shared, [code])
        else:
            total = shared + code * self.action_weights
        return jnp.tanh(total) if self.activation == "tanh" else 0.5 + 0.5 * jnp.tanh(total / 2)
