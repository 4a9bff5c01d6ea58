"""Small operations on pytrees: states, parameters, and tables with one row for each restart."""

import dataclasses
import functools
import math
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Bool

from jaxctl.core.errors import InputError

T = TypeVar("T")
# Up to this many, scalars written out one by one are faster than a vector of them.
FEW_VARIABLES = 8


def as_array(value: Any) -> Any:
    """Leave JAX arrays where they are; make anything else a NumPy array, which compiles nothing."""
    try:
        return value if isinstance(value, jax.Array) else np.asarray(value)
    except ValueError:
        raise InputError(f"the rows of {value!r:.80} differ in length") from None


def is_real(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jnp.floating)


def are_whole(point: Any) -> list[bool]:
    """For each scalar in these arrays, whether it is an integer or a boolean."""
    return [not is_real(leaf) for leaf in jax.tree.leaves(point) for _ in range(leaf.size)]


def real_dtype(tree: ArrayLike | Any) -> np.dtype:
    """The precision to compute in: float64 if `tree` has it and JAX allows it, else float32."""
    wide = any(as_array(leaf).dtype == np.float64 for leaf in jax.tree.leaves(tree))
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32))


def cast_real(leaf: Any, dtype: DTypeLike) -> Any:
    if isinstance(leaf, int | float):
        return np.array(leaf, dtype)
    array = as_array(leaf)
    if isinstance(array, np.ndarray) and array.dtype.kind in "OUS":
        raise InputError(f"{leaf!r:.60} is no number: declare its field with jaxctl.static")
    return array.astype(dtype) if is_real(array) else array


def cast_reals(tree: T, dtype: DTypeLike) -> T:
    """Give every real leaf one strong dtype, so that 1, 1.0 and float32(1) share a compile."""
    return jax.tree.map(lambda leaf: cast_real(leaf, dtype), tree)


def as_pytree(point: T) -> T:
    """`point` itself, once JAX has been taught to look inside any plain dataclass in it."""
    for leaf in jax.tree.leaves(point):
        if dataclasses.is_dataclass(leaf) and jax.tree_util.all_leaves([leaf]):
            jax.tree_util.register_dataclass(type(leaf))
            as_pytree(leaf)
    return point


def copied(point: T) -> T:
    """`point` in new containers, for code that may change a dict or a dataclass in place."""
    return jax.tree.map(lambda leaf: leaf, point)


def same_structure(one: Any, other: Any) -> bool:
    return len({jax.tree.structure(one), jax.tree.structure(other)}) == 1


def variables(point: Any) -> list[Array]:
    """The scalars of one state, observation or input, in order."""
    # As Python's numbers, NumPy's take on the precision of whatever they meet.
    plain = jax.tree.map(lambda a: a.tolist() if type(a) is np.ndarray else a, as_pytree(point))
    leaves = map(jnp.asarray, jax.tree.leaves(plain))
    return [value for leaf in leaves for value in (leaf.ravel() if leaf.ndim else [leaf])]


def real_variables(point: Any) -> list[Array]:
    """`variables`, with integers and booleans as reals."""
    return [value if is_real(value) else value * 1.0 for value in variables(point)]


def as_vector(point: Any, dtype: DTypeLike | None = None) -> Array:
    """`variables` as one array."""
    leaves = jax.tree.leaves(as_pytree(point))
    return jnp.concatenate([jnp.ravel(jnp.asarray(leaf, dtype)) for leaf in leaves])


def names_of(point: Any) -> list[str]:
    """A name for each of those scalars: its field's, with an index within a vector."""
    names = []
    for path, leaf in jax.tree.leaves_with_path(as_pytree(point)):
        name = jax.tree_util.keystr(path, simple=True, separator="_")
        name = name if name[:1].isalpha() else f"x{name}"
        names += [f"{name}{i}" for i in range(np.size(leaf))] if np.ndim(leaf) else [name]
    return names


def host_row(point: Any) -> np.ndarray:
    """`variables` as one float64 row, with no JAX computation."""
    leaves = jax.tree.leaves(as_pytree(point))
    return np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=np.float64)


def unflatten(like: Any, row: Array | list[Array]) -> Any:
    """The point shaped like `like` whose scalars are the entries of `row`, in order."""
    leaves, structure = jax.tree.flatten(as_pytree(like))
    parts, offset = [], 0
    for shape in map(np.shape, leaves):
        part = row[offset : offset + math.prod(shape)]
        parts.append(jnp.asarray(part).reshape(shape) if shape else part[0])
        offset += math.prod(shape)
    return jax.tree.unflatten(structure, parts)


def count_numbers(tree: Any) -> int:
    return sum(math.prod(np.shape(leaf)) for leaf in jax.tree.leaves(as_pytree(tree)))


def count_bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def count_rows(tree: Any) -> int:
    return len(jax.tree.leaves(tree)[0])


def take(tree: T, rows: Any) -> T:
    """Index every leaf with `rows`."""
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def move_axis(tree: T, source: int, destination: int) -> T:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, source, destination), tree)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def all_finite(tree: Any) -> Bool[Array, ""]:
    flags = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]
    return functools.reduce(jnp.logical_and, flags, jnp.bool_(True))


def any_nan(settings: Any) -> Bool[Array, ""]:
    """NaN compares false, so a NaN limit would act like a number. An infinite one is allowed."""
    return jnp.isnan(
        jnp.concatenate([jnp.zeros(1), *map(jnp.ravel, jax.tree.leaves(settings))])
    ).any()


def select(condition: Any, chosen: T, other: T) -> T:
    """`jnp.where` over two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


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
