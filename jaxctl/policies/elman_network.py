"""The Elman network itself. It has a file of its own because importing Flax is slow."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from jaxctl.core.backend import gather


def _uniform(reach: float, dtype: Any) -> Any:
    return lambda key, shape: jax.random.uniform(key, shape, dtype, -reach, reach)


class ElmanNetwork(nn.Module):
    """Q(s, a): inputs, the action and a copy of the last hidden layer feed one hidden layer."""

    inputs: int
    hidden: int
    activation: str
    recurrent: bool
    action_shape: tuple[int, ...]
    dtype: Any = jnp.float32

    def setup(self) -> None:
        wide, narrow = _uniform(0.5, self.dtype), _uniform(0.25, self.dtype)
        self.input_weights = self.param("input_weights", wide, (self.inputs, self.hidden))
        self.action_weights = self.param("action_weights", wide, (*self.action_shape, self.hidden))
        if self.recurrent:
            self.context_weights = self.param("context_weights", narrow, (self.hidden, self.hidden))
        self.hidden_bias = self.param("hidden_bias", narrow, (self.hidden,))
        self.output_weights = self.param("output_weights", narrow, (self.hidden,))
        self.output_bias = self.param("output_bias", narrow, ())

    def drive(self, features: Array) -> Float[Array, "*batch hidden"]:
        """The observation's input to the hidden layer. A whole number stands for a one-hot row."""
        if jnp.issubdtype(features.dtype, jnp.integer):
            return gather(self.input_weights, features) + self.hidden_bias
        return features @ self.input_weights + self.hidden_bias

    def recall(self, drive: Array, context: Array) -> Float[Array, "*batch hidden"]:
        """`drive` and the context's input together: all that does not depend on the action."""
        return drive + context @ self.context_weights if self.recurrent else drive

    def __call__(
        self, recalled: Float[Array, "*batch hidden"], action: Array
    ) -> tuple[Float[Array, "*batch hidden"], Float[Array, "*batch"]]:
        """The hidden layer and Q, for an action whose components are coded from -1 to 1."""
        pushed = jnp.asarray(action)[..., None] * self.action_weights
        total = recalled + (pushed.sum(-2) if self.action_shape else pushed)
        hidden = jnp.tanh(total) if self.activation == "tanh" else 0.5 + 0.5 * jnp.tanh(total / 2)
        return hidden, hidden @ self.output_weights + self.output_bias
