"""What a plant is: a few pure functions of one state."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxctl.core.box import Box
from jaxctl.core.struct import Real, Struct
from jaxctl.core.trees import cast_reals, count_numbers, host_row, names_of, unflatten
from jaxctl.plants.inputs import as_choices

# Any pytree of reals. A NamedTuple of scalars is fastest, and its fields name a file's columns.
State = Any


class Plant(Struct):
    """A discrete-time system with a cost to minimise. It keeps no clock and never resets itself.

    Fields are its physical constants. Subclasses write `bounds`, `actions`, `step` and `cost`,
    for one state; the engine does all batching.

    >>> class Heater(jaxctl.Plant):
    ...     loss: float = 0.1
    ...     bounds, actions = (0.0, 30.0), jaxctl.Box(0.0, 5.0)
    ...     def step(self, x, u):
    ...         return x + u - self.loss * x
    ...     def cost(self, x, u, x_next):
    ...         return (x_next - 20) ** 2
    >>> jaxctl.check(Heater())
    []
    """

    done_is_goal: ClassVar[bool] = True
    """Whether `done` marks success (reach a goal) or failure (keep a pole up)."""

    @property
    def bounds(self) -> tuple[State, State]:
        """The lowest and the highest state."""
        raise NotImplementedError

    @property
    def actions(self) -> Sequence[Any] | Box:
        """The inputs that `step` accepts: numbers or vectors, lowest first; or a `Box` of them."""
        raise NotImplementedError

    def step(self, x: State, u: Array) -> State:
        """The state that follows `x` under the input `u`. A noisy plant's also takes `noise`."""
        raise NotImplementedError

    def cost(self, x: State, u: Array, x_next: State) -> Real:
        """The cost of one step."""
        raise NotImplementedError

    def done(self, x: State) -> Bool[Array, ""]:
        """Whether the episode is over. A time-out is not `done`."""
        return jnp.bool_(False)

    def noise(self, key: Array) -> Any:
        """One step's random numbers. A plant that writes this is stepped as `step(x, u, noise)`."""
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

    @property
    def observation_bounds(self) -> tuple[Any, Any]:
        """The lowest and the highest observation: by default, those of the state's bounds."""
        return self.observe(self.bounds[0]), self.observe(self.bounds[1])

    def reset(self, key: Array) -> State:
        """A random start: by default, uniform within the bounds."""
        return self.uniform(key, *self.bounds)

    def uniform(self, key: Array, low: State, high: State) -> State:
        """A state drawn uniformly between two others."""
        dtype = jnp.result_type(float, *jax.tree.leaves(self))
        shares = self.to_state(jax.random.uniform(key, (self.state_size,), dtype))
        return jax.tree.map(
            lambda a, b, share: a + (b - a) * share, *cast_reals((low, high), dtype), shares
        )

    @property
    def noisy(self) -> bool:
        return type(self).noise is not Plant.noise

    @property
    def choices(self) -> list[Any]:
        """The inputs as a set. A box gives the ends and the middle of each component."""
        return as_choices(self.actions)

    @property
    def variable_names(self) -> list[str]:
        """A name for each scalar of the state: its field's, with an index within a vector."""
        return names_of(self.bounds[0])

    @property
    def bounds_rows(self) -> Float[np.ndarray, "2 state"]:
        """The bounds as two rows, on the host."""
        return np.array([host_row(end) for end in self.bounds])

    @property
    def state_size(self) -> int:
        return count_numbers(self.bounds[0])

    def to_state(self, row: Float[Array, " state"]) -> State:
        """The state whose variables are the entries of `row`, in order."""
        return unflatten(self.bounds[0], row)

    def to_row(self, x: State) -> Float[Array, " state"]:
        """The inverse of `to_state`."""
        return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(x)])
