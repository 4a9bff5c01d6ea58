"""Spreading independent blocks of work over every core or GPU."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from jaxctl.core.backend import cannot_be_sharded
from jaxctl.core.trees import cast_real, cast_reals, count_rows, in_groups, is_traced

T = TypeVar("T")
_AXIS = "jaxctl_blocks"
_SMALL_BYTES = 256
# Idle devices hold a block of padding each. Past this much of it, one device does the work.
_MOST_PADDING_BYTES = 2**27


@functools.cache
def _mesh(devices: int | None = None) -> Mesh:
    return Mesh(np.array(jax.local_devices()[:devices]), (_AXIS,))


def _callers_mesh() -> Any:
    """The mesh of the caller's `jax.set_mesh` or `shard_map`, or None."""
    mesh = jax.sharding.get_abstract_mesh()
    return None if mesh.empty else mesh


def _respecified(tree: T, spec: PartitionSpec) -> T:
    """Where the caller's mesh makes an array's sharding part of its type, change it to `spec`."""
    mesh = _callers_mesh()
    explicit = mesh is not None and set(mesh.axis_types) == {AxisType.Explicit}
    return jax.sharding.reshard(tree, spec) if explicit else tree


def replicate(tree: T, devices: int | None = None, dtype: Any = None) -> T:
    """Put concrete arrays on every device, so that where they were causes no clash or recompile.

    With a `dtype`, the reals are first cast to it.
    """
    if _callers_mesh() is not None:
        return _respecified(tree if dtype is None else cast_reals(tree, dtype), PartitionSpec())
    everywhere, wide = NamedSharding(_mesh(devices), PartitionSpec()), jax.enable_x64.value

    def place(leaf: Any) -> Any:
        leaf = leaf if dtype is None else cast_real(leaf, dtype)
        if isinstance(leaf, np.ndarray | np.generic) and leaf.nbytes <= _SMALL_BYTES:
            return _place_small(leaf.tobytes(), leaf.dtype, leaf.shape, wide, devices)
        placed = isinstance(leaf, jax.core.Tracer) or getattr(leaf, "sharding", None) == everywhere
        return leaf if placed else jax.device_put(leaf, everywhere)

    return jax.tree.map(place, tree)


@functools.lru_cache(maxsize=1024)
def _place_small(content: bytes, dtype: np.dtype, shape: tuple, wide: bool, devices: Any) -> Array:
    """A plant's constants seldom change, and moving them takes longer than a small job does."""
    with jax.ensure_compile_time_eval():
        array = np.frombuffer(content, dtype).reshape(shape)
        return jax.device_put(array, NamedSharding(_mesh(devices), PartitionSpec()))


def by_rows(devices: int | None = None) -> NamedSharding:
    return NamedSharding(_mesh(devices), PartitionSpec(_AXIS))


def split_rows(rows: T, devices: int | None = None) -> T:
    """Like `replicate`, but gives each device only its own rows, if they divide evenly."""
    if is_traced(rows) or _callers_mesh() is not None or count_rows(rows) % _mesh(devices).size:
        return replicate(rows, devices)
    return jax.device_put(rows, by_rows(devices))


def devices_for(rows: int, block: int, row_bytes: int) -> int | None:
    """1 for a few large rows, which every device would otherwise hold a copy of; else None: all."""
    devices = jax.local_device_count()
    copied = rows * (devices - 1) if rows % devices else max(0, block * devices - rows)
    few = rows <= block or (copied * row_bytes > _MOST_PADDING_BYTES and rows < devices)
    return 1 if few and copied * row_bytes > _MOST_PADDING_BYTES // 16 else None


def map_blocks(
    work: Callable[[Any, Any], T],
    shared: Any,
    rows: Any,
    block: int,
    round_robin: bool = False,
    differentiable: bool = False,
    devices: int | None = None,
) -> T:
    """Call `work(shared, some_rows)` on `block` rows at a time, and join the results' rows.

    `work` must close over no traced value. Each device gets adjacent rows, and if they divide
    evenly, no device ever waits for another. `round_robin` deals out the blocks one by one instead,
    which evens the load where neighbouring rows take similar times.
    """
    count, mesh = count_rows(rows), _callers_mesh() or _mesh(devices)
    # Inside the caller's own `shard_map`, the devices are taken.
    devices = 1 if mesh.manual_axes or len(set(mesh.axis_types)) > 1 else mesh.size
    axis = int(round_robin)

    def on_device(shared: Any, dealt: Any) -> T:
        dealt = jax.tree.map(lambda leaf: leaf.squeeze(axis), dealt)
        blocks = dealt if round_robin else jax.tree.map(lambda leaf: in_groups(leaf, block), dealt)
        results = jax.lax.map(functools.partial(work, shared), blocks)
        if not round_robin:
            results = jax.tree.map(lambda leaf: _merged(leaf, 2)[: count_rows(dealt)], results)
        return jax.tree.map(lambda leaf: jnp.expand_dims(leaf, axis), results)

    def deal(leaf: Array) -> Array:
        if round_robin:
            return in_groups(in_groups(leaf, block, devices), devices)
        return in_groups(leaf, math.ceil(count / devices), devices)

    def spread(shared: Any, dealt: Any) -> T:
        if devices == 1:
            return on_device(shared, dealt)
        whole, split = PartitionSpec(), PartitionSpec(*[None] * axis, mesh.axis_names)
        mapped = jax.shard_map(
            on_device, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
        )
        try:
            return _respecified(mapped(shared, _respecified(dealt, split)), whole)
        except ValueError as error:
            if not cannot_be_sharded(error):
                raise
        shares = jax.tree.map(lambda a: jnp.expand_dims(jnp.moveaxis(a, axis, 0), axis + 1), dealt)
        results = jax.lax.map(functools.partial(on_device, shared), shares)
        return jax.tree.map(lambda a: jnp.moveaxis(a.squeeze(axis + 1), 0, axis), results)

    # A caller's `vmap` would otherwise widen every tile, and make each wait for all the others.
    run = spread if differentiable else jax.custom_batching.sequential_vmap(spread)
    results = run(shared, jax.tree.map(deal, rows))
    return jax.tree.map(lambda leaf: _merged(leaf, 2 + axis)[:count], results)


def _merged(array: Array, axes: int) -> Array:
    return array.reshape(math.prod(array.shape[:axes]), *array.shape[axes:])
