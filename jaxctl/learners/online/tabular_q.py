"""Q-learning on a table."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxctl.core.backend import compute_once, look_up, put, scatter
from jaxctl.core.choosing import pick
from jaxctl.core.errors import InputError
from jaxctl.core.fields import setting, static
from jaxctl.core.grid import Grid, is_symmetric
from jaxctl.core.mesh import MOST_CELLS, Mesh
from jaxctl.core.struct import Real
from jaxctl.core.trees import is_traced, select
from jaxctl.learners.online.base import OnlineLearner, Transition
from jaxctl.learners.online.exploration import choose
from jaxctl.plants.base import Plant
from jaxctl.policies.table import TablePolicy

# `fading` divides the traces, so letting it fall further would cost more than two digits.
_LEAST_FADING = 0.01
# Past this many entries, visiting those of the last steps costs less than visiting them all.
_LARGE_TABLE, _TRACE_STEPS = 8192, 512


class TracedTable(NamedTuple):
    """Q = `base` + `weight` x `credit`, and the trace is `weight` x `fading`.

    A step then touches one entry, however many have a trace, and `end_burst` folds the factors in.
    The idea is Wiering and Schmidhuber's (Fast Online Q(lambda), 1998).
    """

    base: Float[Array, " entries"]
    weight: Float[Array, " entries"]
    credit: Float[Array, ""]
    fading: Float[Array, ""]
    recent: Int[Array, " steps"] | None
    """In a large table, the entries of the last steps: the only ones that have a trace."""


class Entry(NamedTuple):
    place: Int[Array, ""]
    stored: list[Array]
    """The value; or with traces, the base and the weight."""


class TabularQ(OnlineLearner, name="tabular"):
    """Q(s, a) += `learning_rate` (r + `discount` max Q(s', .) - Q(s, a)), where r is -cost.

    Q starts at zero, and s is the observation's cell. Traces are replacing ones, which an exploring
    action does not cut; in a table of over 8,192 entries they end after 512 steps.

    A fixed discount makes a long trial forget the failures before it. With `foresight`, the
    target's horizon 1 / (1 - discount) grows by that much for each step that the trial has lasted.
    """

    grid: Grid | Mesh | None = setting(None, "the cells; by default, `cells` of equal size")
    learning_rate: Real = setting(0.2, "the size of an update", least=0, most=1)
    discount: Real = setting(0.99, "the weight of the next step's value", least=0, most=1)
    trace_decay: Real | None = setting(
        None, "lambda: how far back an error reaches", least=0, most=1
    )
    exploration: Real | None = setting(0.1, "the chance of a random action", least=0, most=1)
    foresight: Real | None = setting(None, "the horizon's growth in a step", least=0, most=1)
    symmetric: bool = static(False, "apply each update to the mirrored cell and action too")
    cells: int | tuple[int, ...] | None = static(
        None, "on each axis; by default 8, or one for each value of an integer", most=MOST_CELLS
    )

    @classmethod
    def paper(cls, grid: Grid | Mesh, **changes: Any) -> "TabularQ":
        """Greedy, with the cart-pole page's discount. `changes` are other fields."""
        return cls(grid, discount=0.85, exploration=None).replace(**changes)

    def for_plant(self, plant: Plant) -> "TabularQ":
        if self.grid is not None:
            return self
        return self.replace(grid=plant.observation_mesh(self.cells, default=8))

    def require_fit(self, plant: Plant) -> None:
        if not self.symmetric:
            return
        if plant.mirror_signs is None:
            raise InputError(f"{type(plant).__name__} declares no symmetry (mirror_signs)")
        self.for_plant(plant)._cells.require_symmetric(plant.mirror_signs)
        if not is_traced(plant.choices) and not is_symmetric(np.asarray(plant.choices)):
            raise InputError("symmetric=True needs actions that are symmetric about zero")

    @property
    def burst(self) -> int:
        return 32 if self.trace_decay is None else 16

    @property
    def _cells(self) -> Any:
        return self.grid

    def init(self, plant: Plant, key: Any, dtype: DTypeLike) -> Any:
        # Mirrored entries share one place, so a symmetric table is stored as its lower part.
        entries = np.max(self._entries(plant, np.arange(self._cells.size), np)) + 1
        table = jnp.zeros(entries, dtype)
        if self.trace_decay is None:
            return table
        recent = jnp.zeros(_TRACE_STEPS, jnp.int32) if entries > _LARGE_TABLE else None
        return TracedTable(table, table, jnp.zeros((), dtype), jnp.ones((), dtype), recent)

    def ready(self, state: Any) -> Any:
        return True if self.trace_decay is None else state.fading >= _LEAST_FADING

    def begin(
        self, plant: Plant, state: Any, observation: Any, new_trial: Any = None
    ) -> list[Entry]:
        """The memory is the current cell's entries, so a step looks up only the next cell's."""
        arrays = [state] if self.trace_decay is None else [state.base, state.weight]
        places = self._entries(plant, compute_once(self._cells.index(observation)))
        return [Entry(place, [look_up(array, place) for array in arrays]) for place in places]

    def act(
        self, plant: Plant, state: Any, memory: list[Entry], observation: Any, key: Array
    ) -> tuple[Array, Any]:
        action = choose([self._value(state, entry) for entry in memory], self.exploration, key)
        return pick(plant.choices, action), jax.tree.map(lambda *row: pick(row, action), *memory)

    def update(
        self, plant: Plant, state: Any, memory: list[Entry], transition: Transition
    ) -> tuple[Any, list[Entry]]:
        taken, live = transition.decision, transition.live
        ahead = self.begin(plant, state, transition.next_observation)
        best = functools.reduce(jnp.maximum, [self._value(state, entry) for entry in ahead])
        discount = self.discount
        if self.foresight is not None:
            age = transition.step.astype(best.dtype)
            discount = 1 - (1 - discount) / (1 + age * (self.foresight * (1 - discount)))
        target = jnp.where(transition.done, 0, discount * best) - transition.cost
        value = self._value(state, taken)
        change = compute_once(jnp.where(live, self.learning_rate * (target - value), 0))
        if self.trace_decay is None:
            stored = [value + change]
            state = put(state, taken.place, stored[0])
        else:
            weight = 1 / state.fading
            stored = select(live, [value - weight * state.credit, weight], taken.stored)
            state = state._replace(
                base=put(state.base, taken.place, stored[0]),
                weight=put(state.weight, taken.place, stored[1]),
                credit=state.credit + change * state.fading,
                fading=state.fading * jnp.where(live, self.discount * self.trace_decay, 1),
            )
        written = Entry(taken.place, stored)
        return state, [select(entry.place == taken.place, written, entry) for entry in ahead]

    def end_burst(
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
        fading, recent = jnp.where(over, 0, state.fading), state.recent
        if recent is None:
            base, weight = state.base + state.weight * state.credit, state.weight * fading
        else:
            places = jnp.concatenate([recent, burst.decision.place])
            weights, kept = look_up(state.weight, places), slice(-_TRACE_STEPS, None)
            base = scatter(state.base, places, look_up(state.base, places) + weights * state.credit)
            # The oldest steps lose their traces, unless a later step took the same entry.
            cleared = jnp.where(burst.live[0], 0, weights[: self.burst])
            weight = scatter(state.weight, places[: self.burst], cleared)
            weight = scatter(weight, places[kept], weights[kept] * fading)
            recent = jnp.where(burst.live[0], places[kept], recent)
        return TracedTable(
            base, weight, jnp.zeros_like(state.credit), jnp.ones_like(state.fading), recent
        )

    def theta(self, plant: Plant, state: Any) -> Float[Array, "cells actions"]:
        table = state if self.trace_decay is None else state.base
        if not self.symmetric:
            return table.reshape(self._cells.size, -1)
        return table[jnp.stack(self._entries(plant, jnp.arange(self._cells.size)), 1)]

    def policy(self, plant: Plant, theta: Float[Array, "cells actions"]) -> TablePolicy:
        return TablePolicy(theta, self.for_plant(plant)._cells, plant.choices)

    def _entries(self, plant: Plant, cell: Any, xp: Any = jnp) -> list[Int[Array, ""]]:
        """Where each action's value in `cell` is stored."""
        count = len(plant.choices)
        plain = [cell * count + action for action in range(count)]
        if not self.symmetric or plant.mirror_signs is None:
            return plain
        last = self._cells.mirror(cell, plant.mirror_signs) * count + count - 1
        return [xp.minimum(entry, last - action) for action, entry in enumerate(plain)]

    def _value(self, state: Any, entry: Entry) -> Array:
        if self.trace_decay is None:
            return entry.stored[0]
        return entry.stored[0] + entry.stored[1] * state.credit
