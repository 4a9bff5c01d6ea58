"""Long sums that keep their accuracy in 32 bits."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32


class Counter(NamedTuple):
    """An exact count past 2^32."""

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


def add_exactly(
    total: Float[Array, "*shape"], amount: Float[Array, "*shape"]
) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"]]:
    """The sum, and what rounding left out of it. Add that to the next amount (Kahan's method)."""
    new = total + amount
    return new, jnp.where(jnp.isfinite(new), amount - (new - total), 0)
