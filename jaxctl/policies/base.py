"""What a policy is: parameters, an optional memory, and a rule for acting."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxctl.errors import InputError
from jaxctl.plants.base import Plant, State
from jaxctl.struct import Real, Struct


class Policy(Struct):
    """`theta` holds what a learner changes; any other field is a setting.

    A policy without memory writes `act`. One with memory writes `begin` and `step`.
    """

    theta: Any

    def for_plant(self, plant: Plant) -> "Policy":
        """The policy that drives `plant`. One that takes its ranges from the plant does so here."""
        return self

    def observe(self, plant: Plant, x: State) -> Any:
        """What the policy sees."""
        return plant.observe(x)

    def act(self, observation: Any) -> Array:
        """The plant's input for one observation."""
        raise NotImplementedError

    def begin(self, observation: Any) -> Any:
        """The memory at the start of an episode."""
        return ()

    def step(self, memory: Any, observation: Any) -> tuple[Any, Array]:
        """The next memory, and the plant's input."""
        return memory, self.act(observation)


def require_length(policy: Policy, length: int) -> None:
    """JAX would clamp an index past the end in silence."""
    given = len(policy.theta) if getattr(policy.theta, "ndim", 1) else "a bare number"
    if given != length:
        name = type(policy).__name__
        raise InputError(f"this {name} needs a theta of length {length}, not {given}")


def greedy(values: Sequence[Array]) -> Int[Array, ""]:
    """The index of the highest value. A tie goes to the last, which pushes right."""
    best, choice = values[0], jnp.int32(0)
    for index, value in enumerate(values[1:], 1):
        choice = jnp.where(value >= best, index, choice)
        best = jnp.where(value >= best, value, best)
    return choice


def pick(options: Sequence[Any], index: Int[Array, ""]) -> Array:
    """`options[index]` by selects, which vectorise where a look-up does not."""
    chosen = jnp.asarray(options[0])
    for place, option in enumerate(options[1:], 1):
        chosen = jnp.where(index == place, option, chosen)
    return chosen


def sign(value: Real) -> Float[Array, ""]:
    """Full push either way. sign(0) is +1, so that a system at rest moves."""
    one = jnp.ones_like(value)
    return jnp.where(value >= 0, one, -one)
