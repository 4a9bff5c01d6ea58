"""Layers of small networks, laid out so that a CPU's vectors run across the lanes."""

import itertools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxctl.core.backend import compute_once, lanes_last
from jaxctl.core.errors import InputError
from jaxctl.core.trees import count_numbers

# Past this many inputs, a matrix product is faster than a sum that is written out.
_MOST_TERMS = 32
# A longer sum runs out of registers.
_TERMS_IN_A_ROW = 8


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

    def layer(weights: Array, bias: Array, inputs: Sequence[Array]) -> Array:
        rows = [part if size else part[None] for part, size in zip(inputs, sizes, strict=True)]
        units = activation(weighted_sum(weights, bias, rows))
        return compute_once(units) if len(units) > 1 else units

    return lanes_last(layer)(jnp.asarray(weights), jnp.asarray(bias), list(inputs))


def weighted_sum(
    weights: Float[Array, "inputs units *lanes"],
    bias: Float[Array, "units *lanes"],
    parts: list[Float[Array, "some *lanes"]],
) -> Float[Array, "units *lanes"]:
    """bias + x @ weights, where x joins the `parts`. Any of the lanes' axes may have length 1."""
    return (_written_out if len(weights) <= _MOST_TERMS else _product)(weights, bias, parts)


def _joined(parts: list[Array], lanes: tuple[int, ...]) -> Array:
    return jnp.concatenate([jnp.broadcast_to(part, (len(part), *lanes)) for part in parts])


def _product(weights: Array, bias: Array, parts: list[Array]) -> Array:
    lanes = jnp.broadcast_shapes(*(part.shape[1:] for part in parts))
    if math.prod(weights.shape[2:]) > 1:
        return bias + (weights * _joined(parts, lanes)[:, None]).sum(0)
    # All lanes share the weights. Joining the parts would take longer than their products do.
    ends = np.cumsum([len(part) for part in parts])
    for block, part in zip(
        jnp.split(weights.reshape(weights.shape[:2]), ends[:-1]), parts, strict=True
    ):
        bias += (
            jnp.tensordot(block.T, part, 1, precision="highest")
            if len(part) > 1
            else block.reshape(-1, *weights.shape[2:]) * part
        )
    return bias


@jax.custom_jvp
def _written_out(weights: Array, total: Array, parts: list[Array]) -> Array:
    for place, (row, value) in enumerate(zip(weights, itertools.chain(*parts), strict=True)):
        if place and place % _TERMS_IN_A_ROW == 0:
            total = compute_once(total)
        total += row * value
    return total


@_written_out.defjvp
def _written_out_change(arguments: tuple, changes: tuple) -> tuple[Array, Array]:
    """Written with reductions, so that its transpose, which `grad` runs, has only products.

    XLA would compute what is stored here again for each of its many uses.
    """
    weights, total = arguments[0], compute_once(_written_out(*arguments))
    inputs, moved = (_joined(parts, total.shape[1:]) for parts in (arguments[2], changes[2]))
    inputs = compute_once(inputs)
    by_inputs = jnp.stack([(weights[:, unit] * moved).sum(0) for unit in range(len(total))])
    return total, compute_once(changes[1] + (changes[0] * inputs[:, None]).sum(0) + by_inputs)
