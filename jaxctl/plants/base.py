"""What a plant is: a few pure functions of one state."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxctl.core.box import Box
from jaxctl.core.errors import InputError
from jaxctl.core.mesh import Mesh
from jaxctl.core.struct import Real, Struct
from jaxctl.core.trees import (
    are_whole,
    as_pytree,
    as_vector,
    cast_reals,
    count_numbers,
    host_row,
    is_real,
    is_traced,
    names_of,
    real_dtype,
    real_variables,
    unflatten,
)
from jaxctl.plants.inputs import as_choices, nearest_input
from jaxctl.plants.layout import blank_observation, blank_state, cast_like, completed_bounds, marked

# Any pytree or dataclass. A NamedTuple of scalars is fastest, and its fields name a file's columns.
State = Any


class Plant(Struct):
    """A discrete-time system with a cost to minimise. It keeps no clock and never resets itself.

    Fields are its physical constants. Subclasses write `bounds`, `actions`, `step` and `cost`,
    for one state; the engine does all batching. A variable that `reset` gives as an integer or a
    boolean, and that `step` keeps so, stays one. Any other is real.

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
    periodic: ClassVar[Sequence[str]] = ()
    """The names of variables that wrap around at their bounds, as an angle does."""

    @property
    def bounds(self) -> tuple[State, State]:
        """The lowest and the highest state.

        If `reset` is written, a variable that no policy observes may be None here, or left out.
        """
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
        low, high = self.state_bounds
        if type(self).observe is not Plant.observe and any(self.whole_numbers):
            dtype = real_dtype(self)
            low, high = (cast_like(self.blank_state, end, dtype) for end in (low, high))
        return as_pytree((self.observe(low), self.observe(high)))

    def reset(self, key: Array) -> State:
        """A random start: by default, uniform within the bounds."""
        return self.uniform(key, *self.bounds)

    def uniform(self, key: Array, low: State, high: State) -> State:
        """A state drawn uniformly between two others."""
        dtype = jnp.result_type(float, *jax.tree.leaves(self))
        shares = unflatten(low, jax.random.uniform(key, (count_numbers(low),), dtype))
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

    def allowed(self, wanted: Any) -> Any:
        """The allowed input nearest to `wanted`."""
        return nearest_input(self.actions, wanted) if self.declares_actions else wanted

    @property
    def declares_actions(self) -> bool:
        return type(self).actions is not Plant.actions

    @property
    def declares_done(self) -> bool:
        """Whether anything but the horizon or NaN can end an episode."""
        return type(self.unwrapped).done is not Plant.done

    @property
    def unwrapped(self) -> "Plant":
        """The plant inside any `Randomized` or `Delayed`."""
        return self

    def start_at(self, x: State, key: Array) -> State:
        """The start at which the `unwrapped` plant is in the state `x`."""
        return x

    @property
    def blank_state(self) -> State:
        """A state of zeros, which shows each variable's place, shape and type."""
        return blank_state(self, type(self).reset is not Plant.reset)

    @property
    def blank_observation(self) -> Any:
        """The same for an observation."""
        return blank_observation(self)

    def observation_mesh(self, cells: int | tuple[int, ...] | None, default: int) -> Mesh:
        """Equal cells over the `observation_bounds`: `cells` on each axis, or else `default`.

        Without `cells`, an integer axis gets a cell for each of its values.
        """
        if cells is not None or not any(whole := are_whole(self.blank_observation)):
            return Mesh.over(Box(*self.observation_bounds), cells or default)
        with jax.ensure_compile_time_eval():
            ends: list[Any] = list(map(real_variables, self.observation_bounds))
        low, high = ends
        counts = [default] * len(whole)
        for axis in np.flatnonzero(whole):
            if is_traced((low[axis], high[axis])):
                raise InputError(
                    "an integer's bounds cannot follow a real field; annotate it `int`"
                )
            low[axis], high[axis] = float(low[axis]) - 0.5, float(high[axis]) + 0.5
            counts[axis] = round(min(high[axis] - low[axis], 2**31))
        return Mesh.over(Box(low, high), counts)

    @property
    def written_bounds(self) -> tuple[State, State] | None:
        return None if type(self).bounds is Plant.bounds else as_pytree(self.bounds)

    @property
    def state_bounds(self) -> tuple[State, State]:
        """The bounds as two whole states, infinite where none are written."""
        (low, high), blank = self.written_bounds or (None, None), self.blank_state
        return completed_bounds(blank, low, -np.inf), completed_bounds(blank, high, np.inf)

    @property
    def bounds_rows(self) -> Float[np.ndarray, "2 state"]:
        """The same as two rows, on the host."""
        return np.array([host_row(end) for end in self.state_bounds])

    @property
    def variable_names(self) -> list[str]:
        """A name for each scalar of the state: its field's, with an index within a vector."""
        return names_of(self.blank_state)

    @property
    def whole_numbers(self) -> list[bool]:
        """For each scalar of the state, whether it is an integer or a boolean."""
        return are_whole(self.blank_state)

    @property
    def state_size(self) -> int:
        return count_numbers(self.blank_state)

    def to_state(self, row: Float[Array, " state"]) -> State:
        """The state whose variables are the entries of `row`, in order."""
        x = unflatten(blank := self.blank_state, row)
        return cast_like(blank, x, real_dtype(row)) if any(are_whole(blank)) else x

    def to_row(self, x: State) -> Float[Array, " state"]:
        """The inverse of `to_state`."""
        return as_vector(x, real_dtype(x))

    def wrapped(self, x: State) -> State:
        """`x` with each `periodic` variable brought back within its bounds."""
        if not self.periodic:
            return x

        def wrap(flags: np.ndarray, value: Array, low: Any, high: Any) -> Array:
            if not flags.any():
                return value
            if not is_traced((low, high)) and (flags & ~np.isfinite(np.subtract(high, low))).any():
                raise InputError("a periodic variable wraps at its bounds, so it needs finite ones")
            if is_real(value := jnp.asarray(value)):
                turns = jnp.round((value - (low + high) / 2) * (1 / (high - low)))
                inside = value - (high - low) * turns
            else:
                inside = (value - low) % (high - low + 1) + low
            return jnp.where(flags, inside.astype(value.dtype), value)

        ends = jax.tree.map(_as_constant, self.state_bounds)
        return jax.tree.map(wrap, marked(x, self.periodic, "periodic"), x, *ends)


def _as_constant(end: Any) -> Any:
    """As Python's numbers, NumPy's take on the precision of whatever they meet."""
    return end.item() if isinstance(end, np.ndarray | np.generic) and end.ndim == 0 else end
