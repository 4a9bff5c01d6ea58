"""Everything that depends on the back end, or on the version of JAX and XLA."""

import contextlib
import contextvars
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxctl.core.errors import InputError

T = TypeVar("T")

_YEAR = str(365 * 24 * 3600)
XLA_FLAGS = {
    "--xla_cpu_prefer_vector_width": "512",
    # Loops under this many bytes of traffic compile to one kernel, with no dispatch per step.
    "--xla_backend_extra_options": "xla_cpu_small_while_loop_byte_threshold=1000000000",
    # XLA would abort the process once a core had waited a minute for a slower one.
    "--xla_cpu_collective_call_terminate_timeout_seconds": _YEAR,
    "--xla_cpu_collective_call_warn_stuck_timeout_seconds": _YEAR,
}
_BATCHED_FIRST = contextvars.ContextVar("batched first", default=False)
_FIRST_UNTRIED_JAX = (0, 13)
_UNCHECKED: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def fuses_loops() -> bool:
    """Whether any loop of small operations compiles to one kernel."""
    return on_cpu() and jax.__version_info__ >= (0, 12)


def unrolling() -> int:
    """Turns of a short loop to write out in a row, which saves an accelerator its launches."""
    return 1 if on_cpu() else 32


def rounds_alike_in_any_tile() -> bool:
    """Whether a lane alone gives the same bits as it does among others."""
    return on_cpu() and jax.__version_info__ >= (0, 11)


def accepted_flags(memo: Path | None) -> list[str]:
    """Those of `XLA_FLAGS` that this XLA knows. It aborts the process on any other.

    A JAX that is newer than jaxctl is asked once, in child processes, and `memo` keeps the answer.
    """
    flags = [f"{name}={value}" for name, value in XLA_FLAGS.items()]
    if jax.__version_info__ < _FIRST_UNTRIED_JAX:
        return flags
    with contextlib.suppress(OSError, ValueError):
        if memo is not None and (saved := memo.read_text().split())[-1:] == ["end"]:
            return saved[:-1]

    def accepted(*tried: str) -> bool:
        env = os.environ | {"XLA_FLAGS": " ".join(tried), "JAX_PLATFORMS": "cpu"}
        probe = [sys.executable, "-c", "import jax; jax.numpy.ones(1).block_until_ready()"]
        return subprocess.run(probe, env=env, capture_output=True).returncode == 0

    known = flags if accepted(*flags) else [flag for flag in flags if accepted(flag)]
    for flag in set(flags) - set(known):
        warnings.warn(f"JAX {jax.__version__} lacks {flag}; upgrade jaxctl", stacklevel=3)
    if memo is not None:
        with contextlib.suppress(OSError):
            memo.write_text(" ".join([*known, "end"]))
    return known


def _note_fork() -> None:
    from jax._src import xla_bridge

    _FORKED_AFTER_JAX.append(xla_bridge.backends_are_initialized())


def require_usable_jax() -> None:
    """JAX's threads do not survive a fork, and the child would hang or crash."""
    if any(_FORKED_AFTER_JAX):
        raise InputError('this process was forked after JAX had started; use context="spawn"')


_FORKED_AFTER_JAX: list[bool] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def shared_store() -> Any:
    """The key-value store of a `jax.distributed` job, which JAX does not export."""
    from jax._src import distributed

    return distributed.global_state.client


@contextlib.contextmanager
def checking_indices() -> Iterator[None]:
    """While tracing, a constant index past an array's end raises, where JAX would clamp it."""
    from jax._src import config

    with config.check_static_indices(True):
        yield


@contextlib.contextmanager
def failing_as_nan() -> Iterator[None]:
    """While tracing, a diffrax solver that gives up returns NaN, where it would stop every lane."""
    errors, name = sys.modules.get("equinox._errors"), "branched_error_if_impl_jit"
    if (before := getattr(errors, name, None)) is None:
        yield
        return

    # Equinox's own NaN mode spoils all of a batch's lanes when one fails.
    def nan_if(tree: Any, failed: Any, *_: Any, **__: Any) -> Any:
        def spoil(leaf: Any) -> Any:
            real = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jnp.floating)
            return jnp.where(jnp.any(failed), jnp.nan, leaf) if real else leaf

        return jax.tree.map(spoil, tree)

    setattr(errors, name, nan_if)
    try:
        yield
    finally:
        setattr(errors, name, before)


def cannot_be_sharded(error: Exception) -> bool:
    """diffrax's implicit solvers fail inside `shard_map`, so one device must do their work."""
    return "Closure-converted function called with different" in str(error)


def compute_once(value: T) -> T:
    """XLA repeats cheap work in everything that uses it. This has `value` stored instead.

    On an accelerator the repetition is cheaper than the kernel launch that it saves.
    """
    return jax.lax.optimization_barrier(value) if on_cpu() else value


