"""Q-learning on a table."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxctl.core.backend import compute_once, look_up, on_cpu, put, scatter
from jaxctl.core.choosing import pick
from jaxctl.core.errors import InputError
from jaxctl.core.fields import setting, static
from jaxctl.core.grid import Grid, is_symmetric
from jaxctl.core.mesh import MOST_CELLS, Mesh
from jaxctl.core.struct import Real
from jaxctl.core.trees import is_traced, select
from jaxctl.learners.online.base import OnlineLearner, Transition
from jaxctl.learners.online.exploration import NO_DRAW, choose, next_draw
from jaxctl.learners.online.returns import lambda_returns
from jaxctl.plants.base import Plant
from jaxctl.policies.table import TablePolicy

# `fading` divides the traces, so letting it fall further would cost more than two digits.
_LEAST_FADING = 0.01
# Past this many entries, visiting those of the last steps costs less than visiting them all.
_LARGE_TABLE, _TRACE_STEPS = 8192, 512
# By default, a table has at most this many cells on an axis, and this many in all.
_AXIS_CELLS, _ALL_CELLS = 32, 2**16
# Earlier steps take less of the return of an action that was only explored.
_EXPLORING_DECAY = 0.7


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


class Decision(NamedTuple):
    taken: Entry
    best: Float[Array, ""]
    """The highest Q at this step."""
    draw: Float[Array, ""]


class Memory(NamedTuple):
    row: list[Entry]
    """The current cell's entries, so that a step looks up only the next cell's."""
    draw: Any
    unwritten: list[Entry]
    """On an accelerator, the burst's updates wait here, since each write is a kernel launch."""


def _latest(entry: Entry, updates: list[Entry]) -> Entry:
    """`entry` as the last of `updates` to its place left it."""
    for place, stored in updates:
        entry = Entry(entry.place, select(entry.place == place, stored, entry.stored))
    return entry


