"""A range for each variable of a state, an observation or an input."""

from typing import Any

from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxctl.core.struct import Struct
from jaxctl.core.trees import as_vector, count_numbers, real_variables


class Box(Struct, name="box"):
    """Everything from `low` to `high`: two numbers, two vectors or two states."""

    low: Any
    high: Any

    @property
    def size(self) -> int:
        return count_numbers(self.low)

    def scaled(self, point: Any) -> list[Array]:
        """Each variable of `point`, on a scale from -1 to 1."""
        axes = zip(*map(real_variables, (point, self.low, self.high)), strict=True)
        return [_scaled(*axis) for axis in axes]

    def scaled_vector(self, point: Any, dtype: DTypeLike) -> Float[Array, " size"]:
        """The same as one array, which suits many variables."""
        return _scaled(*(as_vector(each, dtype) for each in (point, self.low, self.high)))


def _scaled(value: Array, low: Array, high: Array) -> Array:
    return (value - (low + high) / 2) * (2 / (high - low))
