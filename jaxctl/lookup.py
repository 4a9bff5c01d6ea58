"""Reading and writing one entry of one lane's table, in the form that XLA runs fastest in a tile.

Indices are not checked: they must come from a grid that matches the table.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxctl.struct import fuses_loops, on_cpu

_UNCHECKED: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def _join_lanes(table: Array, index: Array) -> tuple[Array, Array]:
    """All lanes' tables end to end: one index a lane is cheaper than the two that `vmap` makes."""
    offsets = jnp.arange(len(table), dtype=jnp.int32).reshape(-1, *[1] * (index.ndim - 1))
    return table.reshape(-1, *table.shape[2:]), index + offsets * table.shape[1]


def _each_lane(lanes: int, batched: Sequence[bool], *arrays: Array) -> list[Array]:
    pairs = zip(batched, arrays, strict=True)
    return [
        array if own else jnp.broadcast_to(array, (lanes, *array.shape)) for own, array in pairs
    ]


@jax.custom_batching.custom_vmap
def look_up(table: Array, index: Int[Array, "*shape"]) -> Array:
    """`table[index]`."""
    return table.at[index].get(**_UNCHECKED)


@look_up.def_vmap
def _look_up_lanes(lanes: int, batched: list[bool], table: Array, index: Array) -> Any:
    if not batched[0]:
        return look_up(table, index), True
    (index,) = _each_lane(lanes, batched[1:], index)
    return look_up(*_join_lanes(table, index)), True


@jax.custom_batching.custom_vmap
def put(table: Array, index: Int[Array, "*shape"], value: Array) -> Array:
    """`table` with `value` at `index`. Lanes write to their own tables, so none contend."""
    return table.at[index].set(value, unique_indices=True, **_UNCHECKED)


@put.def_vmap
def _put_lanes(lanes: int, batched: list[bool], *arrays: Array) -> Any:
    table, index, value = _each_lane(lanes, batched, *arrays)
    joined, index = _join_lanes(table, index)
    if fuses_loops() or not on_cpu() or index.ndim > 1:
        return put(joined, index, value).reshape(table.shape), True

    # An older XLA compiles no loop that scatters to one kernel, but it does a loop of writes.
    def write(lane: Array, joined: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(
            joined, value[lane], index[lane].astype("uint32"), 0
        )

    return jax.lax.fori_loop(0, lanes, write, joined).reshape(table.shape), True
