"""One set of parameters for each cell of a grid."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxctl.errors import InputError
from jaxctl.grid import Grid
from jaxctl.policies.base import Policy
from jaxctl.struct import static


class PartitionedPolicy(Policy):
    """Acts as `local` would with `theta[cell]`. `local.theta` is ignored.

    The cell is the current observation's, or with `latched` the episode's first.
    """

    local: Policy
    grid: Grid
    latched: bool = static(default=False)

    def _in_cell(self, cell: Array) -> Policy:
        theta = jnp.asarray(self.theta)
        if len(theta) != self.grid.size:
            raise InputError(f"theta has {len(theta)} rows for a grid of {self.grid.size} cells")
        return self.local.replace(theta=theta.at[cell].get(mode="promise_in_bounds"))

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
