"""How episodes are packed into tiles: the lanes that step together and stop together.

In a search, a tile's shape follows from the back end and the job, never from the number of
restarts or devices. Rounding can change with shape, so this is what keeps a restart's result the
same in any company.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxctl.struct import on_cpu

# Four of the widest vectors. Narrower loops are not vectorised, and wider ones spill registers.
CPU_WIDTH = 64
_ACCELERATOR_WIDTH = 2**17
_ACCELERATOR_AGENTS = 2**12, 2**16
# From here on, a lone restart would lose too much by carrying 63 idle lanes through every start.
_MANY_STARTS = 1024


class Tiling(NamedTuple):
    """A tile runs `policies` policies from `starts` starts each. Policies are adjacent lanes."""

    policies: int
    starts: int
    burst: int
    """Steps between two checks of whether the tile is done."""
    unroll: int
    """Steps written out in a row, which saves an accelerator its kernel launches."""

    @property
    def width(self) -> int:
        return self.policies * self.starts


def plan_tiles(starts: int, policies: int | None = None) -> Tiling:
    """The tiling for `starts` starts a policy. Give `policies` only if it may change the shape."""
    if not on_cpu():
        along = min(starts, _ACCELERATOR_WIDTH)
        across = min(_ACCELERATOR_WIDTH // along, policies or _ACCELERATOR_WIDTH)
        # Each check is a round trip to the host, so an ordinary horizon gets none.
        return Tiling(across, along, burst=1000, unroll=20)
    # Like policies take like times from one start, so a tile of them wastes few steps.
    if policies is None:
        by_policy = starts < _MANY_STARTS
    else:
        by_policy = _fill(policies) >= 0.75 * _fill(starts)
    across = CPU_WIDTH if by_policy else 1
    return Tiling(across, CPU_WIDTH // across, burst=10, unroll=1)


def agents_per_tile(on_a_core: int, agents: int = 1) -> int:
    """An accelerator needs its wide tile to be kept busy, but few agents would leave that empty."""
    narrow, wide = _ACCELERATOR_AGENTS
    return on_a_core if on_cpu() else wide if agents >= wide else narrow


def _fill(lanes: int) -> float:
    return lanes / round_up(lanes, CPU_WIDTH)


def round_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


def in_groups(rows: Array, size: int, multiple: int = 1) -> Array:
    """Split the first axis into groups of `size`, and their number into a multiple of `multiple`.

    Padding repeats the last row, which is valid input if any row is.
    """
    missing = round_up(len(rows), size * multiple) - len(rows)
    if missing:
        rows = jnp.concatenate([rows, jnp.broadcast_to(rows[-1], (missing, *rows.shape[1:]))])
    return rows.reshape(len(rows) // size, size, *rows.shape[1:])


def to_tiles(grid: Array, tiling: Tiling) -> Array:
    """[policies or 1, starts, ...] to [tiles, ..., lanes]: each variable contiguous over lanes."""
    tiles = in_groups(jnp.moveaxis(grid, 0, 1), tiling.starts)
    shape = (len(tiles), tiling.starts, tiling.policies, *grid.shape[2:])
    lanes = jnp.broadcast_to(tiles, shape).reshape(len(tiles), tiling.width, *grid.shape[2:])
    return jnp.moveaxis(lanes, 1, -1)


def policies_to_lanes(own: Any, tiling: Tiling) -> Any:
    """[policies, ...] to [..., lanes]; or to [...] where all of a tile's lanes share one policy."""
    if tiling.policies == 1:
        return jax.tree.map(lambda leaf: leaf[0], own)
    return jax.tree.map(lambda leaf: to_tiles(leaf[:, None], tiling)[0], own)
