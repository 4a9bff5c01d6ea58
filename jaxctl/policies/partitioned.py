"""One set of parameters for each cell of a grid."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxctl.core.backend import compute_once, gather
from jaxctl.core.errors import InputError
from jaxctl.core.fields import setting, static
from jaxctl.core.grid import Grid
from jaxctl.core.mesh import Mesh
from jaxctl.policies.base import Policy, require_length


class PartitionedPolicy(Policy, name="partitioned"):
    """Acts as `local` would with `theta[cell]`, where the cell is the observation's."""

    local: Policy = setting(help="the rule in each cell, whose own theta is ignored")
    grid: Grid | Mesh = setting(help="the cells")
    latched: bool = static(False, "keep to the cell in which the episode began")

    def _in_cell(self, cell: Array) -> Policy:
        require_length(self, self.grid.size)
        table, cell = jnp.asarray(self.theta), compute_once(cell)
        # A look-up for each parameter vectorises better than one for the row.
        columns = table.reshape(len(table), -1).T
        row = [gather(column, cell) for column in columns]
        return self.local.replace(
            theta=row if table.ndim == 2 else jnp.stack(row).reshape(table.shape[1:])
        )

    def act(self, observation: Any) -> Array:
        if self.latched:
            raise InputError("a latched policy has a memory: call begin, then step")
        return self._in_cell(self.grid.index(observation)).act(observation)

    def begin(self, observation: Any) -> tuple[Any, Any]:
        first = self._in_cell(self.grid.index(observation))
        return first.theta if self.latched else (), first.begin(observation)

    def step(self, memory: tuple[Any, Any], observation: Any) -> tuple[Any, Array]:
        first_theta, local_memory = memory
        if self.latched:
            local = self.local.replace(theta=first_theta)
        else:
            local = self._in_cell(self.grid.index(observation))
        local_memory, u = local.step(local_memory, observation)
        return (first_theta, local_memory), u
