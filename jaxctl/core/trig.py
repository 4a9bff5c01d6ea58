"""Sine and cosine that vectorise on the CPU, where XLA's own are the bulk of a small plant's step.

In float32 the error is at most 3e-7 + 1.2e-7 |x|, about the rounding of x itself, and sin keeps
its relative accuracy near zero. Other dtypes use JAX's functions.
"""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxctl.core.backend import compute_once

# Least-squares fit of sin(2 pi r) / r as a polynomial in r^2, at Chebyshev nodes of |r| <= 1/4.
_COEFFICIENTS = (6.28318528, -41.3416807, 81.6024806, -76.5812827, 39.7607216)


def _turns(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The angle as a fraction of a turn, in [-1/2, 1/2]."""
    turns = x * (0.5 / math.pi)
    return turns - jnp.round(turns)


def _quarter_wave(turns: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    square = turns * turns
    total = _COEFFICIENTS[-1] * square
    for coefficient in _COEFFICIENTS[-2:0:-1]:
        total = (total + coefficient) * square
    return (total + _COEFFICIENTS[0]) * turns


def wrap(x: ArrayLike) -> Float[Array, "*shape"]:
    """The same angle, from -pi to pi."""
    x = jnp.asarray(x)
    return x - math.tau * jnp.round(x * (1 / math.tau))


def sin(x: ArrayLike) -> Float[Array, "*shape"]:
    """The sine of `x`, in radians."""
    x = jnp.asarray(x)
    return _sin(x) if x.dtype == jnp.float32 else jnp.sin(x)


def cos(x: ArrayLike) -> Float[Array, "*shape"]:
    """The cosine of `x`, in radians."""
    x = jnp.asarray(x)
    return _cos(x) if x.dtype == jnp.float32 else jnp.cos(x)


@jax.custom_jvp
def _sin(x: Array) -> Array:
    turns = _turns(x)
    above, below = 0.5 - turns, -0.5 - turns
    folded = jnp.where(above < turns, above, turns)
    return _quarter_wave(jnp.where(below > folded, below, folded))


@jax.custom_jvp
def _cos(x: Array) -> Array:
    return _quarter_wave(0.25 - jnp.abs(_turns(x)))


# Each is the other's slope, which is less work than going back through the polynomial.
_sin.defjvp(lambda x, change: (compute_once(_sin(*x)), compute_once(_cos(*x)) * change[0]))
_cos.defjvp(lambda x, change: (compute_once(_cos(*x)), -compute_once(_sin(*x)) * change[0]))