def with_derivative_of(differentiable: Callable, fast: Callable) -> Callable:
    """`fast`, which JAX cannot differentiate in reverse, with the derivative of its twin."""

    def derivative(arguments: tuple, tangents: tuple) -> Any:
        structure: Any
        leaves, structure = jax.tree.flatten(arguments)
        directions = structure.flatten_up_to(tangents)
        # A constant stays out, since zero times an infinite slope would be NaN.
        zero = jax.custom_derivatives.SymbolicZero
        moving = [place for place, each in enumerate(directions) if type(each) is not zero]

        def of_moving(*values: Any) -> Any:
            given = dict(zip(moving, values, strict=True))
            return differentiable(
                *structure.unflatten(given.get(*pair) for pair in enumerate(leaves))
            )

        return jax.jvp(of_moving, [leaves[i] for i in moving], [directions[i] for i in moving])

    function = jax.custom_jvp(lambda *arguments: fast(*arguments))
    function.defjvp(derivative, symbolic_zeros=True)
    return function


def lanes_last(function: Callable) -> Callable:
    """`function`, which under `vmap` gets the lanes as the last axis of every array.

    It must allow for any such trailing axes. `vmap` would put the lanes first, and a CPU could
    then fill its vectors only along a short axis, such as that of a layer's units.
    """
    mapped, only_once = jax.custom_batching.custom_vmap(function), _BATCHED_FIRST.get()

    @mapped.def_vmap
    def over_lanes(lanes: int, batched: list[Any], *arguments: Any) -> Any:
        def turned(has_lanes: bool, array: Array) -> Array:
            return jnp.moveaxis(array, 0, -1) if has_lanes else array[..., None]

        results = (function if only_once else lanes_last(function))(
            *jax.tree.map(turned, tuple(batched), arguments)
        )
        results = jax.tree.map(lambda a: jnp.broadcast_to(a, (*a.shape[:-1], lanes)), results)
        return jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), results), jax.tree.map(
            lambda _: True, results
        )

    return mapped if only_once else with_derivative_of(function, mapped)


@contextlib.contextmanager
def batched_before_differentiated() -> Iterator[None]:
    """A promise that `vmap` comes first, so that derivatives keep the layout of `lanes_last`."""
    token = _BATCHED_FIRST.set(True)
    try:
        yield
    finally:
        _BATCHED_FIRST.reset(token)


def gather(table: Array, index: Int[Array, "*shape"]) -> Array:
    """`table[index]`, for an index that is known to be in range."""
    return jnp.asarray(table).at[index].get(**_UNCHECKED)


def scatter(table: Array, index: Int[Array, "*shape"], values: Array) -> Array:
    """`table` with `values` at an `index` in range. A repeated index must repeat its value."""
    return table.at[index].set(values, **_UNCHECKED)


def add_at(table: Array, index: Any, values: Array) -> Array:
    """`table` plus `values` at an `index` in range that never repeats: a GPU adds in any order."""
    return table.at[index].add(values, unique_indices=True, **_UNCHECKED)


def _join_lanes(lanes: int, batched: Sequence[bool], *arrays: Array) -> list[Array]:
    """All lanes' tables end to end: one index a lane is cheaper than the two that `vmap` makes."""
    table, index, *rest = (
        array if has_lanes else jnp.broadcast_to(array, (lanes, *array.shape))
        for has_lanes, array in zip(batched, arrays, strict=True)
    )
    offsets = jnp.arange(lanes, dtype=jnp.int32).reshape(-1, *[1] * (index.ndim - 1))
    return [table.reshape(-1, *table.shape[2:]), index + offsets * table.shape[1], *rest]


_look_up = jax.custom_batching.custom_vmap(gather)


@_look_up.def_vmap
def _look_up_lanes(lanes: int, batched: list[bool], table: Array, index: Array) -> Any:
    return _look_up(
        *_join_lanes(lanes, batched, table, index) if batched[0] else (table, index)
    ), True


# Like `gather`, and faster where each lane has a table of its own.
look_up = with_derivative_of(gather, _look_up)


@jax.custom_batching.custom_vmap
def put(table: Array, index: Int[Array, "*shape"], value: Array) -> Array:
    """`table` with `value` at `index`. Lanes write to their own tables, so none contend."""
    return table.at[index].set(value, unique_indices=True, **_UNCHECKED)


@put.def_vmap
def _put_lanes(lanes: int, batched: list[bool], *arrays: Array) -> Any:
    joined, index, value = _join_lanes(lanes, batched, *arrays)
    shape = (lanes, *arrays[0].shape[batched[0] :])
    if fuses_loops() or not on_cpu() or index.ndim > 1:
        return put(joined, index, value).reshape(shape), True

    # An older XLA compiles no loop that scatters to one kernel, but it does a loop of writes.
    def write(lane: Array, joined: Array) -> Array:
        place = index[lane].astype("uint32")
        return jax.lax.dynamic_update_index_in_dim(joined, value[lane], place, 0)

    return jax.lax.fori_loop(0, lanes, write, joined).reshape(shape), True
