"""The layout of a plant's state: its containers, its shapes, and which variables are whole numbers.

A plant never declares this. It follows from what `reset` gives and `step` keeps.
"""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from jaxctl.core.backend import failing_as_nan
from jaxctl.core.errors import InputError, unknown
from jaxctl.core.randomness import drawn_by, is_key, to_key
from jaxctl.core.trees import (
    as_pytree,
    cast_real,
    count_numbers,
    is_real,
    is_traced,
    names_of,
    same_structure,
    unflatten,
    variables,
)

_TRACING = contextvars.ContextVar[tuple]("plants whose layout is being found", default=())
_KEY = jax.ShapeDtypeStruct((2,), np.uint32)


def once_for_each_program(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Remember a fact about a plant that its real constants cannot change."""

    @functools.lru_cache(maxsize=256)
    def cached(structure: Any, *shapes: Any) -> Any:
        plant = structure.unflatten(jax.ShapeDtypeStruct(*each) for each in shapes)
        # JAX's settings belong to a thread, so the caller's mesh and precision cannot reach this.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(contextvars.copy_context().run, function, plant).result()

    def look_up(plant: Any) -> Any:
        leaves, structure = jax.tree.flatten(plant)
        real = (), np.float32
        arrays: Any = (
            a if isinstance(a, int | float) else cast_real(a, np.float32) for a in leaves
        )
        return cached(
            structure, *((a.shape, a.dtype) if hasattr(a, "shape") else real for a in arrays)
        )

    return look_up


def blank_state(plant: Any, has_reset: bool) -> Any:
    """A state of zeros. Its real variables are float32."""
    # A `reset` may itself ask for the layout, as `to_state` does.
    if not has_reset or type(plant) in _TRACING.get():
        low = as_pytree(plant.bounds[0])
        if not has_reset and any(
            end is None for end in jax.tree.leaves(low, lambda end: end is None)
        ):
            raise InputError("a variable without bounds needs a start: write reset")
        return _real_zeros(low)
    return _traced_blank(plant)


def _real_zeros(state: Any) -> Any:
    return jax.tree.map(lambda leaf: np.zeros(np.shape(leaf), np.float32), state)


@once_for_each_program
def _traced_blank(plant: Any) -> Any:
    def start(plant: Any, words: Array) -> Any:
        x = as_pytree(drawn_by(plant.reset, to_key(words)))
        low = (plant.written_bounds or [()])[0]
        bare = type(x) in (tuple, list) or jax.tree_util.all_leaves([x])
        named = isinstance(low, dict) or hasattr(low, "_fields") or dataclasses.is_dataclass(low)
        if bare and isinstance(low, dict) and len(low) > 1:
            # JAX sorts a dict by its keys, so the order in which they were written is lost.
            raise InputError(f"reset must give a dict of {', '.join(low)}, as bounds does")
        if bare and named and count_numbers(low) == count_numbers(x):
            return unflatten(low, variables(x))
        return x

    token = _TRACING.set((*_TRACING.get(), *[type(plant)] * (plant.unwrapped is plant)))
    try:
        drawn = jax.eval_shape(start, plant, _KEY)
        if any(map(is_key, jax.tree.leaves(drawn))):
            raise InputError("a state cannot hold a random key: write noise(key) instead")
        return _kept_by_step(plant, jax.tree.map(_zeros, drawn))
    finally:
        _TRACING.reset(token)


def _zeros(*leaves: Any) -> np.ndarray:
    dtype: Any = jnp.result_type(*leaves)
    dtype = np.float32 if jnp.issubdtype(dtype, np.floating) else dtype
    return np.zeros(leaves[0].shape, np.int32 if dtype == np.int64 else dtype)


def _kept_by_step(plant: Any, x: Any) -> Any:
    """`x`, with each variable that `step` makes real made real."""

    def step(plant: Any, x: Any, words: Array) -> Any:
        noise = [drawn_by(plant.noise, to_key(words))] if plant.noisy else []
        with failing_as_nan():
            return plant.step(x, plant.allowed(0.0), *noise)

    while not all(map(is_real, jax.tree.leaves(x))):
        try:
            after = jax.tree.map(_zeros, x, jax.eval_shape(step, plant, x, _KEY))
        except (TypeError, ValueError):
            # A start such as State(0, 0) is real, if `step` can work only on reals.
            with contextlib.suppress(TypeError, ValueError, IndexError):
                jax.eval_shape(step, plant, _real_zeros(x), _KEY)
                return _real_zeros(x)
            return x
        if all(jax.tree.leaves(jax.tree.map(lambda a, b: a.dtype == b.dtype, x, after))):
            break
        x = after
    return x


@once_for_each_program
def blank_observation(plant: Any) -> Any:
    seen = jax.eval_shape(lambda plant: as_pytree(plant.observe(_on_device(plant))), plant)
    return jax.tree.map(_zeros, seen)


def _on_device(plant: Any) -> Any:
    return jax.tree.map(jnp.asarray, plant.blank_state)


def cast_like(blank: Any, x: Any, dtype: DTypeLike) -> Any:
    """`x` with the whole-number types of `blank`, and its other variables in `dtype`."""

    def cast(like: Any, value: Any) -> Array:
        value = jnp.asarray(value)
        if is_real(like):
            return value.astype(dtype)
        return (jnp.round(value) if is_real(value) else value).astype(like.dtype)

    return jax.tree.map(cast, blank, x)


def completed_bounds(blank: Any, written: Any, missing: float) -> Any:
    """One end of the bounds as a whole state. A variable that it leaves out gets `missing`."""
    if isinstance(blank, dict) and len(blank) > 1 and not isinstance(written, dict | None):
        raise InputError("the state is a dict, so its bounds must be dicts with the same keys")
    if written is not None and count_numbers(written) == count_numbers(blank):
        same = same_structure(written, blank)
        return written if same else unflatten(blank, variables(written))
    given = jax.tree.leaves_with_path(written)

    def end(path: tuple, like: np.ndarray) -> Any:
        found = [value for place, value in given if place[: len(path)] == path]
        if found:
            xp = jnp if is_traced(found) else np
            return xp.broadcast_to(xp.asarray(found if len(found) > 1 else found[0]), like.shape)
        return np.full(like.shape, float(missing > 0) if like.dtype == bool else missing)

    return jax.tree.map_with_path(end, blank)


def marked(blank: Any, names: Sequence[str], what: str) -> Any:
    """A state of booleans: true for each variable in `names`. A vector's name stands for all."""
    every = names_of(blank)
    fields = names_of(jax.tree.map(lambda leaf: 0, blank))
    names = [names] if isinstance(names, str) else names
    for name in set(names) - {*every, *fields}:
        raise unknown(f"variable in {what}:", name, {*every, *fields})
    leaves, structure = jax.tree.flatten(blank)
    flags = iter([name in names for name in every])
    return jax.tree.unflatten(
        structure,
        (
            np.reshape([next(flags) or field in names for _ in range(leaf.size)], leaf.shape)
            for field, leaf in zip(fields, leaves, strict=True)
        ),
    )
