"""Spreading independent blocks of work over every core or GPU."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxctl.engine.tiling import in_groups

T = TypeVar("T")
_AXIS = "jaxctl_blocks"
_SMALL_BYTES = 256


@functools.cache
def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), (_AXIS,))


def _already_split() -> bool:
    """Inside the caller's own `shard_map`, the devices are taken."""
    return bool(jax.sharding.get_abstract_mesh().manual_axes)


def replicate(tree: T) -> T:
    """Put concrete arrays on every device, so that where they were causes no clash or recompile."""
    if _already_split():
        return tree
    everywhere, wide = NamedSharding(_mesh(), PartitionSpec()), jax.enable_x64.value

    def place(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray | np.generic) and leaf.nbytes <= _SMALL_BYTES:
            return _place_small(leaf.tobytes(), leaf.dtype, leaf.shape, wide)
        placed = isinstance(leaf, jax.core.Tracer) or getattr(leaf, "sharding", None) == everywhere
        return leaf if placed else jax.device_put(leaf, everywhere)

    return jax.tree.map(place, tree)


@functools.lru_cache(maxsize=1024)
def _place_small(content: bytes, dtype: np.dtype, shape: tuple[int, ...], wide: bool) -> jax.Array:
    """A plant's constants seldom change, and moving them takes longer than a small job does."""
    with jax.ensure_compile_time_eval():
        array = np.frombuffer(content, dtype).reshape(shape)
        return jax.device_put(array, NamedSharding(_mesh(), PartitionSpec()))


def split_rows(rows: T) -> T:
    """Like `replicate`, but gives each device only its own rows, if they divide evenly."""
    leaves = jax.tree.leaves(rows)
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
    if traced or _already_split() or len(leaves[0]) % jax.local_device_count():
        return replicate(rows)
    return jax.device_put(rows, NamedSharding(_mesh(), PartitionSpec(_AXIS)))


def map_blocks(
    work: Callable[[Any, Any], T], shared: Any, rows: Any, block: int, in_turn: bool = False
) -> T:
    """Call `work(shared, some_rows)` on `block` rows at a time, and join the results' rows.

    `work` must close over no traced value. No device waits for another until the end. Each gets
    adjacent blocks, so that large rows stay where they are. `in_turn` deals them out one by one,
    which evens the load where neighbours take like times.
    """
    count = len(jax.tree.leaves(rows)[0])
    devices, axis = 1 if _already_split() else jax.local_device_count(), int(in_turn)

    def on_device(shared: Any, hand: Any) -> T:
        own_blocks = jax.tree.map(lambda leaf: leaf.squeeze(axis), hand)
        results = jax.lax.map(functools.partial(work, shared), own_blocks)
        return jax.tree.map(lambda leaf: jnp.expand_dims(leaf, axis), results)

    def deal(leaf: jax.Array) -> jax.Array:
        blocks = in_groups(leaf, block, devices)
        return in_groups(blocks, devices if in_turn else len(blocks) // devices)

    spread = on_device
    if devices > 1:
        split = PartitionSpec(*[None] * axis, _AXIS)
        specs = (PartitionSpec(), split)
        spread = jax.shard_map(
            on_device, mesh=_mesh(), in_specs=specs, out_specs=split, check_vma=False
        )
    # A caller's `vmap` would otherwise widen every tile, and make each wait for all the others.
    spread = jax.custom_batching.sequential_vmap(spread)
    return jax.tree.map(
        lambda leaf: leaf.reshape(math.prod(leaf.shape[:3]), *leaf.shape[3:])[:count],
        spread(shared, jax.tree.map(deal, rows)),
    )
