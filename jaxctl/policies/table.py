"""Acting greedily on a table of action values."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxctl.errors import InputError
from jaxctl.grid import Grid
from jaxctl.lookup import look_up
from jaxctl.mesh import Mesh
from jaxctl.policies.base import Policy, greedy, pick
from jaxctl.struct import once


class TablePolicy(Policy):
    """Takes the action with the highest `theta[cell, action]`. A tie goes to the last action."""

    grid: Grid | Mesh
    actions: Sequence[Any]

    def act(self, observation: Any) -> Array:
        return self.step(self.begin(observation), observation)[1]

    def begin(self, observation: Any) -> Any:
        """The memory is each cell's input, so that a step needs one look-up."""
        table, shape = jnp.asarray(self.theta), (self.grid.size, len(self.actions))
        if table.shape != shape:
            raise InputError(f"the table must have shape {shape}, not {table.shape}")
        return jax.vmap(pick, (None, 0))(self.actions, greedy(list(table.T)))

    def step(self, memory: Any, observation: Any) -> tuple[Any, Array]:
        return memory, once(look_up(memory, once(self.grid.index(observation))))
