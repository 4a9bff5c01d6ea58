"""Random keys that follow from a seed and a restart's number, and from nothing else.

They are ordinary JAX keys, backed by a short integer hash. Threefry, JAX's default, would take
half of a search's compile time and most of an online learner's step.
"""

import math
import numbers
from typing import Any

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Integer, UInt32

from jaxctl.errors import require_count
from jaxctl.struct import as_array

MAX_SEED = 2**32 - 1
_GOLDEN = np.uint32(0x9E3779B9)
Words = UInt32[Array, "2"]


def _mix(x: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """A bijection with near-ideal avalanche; constants from Chris Wellons's hash prospector."""
    x = (x ^ (x >> 16)) * np.uint32(0x21F0AAAD)
    x = (x ^ (x >> 15)) * np.uint32(0x735A2D97)
    return x ^ (x >> 15)


def _fold_in(key: Words, data: Any) -> UInt32[Array, "*shape 2"]:
    first = _mix(key[0] + jnp.asarray(data).astype(jnp.uint32) * _GOLDEN)
    second = _mix(key[1] + first)
    return jnp.stack([first ^ _mix(second + _GOLDEN), second], -1)


def _seed(seed: Array) -> Words:
    return _fold_in(jnp.full(2, _GOLDEN), seed)


def _counters(shape: tuple[int, ...]) -> UInt32[Array, "*shape"]:
    return jax.lax.iota(np.uint32, math.prod(shape)).reshape(shape)


def _split(key: Words, shape: tuple[int, ...]) -> UInt32[Array, "*shape 2"]:
    # Complemented, so that splitting and folding in give different keys.
    return _fold_in(~key, _counters(shape))


def _bits(key: Words, width: int, shape: tuple[int, ...]) -> Array:
    word = _mix(_mix(key[1] + _counters(shape) * _GOLDEN) ^ key[0])
    if width <= 32:
        return word.astype(f"uint{width}")
    low = _mix(_mix(key[0] - _counters(shape) * _GOLDEN) + key[1])
    return (word.astype(jnp.uint64) << 32) | low.astype(jnp.uint64)


_HASH = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=_seed,
    split=_split,
    random_bits=_bits,
    fold_in=_fold_in,
    name="jaxctl_hash",
    tag="ctl",
)


def to_key(words: Any) -> Array:
    """The inverse of `jax.random.key_data`, for these keys."""
    return jax.random.wrap_key_data(words, impl=_HASH)


def restart_keys(seed: Any, restarts: Integer[Array, "*shape"]) -> Array:
    return to_key(_fold_in(_seed(seed), restarts))


def episode_words(keys: UInt32[Array, "2 *shape"], episodes: Array) -> UInt32[Array, "2 *shape"]:
    """The data of `jax.random.split(key, n)[episode]`, without making the other keys."""
    return jnp.moveaxis(_fold_in(~keys, episodes), -1, 0)


def as_word(name: str, value: Any, most: int = MAX_SEED) -> Any:
    """A seed or an index as uint32, which is traced so that changing it compiles nothing."""
    if isinstance(value, numbers.Number):
        require_count(name, value, most, least=0)
    return as_array(value).astype(np.uint32)
