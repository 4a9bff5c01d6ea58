"""What a policy is: parameters, an optional memory, and a rule for acting."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxctl.core.errors import InputError
from jaxctl.core.randomness import to_key
from jaxctl.core.struct import Struct
from jaxctl.core.trees import as_array, real_dtype
from jaxctl.plants.base import Plant, State


class Policy(Struct):
    """`theta` holds what a learner changes; any other field is a setting.

    `theta` is any pytree of reals: an array, a dict of named gains, or a Flax module's parameters.
    A policy without memory writes `act`. One with memory writes `begin` and `step`. Whatever it
    asks for, the plant gets the nearest input that it allows.

    >>> class Damper(jaxctl.Policy):
    ...     def act(self, observation):
    ...         return -self.theta["damping"] * observation[2]
    >>> paths = jaxctl.trajectories("pendulum", Damper({"damping": 9.0}), [[3.0, 1.0]], horizon=1)
    >>> paths.inputs.tolist()
    [[-2.0]]
    """

    theta: Any = None

    def initial_theta(self, plant: Plant, key: Array) -> Any:
        """The parameters to begin with, if none are given. Each restart has a `key` of its own."""
        return self.for_plant(plant).theta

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


def as_theta(theta: Any) -> Any:
    """Parameters as a pytree of real arrays. A plain list or tuple of numbers is one array."""
    if type(theta) in (list, tuple) and all(isinstance(item, int | float) for item in theta):
        theta = np.array(theta)
    elif type(theta) in (list, tuple):
        items = [as_theta(item) for item in theta]
        if len({getattr(item, "shape", id(item)) for item in items}) > 1 or not (
            jax.tree_util.all_leaves(items)
        ):
            return type(theta)(items)
        theta = (jnp if any(isinstance(item, jax.Array) for item in items) else np).asarray(items)
    return jax.tree.map(lambda leaf: as_array(leaf).astype(real_dtype(leaf)), theta)


def theta_of(plant: Plant, policy: Policy) -> Any:
    """The policy's parameters; or if it has none yet, the first ones that it makes for `plant`."""
    theta = policy.theta
    if theta is None:
        theta = policy.initial_theta(plant, to_key(np.zeros(2, np.uint32)))
    if theta is None:
        raise InputError(
            f"this {type(policy).__name__} needs a theta, or an `initial_theta` method"
        )
    return as_theta(theta)
