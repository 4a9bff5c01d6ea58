"""Plants made from other plants: with random constants, or with dead time."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, UInt32

from jaxctl.core.backend import gather
from jaxctl.core.errors import InputError
from jaxctl.core.fields import is_static, setting, static
from jaxctl.core.randomness import to_key
from jaxctl.core.ranges import require_real
from jaxctl.core.struct import Real, field_at, with_overrides
from jaxctl.core.trees import count_numbers, count_rows, is_traced, names_of, real_dtype
from jaxctl.plants.base import Plant, State
from jaxctl.plants.stepping import advance, draw_noise, draw_start

# A longer queue of inputs is one array, and a shorter one a tuple, which is faster.
_LONGEST_TUPLE = 32


class WrappedState(NamedTuple):
    inner: State
    added: Any
    """The wrapper's own variables, which no policy sees."""


class Wrapper(Plant):
    """Behaves like `plant`, apart from what a subclass changes."""

    plant: Plant = setting(help="the plant inside, or its name")

    def begin(self, key: Array) -> Any:
        """The wrapper's own variables at the start of an episode."""
        return ()

    def inside(self, added: Any) -> Plant:
        """The plant that an episode runs on."""
        return self.plant

    def applied(self, added: Any, u: Any) -> Any:
        """The input that the inner plant gets."""
        return u

    def carried(self, added: Any, u: Any) -> Any:
        """The wrapper's own variables after a step."""
        return added

    def added_names(self) -> list[str]:
        return []

    done_is_goal = property(lambda self: self.plant.done_is_goal)
    actions = property(lambda self: self.plant.actions)
    observation_bounds = property(lambda self: self.plant.observation_bounds)
    mirror_signs = property(lambda self: self.plant.mirror_signs)
    noisy = property(lambda self: self.plant.noisy)
    unwrapped = property(lambda self: self.plant.unwrapped)
    variable_names = property(lambda self: self.plant.variable_names + self.added_names())

    @property
    def bounds(self) -> tuple[WrappedState, WrappedState]:
        low, high = self.plant.state_bounds
        return WrappedState(low, None), WrappedState(high, None)

    def noise(self, key: Array) -> Any:
        return self.plant.noise(key)

    def reset(self, key: Array) -> WrappedState:
        # The inner plant keeps the key, so that it has the starts that it would have alone.
        added = self.begin(self._own(key))
        return WrappedState(draw_start(self.inside(added), key, real_dtype(self)), added)

    def start_at(self, x: State, key: Array) -> WrappedState:
        added = self.begin(self._own(key))
        return WrappedState(self.inside(added).start_at(x, key), added)

    def observe(self, x: WrappedState) -> Any:
        return self.inside(x.added).observe(x.inner)

    def step(self, x: WrappedState, u: Array, *noise: Any) -> WrappedState:
        after = advance(self.inside(x.added), x.inner, self.applied(x.added, u), *noise)
        return WrappedState(after, self.carried(x.added, u))

    def cost(self, x: WrappedState, u: Array, x_next: WrappedState) -> Real:
        return self.inside(x.added).cost(x.inner, self.applied(x.added, u), x_next.inner)

    def done(self, x: WrappedState) -> Bool[Array, ""]:
        return self.inside(x.added).done(x.inner)

    @property
    def _depth(self) -> int:
        return 1 + getattr(self.plant, "_depth", 0)

    def _own(self, key: Array) -> Array:
        return jax.random.fold_in(key, np.uint32(2**31 + self._depth))


