"""What a policy is: parameters, an optional memory, and a rule for acting."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxctl.struct import Real, Struct


class Policy(Struct):
    """`theta` holds what a learner changes; any other field is a setting.

    A policy without memory writes `act`. One with memory writes `begin` and `step`.
    """

    theta: Any

    def act(self, observation: Any) -> Array:
        """The plant's input for one observation."""
        raise NotImplementedError

    def begin(self, observation: Any) -> Any:
        """The memory at the start of an episode."""
        return ()

    def step(self, memory: Any, observation: Any) -> tuple[Any, Array]:
        """The next memory, and the plant's input."""
        return memory, self.act(observation)


def sign(value: Real) -> Float[Array, ""]:
    """Full push either way. sign(0) is +1, so that a system at rest moves."""
    one = jnp.ones_like(value)
    return jnp.where(value >= 0, one, -one)
