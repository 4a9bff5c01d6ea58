"""What a plant is: a few pure functions of one state."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxctl.struct import Real, Struct

# Any pytree of reals. A NamedTuple of scalars is fastest, and its fields name a file's columns.
State = Any


class Plant(Struct):
    """A discrete-time system with a cost to minimise. It keeps no clock and never resets itself.

    Fields are its physical constants. Subclasses write `bounds`, `actions`, `step`, `cost` and
    `done`, for one state; the engine does all batching.
    """

    done_is_goal: ClassVar[bool] = True
    """Whether `done` marks success (reach a goal) or failure (keep a pole up)."""

    @property
    def bounds(self) -> tuple[State, State]:
        """The lowest and the highest state."""
        raise NotImplementedError

    @property
    def actions(self) -> Sequence[Real]:
        """The inputs that `step` accepts, lowest first."""
        raise NotImplementedError

    def step(self, x: State, u: Array) -> State:
        """The state that follows `x` under the input `u`."""
        raise NotImplementedError

    def cost(self, x: State, u: Array, x_next: State) -> Real:
        """The cost of one step."""
        raise NotImplementedError

    def done(self, x: State) -> Bool[Array, ""]:
        """Whether the episode is over. A time-out is not `done`."""
        raise NotImplementedError

    @property
    def mirror_signs(self) -> tuple[int, ...] | None:
        """A symmetry, if there is one: a sign for each observed variable.

        The plant must behave the same with the variables times these, and the input negated.
        """
        return None

    def observe(self, x: State) -> Any:
        """What a policy sees: by default, the state."""
        return x

    def reset(self, key: Array) -> State:
        """A random start: by default, uniform within the bounds."""
        return self.uniform(key, *self.bounds)

    def uniform(self, key: Array, low: State, high: State) -> State:
        """A state drawn uniformly between two others."""
        dtype = jnp.result_type(float, *jax.tree.leaves(self))
        shares = self.to_state(jax.random.uniform(key, (self.state_size,), dtype))
        return jax.tree.map(lambda a, b, share: a + (b - a) * share, low, high, shares)

    @property
    def state_size(self) -> int:
        return sum(math.prod(np.shape(leaf)) for leaf in jax.tree.leaves(self.bounds[0]))

    def to_state(self, row: Float[Array, " state"]) -> State:
        """The state whose variables are the entries of `row`, in order."""
        leaves, structure = jax.tree.flatten(self.bounds[0])
        parts, offset = [], 0
        for shape in map(np.shape, leaves):
            parts.append(row[offset : offset + math.prod(shape)].reshape(shape))
            offset += math.prod(shape)
        return jax.tree.unflatten(structure, parts)

    def to_row(self, x: State) -> Float[Array, " state"]:
        """The inverse of `to_state`."""
        return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(x)])
