"""Random keys that follow from a seed and a restart's number, and from nothing else.

They are ordinary JAX keys, backed by a short integer hash. Threefry, JAX's default, would take
half of a search's compile time and most of an online learner's step.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Integer, UInt32

from jaxctl.core.errors import InputError
from jaxctl.core.ranges import MAX_SEED, require_count
from jaxctl.core.trees import as_array, is_traced

T = TypeVar("T")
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


def drawn_by(sampler: Callable[[Array], T], key: Array) -> T:
    """`sampler(key)`. One that needs JAX's default keys, as Poisson's does, gets such a key."""
    try:
        return sampler(key)
    except NotImplementedError:
        return sampler(jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32"))


def is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def as_word(name: str, value: Any, most: int = MAX_SEED) -> Any:
    """Whole numbers as uint32, which is traced so that changing them compiles nothing."""
    if type(value) is int:
        require_count(name, value, most, least=0)
        return np.uint32(value)
    array = as_array(value)
    if not is_traced(array):
        for end in (array.min(), array.max()) if array.dtype.kind in "iu" else [value]:
            require_count(name, np.asarray(end).tolist(), most, least=0)
    return array.astype(np.uint32)


def as_seed(seed: Any) -> Any:
    """A whole number or a JAX key as one uint32. `jax.random.key(n)` gives the same as n."""
    if isinstance(seed, int):
        return as_word("seed", seed)
    if isinstance(seed, jax.Array) and is_key(seed):
        seed = jax.random.key_data(seed)
    if np.shape(seed) in ((2,), (4,)) and as_array(seed).dtype == np.uint32:
        return _mix(seed[:-1]).sum(dtype=np.uint32) + seed[-1]
    if np.ndim(seed):
        raise InputError(f"seed must be one whole number or one key, not shape {np.shape(seed)}")
    return as_word("seed", seed)
