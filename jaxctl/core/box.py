"""A range for each variable of a state, an observation or an input."""

from typing import Any

from jaxtyping import Array

from jaxctl.core.struct import Struct
from jaxctl.core.trees import count_numbers, variables


class Box(Struct, name="box"):
    """Everything from `low` to `high`: two numbers, two vectors or two states."""

    low: Any
    high: Any

    @property
    def size(self) -> int:
        return count_numbers(self.low)

    def scaled(self, point: Any) -> list[Array]:
        """Each variable of `point`, on a scale from -1 to 1."""
        axes = zip(*map(variables, (point, self.low, self.high)), strict=True)
        return [(value - (low + high) / 2) * (2 / (high - low)) for value, low, high in axes]
