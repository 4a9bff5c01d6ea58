"""Spreading independent blocks of work over every core or GPU."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxctl.engine.tiling import in_groups

T = TypeVar("T")
_AXIS = "jaxctl_blocks"


def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), (_AXIS,))


def _already_split() -> bool:
    """Inside the caller's own `shard_map`, the devices are taken."""
    return bool(jax.sharding.get_abstract_mesh().manual_axes)


def replicate(tree: T) -> T:
    """Put concrete arrays on every device, so that where they were causes no clash or recompile."""
    if _already_split():
        return tree
    everywhere = NamedSharding(_mesh(), PartitionSpec())

    def place(leaf: Any) -> Any:
        return leaf if isinstance(leaf, jax.core.Tracer) else jax.device_put(leaf, everywhere)

    return jax.tree.map(place, tree)


def map_blocks(work: Callable[[Any, Any], T], shared: Any, rows: Any, block: int) -> T:
    """Call `work(shared, some_rows)` on `block` rows at a time, and join the results' rows.

    `work` must close over no traced value. Blocks are dealt to the devices in turn, and no device
    waits for another until the end.
    """
    count = len(jax.tree.leaves(rows)[0])
    devices = 1 if _already_split() else jax.local_device_count()

    def on_device(shared: Any, hand: Any) -> T:
        own_blocks = jax.tree.map(lambda leaf: leaf[:, 0], hand)
        results = jax.lax.map(functools.partial(work, shared), own_blocks)
        return jax.tree.map(lambda leaf: leaf[:, None], results)

    spread = on_device
    if devices > 1:
        split = PartitionSpec(None, _AXIS)
        specs = (PartitionSpec(), split)
        spread = jax.shard_map(
            on_device, mesh=_mesh(), in_specs=specs, out_specs=split, check_vma=False
        )
    # A caller's `vmap` would otherwise widen every tile, and make each wait for all the others.
    spread = jax.custom_batching.sequential_vmap(spread)
    hands = jax.tree.map(lambda leaf: in_groups(in_groups(leaf, block, devices), devices), rows)
    return jax.tree.map(
        lambda leaf: leaf.reshape(math.prod(leaf.shape[:3]), *leaf.shape[3:])[:count],
        spread(shared, hands),
    )
