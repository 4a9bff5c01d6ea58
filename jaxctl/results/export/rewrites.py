"""Primitives that are written in terms of simpler ones, once for every language.

Each takes the primitive's operands and parameters, and is traced like the policy itself.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Array


def _integer_pow(x: Array, *, y: int) -> Array:
    """By repeated squaring, as XLA does it."""
    if y <= 0:
        return 1 / _integer_pow(x, y=-y) if y else jnp.ones_like(x)
    rest = _integer_pow(x * x, y=y // 2) if y > 1 else None
    return x if rest is None else x * rest if y % 2 else rest


def _dot_general(a: Array, b: Array, *, dimension_numbers: Any, **params: Any) -> Array:
    """The products are summed as they are made, so they are never stored."""
    dtype = params["preferred_element_type"] or jnp.result_type(a, b)
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    a_free = [axis for axis in range(a.ndim) if axis not in (*a_summed, *a_batch)]
    b_free = [axis for axis in range(b.ndim) if axis not in (*b_summed, *b_batch)]
    a = lax.transpose(a.astype(dtype), (*a_summed, *a_batch, *a_free))
    b = lax.transpose(b.astype(dtype), (*b_summed, *b_batch, *b_free))
    shared = b.ndim - len(b_free)
    shape = (*a.shape, *b.shape[shared:])
    a_spread = lax.broadcast_in_dim(a, shape, range(a.ndim))
    b_spread = lax.broadcast_in_dim(b, shape, [*range(shared), *range(a.ndim, len(shape))])
    return jnp.sum(a_spread * b_spread, tuple(range(len(a_summed)))).astype(dtype)


def _first_at(extreme: Callable, x: Array, *, axes: Sequence[int], index_dtype: Any) -> Array:
    """A tie goes to the first, and NaN beats any number."""
    (axis,) = axes
    found = (x == extreme(x, axis, keepdims=True)) | jnp.isnan(x)
    return jnp.where(found, lax.broadcasted_iota(index_dtype, x.shape, axis), x.shape[axis]).min(
        axis
    )


def _cumulative(combine: Callable, x: Array, *, axis: int, reverse: bool) -> Array:
    rows = jnp.moveaxis(jnp.flip(x, axis) if reverse else x, axis, 0)
    _, rest = lax.scan(lambda total, row: (combine(total, row),) * 2, rows[0], rows[1:])
    totals = jnp.moveaxis(jnp.concatenate([rows[:1], rest]), 0, axis)
    return jnp.flip(totals, axis) if reverse else totals


def _pad(x: Array, fill: Array, *, padding_config: Sequence[tuple[int, int, int]]) -> Array:
    for axis, (before, after, between) in enumerate(padding_config):
        size, count = x.shape[axis], x.shape[axis] + between * max(x.shape[axis] - 1, 0)
        places, gaps = np.divmod(np.arange(-before, count + after), between + 1)
        filler = jnp.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), fill)
        places = np.where((gaps == 0) & (places >= 0) & (places < size), places, size)
        x = jnp.take(jnp.concatenate([x, filler], axis), places, axis)
    return x


def _split(x: Array, *, sizes: Sequence[int], axis: int) -> list[Array]:
    ends = itertools.accumulate(map(int, sizes), initial=0)
    return [lax.slice_in_dim(x, *pair, axis=axis) for pair in itertools.pairwise(ends)]


def _tile(x: Array, *, reps: Sequence[int]) -> Array:
    shape = list(itertools.chain(*zip(reps, x.shape, strict=True)))
    spread = lax.broadcast_in_dim(x, shape, range(1, len(shape), 2))
    return spread.reshape(np.multiply(reps, x.shape))


def _select_by_number(which: Array, *cases: Array) -> Array:
    return functools.reduce(
        lambda x, k: jnp.where(which == k, cases[k], x), range(1, len(cases)), cases[0]
    )


def _while_in_lanes(*operands: Array, cond_nconsts: int, body_nconsts: int, **jaxprs: Any) -> Any:
    """Under `vmap` each lane has a test of its own, and a lane that has ended keeps its values."""
    fixed = cond_nconsts + body_nconsts
    test = functools.partial(jaxpr_as_fun(jaxprs["cond_jaxpr"]), *operands[:cond_nconsts])
    body = functools.partial(jaxpr_as_fun(jaxprs["body_jaxpr"]), *operands[cond_nconsts:fixed])

    def turn(carry: list[Array]) -> list[Array]:
        (going,) = test(*carry)
        return [
            lax.select(lax.broadcast_in_dim(going, old.shape, range(going.ndim)), new, old)
            for old, new in zip(carry, body(*carry), strict=True)
        ]

    return lax.while_loop(lambda carry: test(*carry)[0].any(), turn, list(operands[fixed:]))


def _round_away(x: Array, **_: Any) -> Array:
    whole = jnp.floor(jnp.abs(x))
    return jnp.sign(x) * (whole + (jnp.abs(x) - whole >= 0.5))


REWRITES: dict[str, Callable] = {
    "integer_pow": _integer_pow,
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
    "logistic": lambda x, **_: 1 / (1 + jnp.exp(-x)),
    "sign": lambda x: jnp.where(x > 0, 1, jnp.where(x < 0, -1, x)),
    "abs_int": lambda x: jnp.where(x < 0, -x, x),
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "is_finite": lambda x: jnp.abs(x) < np.inf,
    "round_away": _round_away,
    # The order of a sort, in which NaN comes last.
    "lt_to": lambda a, b: (a < b) | (jnp.isnan(b) & ~jnp.isnan(a)),
    "le_to": lambda a, b: (a <= b) | jnp.isnan(b),
    "select_by_number": _select_by_number,
    "while_in_lanes": _while_in_lanes,
    "dot_general": _dot_general,
    "argmax": functools.partial(_first_at, jnp.max),
    "argmin": functools.partial(_first_at, jnp.min),
    "cumsum": functools.partial(_cumulative, lax.add),
    "cumprod": functools.partial(_cumulative, lax.mul),
    "cummax": functools.partial(_cumulative, lax.max),
    "cummin": functools.partial(_cumulative, lax.min),
    "pad": _pad,
    "split": _split,
    "tile": _tile,
    "stack": lambda *xs, axis: lax.concatenate([jnp.expand_dims(x, axis) for x in xs], axis),
    "unstack": lambda x, axis: [lax.index_in_dim(x, k, axis, False) for k in range(x.shape[axis])],
}
