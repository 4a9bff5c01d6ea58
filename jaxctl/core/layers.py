"""Layers of small networks, laid out so that a CPU's vectors run across the lanes."""

import itertools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxctl.core.backend import compute_once, lanes_last
from jaxctl.core.errors import InputError
from jaxctl.core.trees import as_vector, count_numbers

# Past this many inputs, a matrix product is faster than a sum that is written out.
_MOST_TERMS = 32


def softsign(x: Array) -> Array:
    """Shaped like tanh, at a third of its cost."""
    return x / (1 + jnp.abs(x))


def dense(
    weights: Float[Array, "inputs units"],
    bias: Float[Array, " units"],
    inputs: Sequence[Array],
    activation: Callable[[Array], Array] = lambda x: x,
) -> Float[Array, " units"]:
    """activation(bias + x @ weights), where x joins the numbers and vectors in `inputs`."""
    sizes = [jnp.shape(part) for part in inputs]
    if len(weights) != count_numbers(inputs):
        raise InputError(f"a layer with {len(weights)} inputs was given {count_numbers(inputs)}")
    if len(weights) > _MOST_TERMS:
        return activation(bias + jnp.matmul(as_vector(inputs), weights, precision="highest"))

    def layer(weights: Array, total: Array, inputs: Sequence[Array]) -> Array:
        parts = (part if size else [part] for part, size in zip(inputs, sizes, strict=True))
        for row, value in zip(weights, itertools.chain(*parts), strict=True):
            total += row * value
        return compute_once(activation(total)) if len(total) > 1 else activation(total)

    return lanes_last(layer)(jnp.asarray(weights), jnp.asarray(bias), list(inputs))