class Randomized(Wrapper, name="randomized"):
    """`plant` with some of its constants drawn uniformly for each episode. No policy sees them.

    >>> uncertain = jaxctl.Randomized("pendulum", {"mass": (0.5, 1.5)})
    >>> uncertain.variable_names
    ['angle', 'angular_velocity', 'mass']
    """

    ranges: Mapping[str, Any] = setting(help="each constant's name, and its (low, high)")

    def _check_together(self) -> None:
        if not isinstance(self.ranges, Mapping) or not self.ranges:
            raise InputError(f'ranges must be like {{"mass": (0.5, 1.5)}}, not {self.ranges!r:.60}')
        for name, ends in self.ranges.items():
            owner, field = field_at(self.plant, path := self._path(name), "constant")
            if is_static(field, getattr(owner, field.name)):
                raise InputError(f"{name} sets a shape or a branch, so it cannot be random")
            if not isinstance(ends, tuple | list | np.ndarray) or len(ends) != 2:
                raise InputError(f"the range of {name} must be (low, high), not {ends!r:.60}")
            for end in ends:
                require_real(f"the range of {name}", end, {})
                with_overrides(self.plant, {path: end})
            if not is_traced(ends) and np.any(np.greater(*ends)):
                raise InputError(f"the range of {name} must ascend, and {tuple(ends)} does not")
        vars(self)["ranges"] = {
            name: tuple(np.array(end, float) if type(end) in (list, tuple) else end for end in ends)
            for name, ends in sorted(self.ranges.items())
        }

    def _path(self, name: str) -> str:
        """A constant's name reaches through any wrappers."""
        return "plant." * (self._depth - 1) + name

    def begin(self, key: Array) -> dict[str, Array]:
        low, high = ({name: ends[i] for name, ends in self.ranges.items()} for i in (0, 1))
        return self.uniform(key, low, high)

    def inside(self, added: dict[str, Array]) -> Plant:
        return with_overrides(self.plant, {self._path(name): added[name] for name in added})

    def applied(self, added: dict[str, Array], u: Any) -> Any:
        # A policy knows only the nominal inputs, and this episode's may be other ones.
        plant = self.inside(added)
        return plant.allowed(u) if is_traced(plant.actions) else u

    def noise(self, key: Array) -> UInt32[Array, "2"]:
        # The noise may depend on the episode's constants, so `step` draws it.
        return jax.random.key_data(key)

    def step(self, x: WrappedState, u: Array, *noise: Any) -> WrappedState:
        drawn = [draw_noise(self.inside(x.added), to_key(words), real_dtype(x)) for words in noise]
        return super().step(x, u, *drawn)

    def added_names(self) -> list[str]:
        return names_of(self.blank_state.added)


class NoiseTable(Wrapper):
    """`plant` with its noise picked from `samples`, which is faster than some samplers are."""

    samples: Any = None

    def noise(self, key: Array) -> Any:
        row = jax.random.bits(key, dtype=jnp.uint32) % count_rows(self.samples)
        return jax.tree.map(lambda samples: gather(samples, row), self.samples)


class Delayed(Wrapper, name="delayed"):
    """`plant` with dead time: an input takes effect, in `step` and `cost`, `steps` steps later.

    Until then, the plant gets the allowed input that is nearest to zero.

    >>> late = jaxctl.Delayed("pendulum", 2)
    >>> jaxctl.trajectories(late, jaxctl.LinearPolicy([1, 0, 0, 0]), [[0, 0]], 2).states[0, :, 1]
    Array([0., 0., 0.], dtype=float32)
    """

    steps: int = static(1, "the dead time", least=0, most=4096)

    def begin(self, key: Array) -> Any:
        rest = jnp.asarray(self.allowed(0.0))
        long = self.steps > _LONGEST_TUPLE
        return jnp.broadcast_to(rest, (self.steps, *rest.shape)) if long else (rest,) * self.steps

    def applied(self, added: Any, u: Any) -> Any:
        return added[0] if self.steps else u

    def carried(self, added: Any, u: Any) -> Any:
        if self.steps > _LONGEST_TUPLE:
            return jnp.concatenate([added[1:], jnp.asarray(u)[None]])
        return (*added, jnp.asarray(u))[1:]

    def added_names(self) -> list[str]:
        first = sum(name.startswith("queued_input") for name in self.plant.variable_names)
        return [f"queued_input{first + i}" for i in range(count_numbers(self.blank_state.added))]
