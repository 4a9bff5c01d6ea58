"""Q-learning on a table."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxctl.box import Box
from jaxctl.engine.online import OnlineLearner, Transition
from jaxctl.errors import SHARE, InputError
from jaxctl.learners.exploration import choose
from jaxctl.lookup import look_up, put
from jaxctl.mesh import Mesh
from jaxctl.plants.base import Plant
from jaxctl.policies.base import pick
from jaxctl.policies.table import TablePolicy
from jaxctl.struct import Real, once, select, static

# `fading` divides the traces, so letting it fall further would cost more than two digits.
_LEAST_FADING = 0.01


class TracedTable(NamedTuple):
    """Q = `base` + `weight` x `credit`, and the trace is `weight` x `fading`.

    A step then touches one entry, however many have a trace, and `settle` folds the factors in.
    The idea is Wiering and Schmidhuber's (Fast Online Q(lambda), 1998).
    """

    base: Float[Array, " entries"]
    weight: Float[Array, " entries"]
    credit: Float[Array, ""]
    fading: Float[Array, ""]


class Entry(NamedTuple):
    place: Int[Array, ""]
    stored: list[Array]
    """The value; or with traces, the base and the weight."""


class TabularQ(OnlineLearner):
    """Q(s, a) += `learning_rate` (r + `discount` max Q(s', .) - Q(s, a)), where r is -cost.

    Q starts at zero, and s is the observation's cell in `grid`, a `Grid` or a `Mesh`. Without
    one, each axis of the plant's `observation_bounds` is cut into `cells`. `trace_decay` is the
    lambda of replacing traces, which an exploring action does not cut. With `symmetric`, each
    update also applies to the cell and the action that the plant's symmetry pairs with these.

    A fixed discount makes a long trial forget the failures before it. With `foresight`, the
    target's horizon 1 / (1 - discount) grows by that much for each step that the trial has lasted.
    """

    limits = dict.fromkeys(
        ("learning_rate", "discount", "trace_decay", "exploration", "foresight"), SHARE
    )

    grid: Any = None
    learning_rate: Real = 0.2
    discount: Real = 0.85
    trace_decay: Real | None = None
    exploration: Real | None = None
    foresight: Real | None = None
    symmetric: bool = static(default=False)
    cells: int | tuple[int, ...] = static(default=8)

    def for_plant(self, plant: Plant) -> "TabularQ":
        if self.grid is not None:
            return self
        return self.replace(grid=Mesh.over(Box(*plant.observation_bounds), self.cells))

    @property
    def burst(self) -> int:
        return 32 if self.trace_decay is None else 16

    @property
    def cpu_tiles(self) -> tuple[int, int]:
        # Traces gain nothing from a wide tile, and a narrow one wastes less on the last agents.
        return 64 if self.trace_decay is None else 16, 64

    def init(self, plant: Plant, key: Any, dtype: DTypeLike) -> Any:
        if self.symmetric and plant.mirror_signs is None:
            raise InputError(f"{type(plant).__name__} declares no symmetry (mirror_signs)")
        # Mirrored entries share one place, so a symmetric table is stored as its lower part.
        entries = self._entries(plant, np.arange(self.grid.size), np)
        table = jnp.zeros(np.max(entries) + 1, dtype)
        if self.trace_decay is None:
            return table
        return TracedTable(table, table, jnp.zeros((), dtype), jnp.ones((), dtype))

    def ready(self, state: Any) -> Any:
        return True if self.trace_decay is None else state.fading >= _LEAST_FADING

    def begin(
        self, plant: Plant, state: Any, observation: Any, new_trial: Any = None
    ) -> list[Entry]:
        """The memory is the current cell's entries, so a step looks up only the next cell's."""
        arrays = [state] if self.trace_decay is None else [state.base, state.weight]
        places = self._entries(plant, once(self.grid.index(observation)))
        return [Entry(place, [look_up(array, place) for array in arrays]) for place in places]

    def act(
        self, plant: Plant, state: Any, memory: list[Entry], observation: Any, key: Array
    ) -> tuple[Array, Any]:
        action = choose([self._value(state, entry) for entry in memory], self.exploration, key)
        return pick(plant.choices, action), jax.tree.map(lambda *row: pick(row, action), *memory)

    def update(
        self, plant: Plant, state: Any, memory: list[Entry], transition: Transition
    ) -> tuple[Any, list[Entry]]:
        taken, live = transition.note, transition.live
        ahead = self.begin(plant, state, transition.next_observation)
        best = functools.reduce(jnp.maximum, [self._value(state, entry) for entry in ahead])
        discount = self.discount
        if self.foresight is not None:
            age = transition.step.astype(best.dtype)
            discount = 1 - (1 - discount) / (1 + age * (self.foresight * (1 - discount)))
        target = jnp.where(transition.done, 0, discount * best) - transition.cost
        value = self._value(state, taken)
        change = once(jnp.where(live, self.learning_rate * (target - value), 0))
        if self.trace_decay is None:
            stored = [value + change]
            state = put(state, taken.place, stored[0])
        else:
            weight = 1 / state.fading
            stored = select(live, [value - weight * state.credit, weight], taken.stored)
            state = TracedTable(
                put(state.base, taken.place, stored[0]),
                put(state.weight, taken.place, stored[1]),
                state.credit + change * state.fading,
                jnp.where(live, state.fading * (self.discount * self.trace_decay), state.fading),
            )
        written = Entry(taken.place, stored)
        return state, [select(entry.place == taken.place, written, entry) for entry in ahead]

    def settle(
        self,
        plant: Plant,
        state: Any,
        memory: Any,
        burst: Transition,
        observation: Any,
        over: Array,
    ) -> Any:
        if self.trace_decay is None:
            return state
        base = state.base + state.weight * state.credit
        weight = state.weight * jnp.where(over, 0, state.fading)
        return TracedTable(base, weight, jnp.zeros_like(state.credit), jnp.ones_like(state.fading))

    def theta(self, plant: Plant, state: Any) -> Float[Array, "cells actions"]:
        entries = np.stack(self._entries(plant, np.arange(self.grid.size), np), 1)
        return (state if self.trace_decay is None else state.base)[entries]

    def policy(self, plant: Plant, theta: Float[Array, "cells actions"]) -> TablePolicy:
        return TablePolicy(theta, self.for_plant(plant).grid, plant.choices)

    def _entries(self, plant: Plant, cell: Any, xp: Any = jnp) -> list[Int[Array, ""]]:
        """Where each action's value in `cell` is stored."""
        count = len(plant.choices)
        own = [cell * count + action for action in range(count)]
        if not self.symmetric or plant.mirror_signs is None:
            return own
        last = self.grid.mirror(cell, plant.mirror_signs) * count + count - 1
        return [xp.minimum(entry, last - action) for action, entry in enumerate(own)]

    def _value(self, state: Any, entry: Entry) -> Array:
        if self.trace_decay is None:
            return entry.stored[0]
        return entry.stored[0] + entry.stored[1] * state.credit
