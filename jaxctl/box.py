"""The scalars of a state, and a range for each."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxctl.struct import Struct


def variables(point: Any) -> list[Array]:
    """The scalars of one state, observation or input, in order."""
    # As Python's numbers, NumPy's take on the precision of whatever they meet.
    plain = jax.tree.map(lambda leaf: leaf.tolist() if type(leaf) is np.ndarray else leaf, point)
    leaves = map(jnp.asarray, jax.tree.leaves(plain))
    return [value for leaf in leaves for value in (leaf.ravel() if leaf.ndim else [leaf])]


def host_row(point: Any) -> np.ndarray:
    """`variables` as one float64 row, with no JAX computation."""
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(point)], dtype=np.float64)


def unflatten(like: Any, row: Array | list[Array]) -> Any:
    """The point shaped like `like` whose scalars are the entries of `row`, in order."""
    leaves, structure = jax.tree.flatten(like)
    parts, offset = [], 0
    for shape in map(np.shape, leaves):
        own = row[offset : offset + math.prod(shape)]
        parts.append(jnp.asarray(own).reshape(shape) if shape else own[0])
        offset += math.prod(shape)
    return jax.tree.unflatten(structure, parts)


class Box(Struct):
    """Everything from `low` to `high`: two numbers, two vectors or two states."""

    low: Any
    high: Any

    @property
    def size(self) -> int:
        return len(variables(self.low))

    def scaled(self, point: Any) -> list[Array]:
        """Each variable of `point`, on a scale from -1 to 1."""
        axes = zip(*map(variables, (point, self.low, self.high)), strict=True)
        return [(value - (low + high) / 2) * (2 / (high - low)) for value, low, high in axes]
