"""What a plant is: a few pure functions of one state."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxctl.box import Box, host_row, unflatten, variables
from jaxctl.errors import InputError
from jaxctl.struct import Real, Struct, cast_reals, once

# Any pytree of reals. A NamedTuple of scalars is fastest, and its fields name a file's columns.
State = Any

_MOST_CHOICES = 243


def limit(value: Real, most: Real) -> Array:
    """`value` within +-`most`. Each `where` is one instruction and keeps NaN; `clip` takes more."""
    value = jnp.where(value > most, most, value)
    return jnp.where(value < -most, -most, value)


class Plant(Struct):
    """A discrete-time system with a cost to minimise. It keeps no clock and never resets itself.

    Fields are its physical constants. Subclasses write `bounds`, `actions`, `step` and `cost`,
    for one state; the engine does all batching.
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

    def advance(self, x: State, u: Array, key: Callable[[], Array]) -> State:
        """`step`, with noise drawn from `key()` if the plant has any."""
        if not self.noisy:
            return self.step(x, u)
        noise = self.noise(key())
        dtype = jnp.result_type(*jax.tree.leaves(x))
        return self.step(x, u, once(cast_reals(noise, dtype)))  # type: ignore[call-arg]

    @property
    def choices(self) -> list[Any]:
        """The inputs as a set. A box gives the ends and the middle of each component."""
        actions = self.actions
        if not isinstance(actions, Box):
            return [jnp.asarray(u) if isinstance(u, Sequence) else u for u in actions]
        ends = zip(variables(actions.low), variables(actions.high), strict=True)
        levels = [(low, (low + high) / 2, high) for low, high in ends]
        if 3 ** len(levels) > _MOST_CHOICES:
            raise InputError("an input of more than 5 components needs `actions` as a set")
        if np.ndim(jnp.asarray(actions.low)) == 0:
            return list(levels[0])
        return [jnp.stack(u) for u in itertools.product(*levels)]

    @property
    def variable_names(self) -> list[str]:
        """A name for each scalar of the state: its field's, with an index within a vector."""
        names = []
        for path, leaf in jax.tree.leaves_with_path(self.bounds[0]):
            name = jax.tree_util.keystr(path, simple=True, separator="_")
            name = name if name[:1].isalpha() else f"x{name}"
            names += [f"{name}{i}" for i in range(np.size(leaf))] if np.ndim(leaf) else [name]
        return names

    @property
    def bounds_rows(self) -> Float[np.ndarray, "2 state"]:
        """The bounds as two rows, on the host."""
        return np.array([host_row(end) for end in self.bounds])

    @property
    def state_size(self) -> int:
        return sum(math.prod(np.shape(leaf)) for leaf in jax.tree.leaves(self.bounds[0]))

    def to_state(self, row: Float[Array, " state"]) -> State:
        """The state whose variables are the entries of `row`, in order."""
        return unflatten(self.bounds[0], row)

    def to_row(self, x: State) -> Float[Array, " state"]:
        """The inverse of `to_state`."""
        return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(x)])
