"""Running many tiles so that a few long episodes do not keep all the others' lanes waiting.

A tile gives up its unfinished episodes, the stragglers, once waiting for them has wasted half as
many steps as they have taken. They are packed into further tiles, and run again from their starts.
That changes no result, and needs no state to be moved.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxctl.core.backend import fuses_loops
from jaxctl.core.trees import real_dtype, take
from jaxctl.engine.episodes import Episodes, Lane
from jaxctl.engine.tile_row import TileRow

_FEWEST_TILES = 8
# A tile's steps are added up in 32 bits.
_LONGEST_HORIZON = 2**23


def packing_pays(row: TileRow, tiles: int) -> bool:
    """Lanes from one start share one draw of any noise, which packed lanes could not."""
    plant, tiling = row.loop.plant, row.tiling
    by_policy = tiling.starts == 1 and tiles >= _FEWEST_TILES and not tiling.differentiable
    uneven = plant.declares_done and 4 * tiling.burst < row.horizon <= _LONGEST_HORIZON
    return fuses_loops() and by_policy and uneven and not plant.noisy


class _Work(NamedTuple):
    turn: Int[Array, ""]
    found: Episodes
    """[2 x tiles, lanes]: the first pass, and then the stragglers in the order of the queue."""
    queue: Int[Array, " places"]
    """Each straggler's place: its tile x the width + its lane."""
    queued: Int[Array, ""]


def run_packed(row: TileRow, tiles: int) -> Episodes:
    """The totals [tiles, lanes]. Both passes are one loop, so that a step is compiled only once."""
    needed, width, horizon = row.tiles_needed, row.tiling.width, row.horizon
    every_lane = jnp.arange(width, dtype=jnp.int32)

    def run_one(work: _Work) -> _Work:
        again, first = work.turn >= needed, (work.turn - needed) * width
        places = jax.lax.dynamic_slice_in_dim(work.queue, first, width)
        places = jnp.where(again, places, work.turn * width + every_lane)
        used = jnp.where(again, first + every_lane < work.queued, work.turn < row.counts)
        lanes = row.run_mixed(
            *jnp.divmod(places.astype(jnp.uint32), width),
            used,
            ~again,
            lambda now: _worth_going_on(now, again | (2 * now.time > horizon)),
        )
        left = lanes.running & (lanes.time < horizon)

        def enqueue(lane: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            queue, queued = carry
            return _written(queue, queued, work.turn * width + lane), queued + left[lane]

        queue = jax.lax.fori_loop(zero, jnp.int32(width) * left.any(), enqueue, work[2:])
        place = work.turn + again * (tiles - needed)
        return _Work(work.turn + 1, _written(work.found, place, lanes.totals()), *queue)

    zero, queue = jnp.int32(0), jnp.zeros((tiles + 1) * width, jnp.int32)
    kinds = real_dtype(row.loop.policy.theta), jnp.int32, bool
    found = Episodes(*(jnp.zeros((2 * tiles, width), kind) for kind in kinds))
    work = jax.lax.while_loop(
        lambda work: (work.turn - needed) * width < work.queued,
        run_one,
        _Work(zero, found, queue, zero),
    )
    first_pass, second = (
        jax.tree.map(jnp.ravel, take(work.found, half))
        for half in (slice(tiles), slice(tiles, None))
    )
    found = jax.lax.fori_loop(
        0, work.queued, lambda i, found: _written(found, work.queue[i], take(second, i)), first_pass
    )
    return jax.tree.map(lambda leaf: leaf.reshape(tiles, width), found)


def _worth_going_on(lanes: Lane, patient: Bool[Array, ""]) -> Bool[Array, ""]:
    wasted = jnp.where(patient, 0, 2 * (lanes.time - lanes.survived))
    return jnp.where(lanes.running, lanes.time + 1, -wasted).sum() > 0


def _written(arrays: Any, place: Array, values: Any) -> Any:
    def write(array: Array, value: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(array, value, place.astype(jnp.uint32), 0)

    return jax.tree.map(write, arrays, values)
