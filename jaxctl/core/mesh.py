"""A box cut into equal cells, where a point's place follows from arithmetic alone."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxctl.core.backend import gather
from jaxctl.core.box import Box
from jaxctl.core.errors import InputError
from jaxctl.core.fields import static
from jaxctl.core.grid import Cells
from jaxctl.core.trees import count_numbers, host_row, is_traced, real_variables, variables

MOST_CELLS = 2**20


class Mesh(Cells, name="mesh"):
    """`shape[axis]` cells from `low` to `high`, numbered like a `Grid`'s: first axis fastest.

    A point outside the box belongs to the nearest cell.
    """

    low: Any
    high: Any
    shape: tuple[int, ...] = static(help="cells on each axis", most=2**25)

    def _check_together(self) -> None:
        sizes = count_numbers(self.low), count_numbers(self.high), np.size(self.shape)
        if len(set(sizes)) > 1 or not isinstance(self.shape, tuple):
            raise InputError(
                "a mesh needs a low, a high and a tuple of cells that cover the same axes, "
                "not {} lows, {} highs and {} counts of cells".format(*sizes)
            )
        if not is_traced(self) and not np.all(host_row(self.low) < host_row(self.high)):
            raise InputError(f"a mesh's low must be below its high, not {self.low}, {self.high}")

    @property
    def edges(self) -> list[tuple[Any, Any]]:
        """The two ends of each axis."""
        rows = variables if is_traced(self) else host_row
        return list(zip(rows(self.low), rows(self.high), strict=True))

    @staticmethod
    def over(box: Box, cells: int | Sequence[int]) -> "Mesh":
        """`cells` on every axis of `box`, or a count for each axis."""
        shape = tuple(cells) if isinstance(cells, Sequence) else (cells,) * box.size
        if len(shape) != box.size or math.prod(shape) > MOST_CELLS:
            raise InputError(
                f"cells must give {box.size} axes and at most 2^20 in all, not {shape}"
            )
        return Mesh(box.low, box.high, shape)

    def locate(self, point: Any) -> list[tuple[Int[Array, ""], Float[Array, ""]]]:
        """On each axis, the point's cell, and its place in that cell from 0 to 1."""
        places = []
        if (size := count_numbers(point)) != len(self.shape):
            raise InputError(f"a mesh of {len(self.shape)} axes cannot place {size} variables")
        axes = zip(*map(real_variables, (point, self.low, self.high)), self.shape, strict=True)
        for value, low, high, cells in axes:
            along = (value - low) * (cells / (high - low))
            # Written so that NaN lands in cell 0, and no look-up goes out of range.
            inside = jnp.where(along > 0, along, 0)
            cell = jnp.floor(jnp.where(inside < cells - 1, inside, cells - 1))
            places.append((cell.astype(jnp.int32), along - cell))
        return places

    def index(self, point: Any) -> Int[Array, ""]:
        return flat_index([cell for cell, _ in self.locate(point)], self.shape)

    def corners(self) -> Float[Array, "corners axes"]:
        """Every corner of every cell, first axis fastest: one more on each axis than cells."""
        axes = zip(real_variables(self.low), real_variables(self.high), self.shape, strict=True)
        lines = [jnp.linspace(low, high, cells + 1) for low, high, cells in axes]
        return jnp.stack([a.ravel() for a in jnp.meshgrid(*lines[::-1], indexing="ij")][::-1], 1)

    def stencil(self, point: Any) -> tuple[Int[Array, ""], list[Float[Array, ""]]]:
        """What `interpolate` needs: the cell's lowest corner, and the place on each axis."""
        cells, places = zip(*self.locate(point), strict=True)
        corner = flat_index(cells, [count + 1 for count in self.shape])
        return corner, [jnp.clip(place, 0, 1) for place in places]

    def interpolate(self, values: Float[Array, " corners"], corner: Array, places: Any) -> Array:
        """The multilinear interpolation of values at the corners."""
        counts = [count + 1 for count in self.shape]
        steps = itertools.product((0, 1), repeat=len(counts))
        near = [gather(values, corner + flat_index(step[::-1], counts)) for step in steps]
        for place in places:
            near = [a + place * (b - a) for a, b in zip(near[::2], near[1::2], strict=True)]
        return near[0]


def flat_index(cells: Sequence[Any], shape: Sequence[int]) -> Any:
    pairs = list(zip(cells, shape, strict=True))[::-1]
    return functools.reduce(lambda index, pair: index * pair[1] + pair[0], pairs[1:], pairs[0][0])
