"""How episodes are packed into tiles: the lanes that step together and stop together.

In a search, a tile's shape follows from the back end and the job, never from the number of
restarts or devices. Rounding can change with the shape, so this makes each restart reproducible.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxctl.core import backend
from jaxctl.core.trees import in_groups, round_up, take

# Four of the widest vectors. Narrower loops are not vectorised, and wider ones spill registers.
CPU_WIDTH = 64
ACCELERATOR_WIDTH = 2**17
# From here on, a lone restart would lose too much by carrying 63 idle lanes through every start.
_MANY_STARTS = 1024
# Each lane of a mixed tile has a copy of its policy's parameters, so large ones get a tile each.
_LARGE_THETA = 4096
# A gradient stores and fetches states, which XLA vectorises only in a wider tile. A larger theta's
# copies would then not stay in the cache.
_GRADIENT_WIDTH, _SMALL_THETA = 256, 32
# What one block of rows may take, padding included: on a core, and on an accelerator.
_CPU_BYTES, _ACCELERATOR_BYTES = 2**22, 2**26


class Tiling(NamedTuple):
    """A tile runs `policies` policies from `starts` starts each. Policies are adjacent lanes."""

    policies: int
    starts: int
    burst: int
    """Steps between two checks of whether the tile is done."""
    unroll: int
    """Steps written out in a row, which saves an accelerator its kernel launches."""
    differentiable: bool = False

    @property
    def width(self) -> int:
        return self.policies * self.starts


def plan_tiles(starts: int, theta_size: int, policies: int | None = None) -> Tiling:
    """The tiling for `starts` starts a policy. Give `policies` only if it may change the shape."""
    if not backend.on_cpu():
        along = min(starts, ACCELERATOR_WIDTH)
        lanes = min(ACCELERATOR_WIDTH, _ACCELERATOR_BYTES // (4 * theta_size))
        across = max(1, min(lanes // along, policies or lanes))
        # Each check is a round trip to the host, so an ordinary horizon gets none.
        return Tiling(across, along, burst=1000, unroll=20)
    # Similar policies finish at about the same time from the same start, which wastes few steps.
    mixed = starts < _MANY_STARTS if policies is None else _fill(policies) >= 0.75 * _fill(starts)
    across = CPU_WIDTH if mixed and theta_size <= _LARGE_THETA else 1
    return Tiling(across, CPU_WIDTH // across, burst=10, unroll=1)


def for_gradients(tiling: Tiling, starts: int, theta_size: int, alone: bool = False) -> Tiling:
    """`tiling`, made so that JAX can differentiate it. A policy that is `alone` fills the tile."""
    tiling = plan_tiles(starts, _LARGE_THETA + 1, 1) if alone else tiling
    if tiling.starts == CPU_WIDTH and starts >= 2 * _GRADIENT_WIDTH and theta_size <= _SMALL_THETA:
        tiling = tiling._replace(starts=_GRADIENT_WIDTH)
    return tiling._replace(differentiable=True)


def _fill(lanes: int) -> float:
    return lanes / round_up(lanes, CPU_WIDTH)


def rows_per_block(on_a_core: int, on_an_accelerator: int, row_bytes: int, rows: int) -> int:
    """As many rows as keep a device busy, or fewer where padding them out would waste memory."""
    if backend.on_cpu():
        wanted, affordable = on_a_core, _CPU_BYTES // row_bytes
    else:
        # Within 2^31 bytes, no index into a block's tables can overflow.
        needed = max(_ACCELERATOR_BYTES // row_bytes, rows)
        wanted, affordable = on_an_accelerator, min(needed, 2**31 // row_bytes)
    return wanted if affordable >= wanted else 2 ** max(0, affordable.bit_length() - 1)


def to_tiles(grid: Array, tiling: Tiling) -> Array:
    """[policies or 1, starts, ...] to [tiles, ..., lanes]: each variable contiguous over lanes."""
    tiles = in_groups(jnp.moveaxis(grid, 0, 1), tiling.starts)
    shape = (len(tiles), tiling.starts, tiling.policies, *grid.shape[2:])
    lanes = jnp.broadcast_to(tiles, shape).reshape(len(tiles), tiling.width, *grid.shape[2:])
    return jnp.moveaxis(lanes, 1, -1)


def policies_to_lanes(values: Any, tiling: Tiling) -> Any:
    """[policies, ...] to [..., lanes]; or to [...] where all of a tile's lanes share one policy."""
    if tiling.policies == 1:
        return take(values, 0)
    return jax.tree.map(lambda leaf: to_tiles(leaf[:, None], tiling)[0], values)
