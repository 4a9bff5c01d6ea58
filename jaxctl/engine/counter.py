"""Exact step totals past 2^32, without JAX's 64-bit mode."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32


class Counter(NamedTuple):
    high: UInt32[Array, "*shape"]
    low: UInt32[Array, "*shape"]

    @staticmethod
    def zeros(shape: tuple[int, ...] = ()) -> "Counter":
        return Counter(jnp.zeros(shape, jnp.uint32), jnp.zeros(shape, jnp.uint32))

    def add(self, amount: UInt32[Array, "*shape"]) -> "Counter":
        low = self.low + amount
        return Counter(self.high + (low < amount), low)

    def to_numpy(self) -> np.ndarray:
        """The counts as int64."""
        return (np.asarray(self.high, np.int64) << 32) + np.asarray(self.low, np.int64)