class TabularQ(OnlineLearner, name="tabular"):
    """Q(s, a) += `learning_rate` (target - Q(s, a)), where s is the observation's cell.

    Q starts at zero. By default it learns after every 32 steps, from their lambda-returns, and an
    entry that is still zero takes its target whole. This suits coarse cells.

    With a `trace_decay`, or with no `return_decay`, it learns at every step, and the target is
    `discount` max Q(s', .) - cost. Traces are replacing ones, which an exploring action does not
    cut; in a table of over 8,192 entries they end after 512 steps.

    A fixed discount makes a long trial forget the failures before it. With `foresight`, the
    target's horizon 1 / (1 - discount) grows by that much for each step that the trial has lasted.
    """

    grid: Grid | Mesh | None = setting(None, "the cells; by default, `cells` of equal size")
    learning_rate: Real = setting(0.05, "the size of an update", least=0, most=1)
    discount: Real = setting(0.99, "the weight of the next step's value", least=0, most=1)
    trace_decay: Real | None = setting(
        None, "lambda: how far back an error reaches", least=0, most=1
    )
    exploration: Real | None = setting(0.25, "the chance of a random action", least=0, most=1)
    foresight: Real | None = setting(None, "the horizon's growth in a step", least=0, most=1)
    symmetric: bool = static(False, "apply each update to the mirrored cell and action too")
    cells: int | tuple[int, ...] | None = static(
        None,
        "on each axis; by default up to 32, or one for each value of an integer",
        most=MOST_CELLS,
    )
    return_decay: Real | None = setting(
        0.95, "lambda of the returns, if it has no traces", least=0, most=1
    )
    persistence: Real | None = setting(
        0.95,
        "the chance that a step explores, or does not, just as the last one did",
        least=0,
        most=1,
    )

    @classmethod
    def paper(cls, grid: Grid | Mesh, **changes: Any) -> "TabularQ":
        """The cart-pole page's learner: greedy, and step by step. `changes` are other fields."""
        page = cls(grid, 0.2, 0.85, exploration=None, return_decay=None, persistence=None)
        return page.replace(**changes)

    def for_plant(self, plant: Plant) -> "TabularQ":
        if self.grid is not None:
            return self
        coarsest = plant.observation_mesh(self.cells, default=1)
        real_axes = coarsest.shape.count(1)
        # An even count puts a cut in the middle, where the best action often changes.
        fitting = (
            n for n in range(_AXIS_CELLS, 2, -2) if coarsest.size * n**real_axes <= _ALL_CELLS
        )
        return self.replace(grid=plant.observation_mesh(self.cells, default=next(fitting, 2)))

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
    def _by_returns(self) -> bool:
        return self.trace_decay is None and self.return_decay is not None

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

    def begin(self, plant: Plant, state: Any, observation: Any, new_trial: Array) -> Memory:
        row = self._row(plant, state, observation)
        return Memory(row, NO_DRAW, [] if on_cpu() or self._by_returns else row[:1] * self.burst)

    def act(
        self, plant: Plant, state: Any, memory: Memory, observation: Any, key: Array
    ) -> tuple[Array, Decision]:
        draw = next_draw(memory.draw, self.persistence, key)
        action = choose([self._value(state, entry) for entry in memory.row], self.exploration, draw)
        taken = jax.tree.map(lambda *row: pick(row, action), *memory.row)
        return pick(plant.choices, action), Decision(taken, self._best(state, memory.row), draw)

    def update(
        self, plant: Plant, state: Any, memory: Memory, transition: Transition
    ) -> tuple[Any, Memory]:
        (taken, _, draw), live = transition.decision, transition.live
        ahead = self._row(plant, state, transition.next_observation)
        if self._by_returns:
            return state, Memory(ahead, draw, [])
        ahead = [_latest(entry, memory.unwritten) for entry in ahead]
        future = self._discount(transition) * self._best(state, ahead)
        target = jnp.where(transition.done, 0, future) - transition.cost
        value = self._value(state, taken)
        change = compute_once(jnp.where(live, self.learning_rate * (target - value), 0))
        if self.trace_decay is None:
            stored = [value + change]
        else:
            weight = 1 / state.fading
            stored = select(live, [value - weight * state.credit, weight], taken.stored)
            state = state._replace(
                credit=state.credit + change * state.fading,
                fading=state.fading * jnp.where(live, self.discount * self.trace_decay, 1),
            )
        update = Entry(taken.place, stored)
        row = [_latest(entry, [update]) for entry in ahead]
        if memory.unwritten:
            return state, Memory(row, draw, [*memory.unwritten[1:], update])
        return self._write(put, state, update), Memory(row, draw, [])

    def end_burst(
        self,
        plant: Plant,
        state: Any,
        memory: Any,
        burst: Transition,
        observation: Any,
        over: Array,
    ) -> Any:
        if self._by_returns:
            last_best = self._best(state, self._row(plant, state, observation))
            return self._learn_returns(state, burst, last_best)
        if memory.unwritten:
            updates = jax.tree.map(lambda *steps: jnp.stack(steps), *memory.unwritten)
            state = self._write(scatter, state, _latest(updates, memory.unwritten))
        if self.trace_decay is None:
            return state
        fading, recent = jnp.where(over, 0, state.fading), state.recent
        if recent is None:
            base, weight = state.base + state.weight * state.credit, state.weight * fading
        else:
            places = jnp.concatenate([recent, burst.decision.taken.place])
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

    def _learn_returns(self, table: Array, burst: Transition, last_best: Array) -> Array:
        def learned(value: Array, target: Array, live: Array) -> Array:
            # Zero is a hopeful or a gloomy guess by the cost's sign alone, so none of it is kept.
            moved = jnp.where(value == 0, target, value + self.learning_rate * (target - value))
            return compute_once(jnp.where(live, moved, value))

        def in_table(table: Array, step: tuple[Array, Array, Array]) -> tuple[Array, None]:
            return put(table, step[0], learned(look_up(table, step[0]), *step[1:])), None

        def in_copies(values: Array, step: tuple[Array, Array, Array]) -> tuple[Array, None]:
            return learned(values, step[1], step[2] & (places == step[0])), None

        places, (values,) = burst.decision.taken
        decay: Any = self.return_decay
        decay = jnp.where(values < burst.decision.best, _EXPLORING_DECAY * decay, decay)
        returns = lambda_returns(burst, last_best, self._discount(burst), decay)
        steps = places, returns, burst.live
        if on_cpu():
            return jax.lax.scan(in_table, table, steps, reverse=True)[0]
        # Each step's copy of its entry takes every update to that entry, and one write stores all.
        values = jax.lax.scan(in_copies, values, steps, reverse=True, unroll=True)[0]
        return scatter(table, places, values)

    def _write(self, write: Callable, state: Any, entry: Entry) -> Any:
        if self.trace_decay is None:
            return write(state, entry.place, entry.stored[0])
        return state._replace(
            base=write(state.base, entry.place, entry.stored[0]),
            weight=write(state.weight, entry.place, entry.stored[1]),
        )

    def _discount(self, transition: Transition) -> Real:
        if self.foresight is None:
            return self.discount
        age, loss = transition.step.astype(transition.cost.dtype), 1 - self.discount
        return 1 - loss / (1 + age * (self.foresight * loss))

    def _row(self, plant: Plant, state: Any, observation: Any) -> list[Entry]:
        arrays = [state] if self.trace_decay is None else [state.base, state.weight]
        places = self._entries(plant, compute_once(self._cells.index(observation)))
        return [Entry(place, [look_up(array, place) for array in arrays]) for place in places]

    def _best(self, state: Any, row: list[Entry]) -> Array:
        return functools.reduce(jnp.maximum, [self._value(state, entry) for entry in row])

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
