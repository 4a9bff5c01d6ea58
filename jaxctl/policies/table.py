"""Acting greedily on a table of action values."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxctl.core.backend import compute_once, look_up
from jaxctl.core.choosing import greedy, pick
from jaxctl.core.errors import InputError
from jaxctl.core.fields import setting
from jaxctl.core.grid import Grid
from jaxctl.core.mesh import Mesh
from jaxctl.policies.base import Policy

# Up to this size, choosing every cell's input once costs less than choosing at each step.
_SMALL_TABLE = 1024


class TablePolicy(Policy, name="table"):
    """Takes the action with the highest `theta[cell, action]`. A tie goes to the last action."""

    grid: Grid | Mesh = setting(help="the cells")
    actions: Sequence[Any] = setting(help="the input that each column stands for")

    def act(self, observation: Any) -> Array:
        table, count = self._table().ravel(), len(self.actions)
        first = compute_once(self.grid.index(observation)) * count
        return pick(self.actions, greedy([look_up(table, first + i) for i in range(count)]))

    def begin(self, observation: Any) -> Any:
        """A small table's memory is each cell's input, so that a step needs one look-up."""
        if self.grid.size > _SMALL_TABLE:
            return ()
        return jax.vmap(pick, (None, 0))(self.actions, greedy(list(self._table().T)))

    def step(self, memory: Any, observation: Any) -> tuple[Any, Array]:
        if self.grid.size > _SMALL_TABLE:
            return memory, self.act(observation)
        return memory, compute_once(look_up(memory, compute_once(self.grid.index(observation))))

    def _table(self) -> Float[Array, "cells actions"]:
        table, shape = jnp.asarray(self.theta), (self.grid.size, len(self.actions))
        if table.shape != shape:
            raise InputError(f"the table must have shape {shape}, not {table.shape}")
        return table
