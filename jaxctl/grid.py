"""Cut points on each axis of a state, and the cell that a state falls in."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxctl.box import variables
from jaxctl.errors import InputError
from jaxctl.struct import Real, Struct


class Cells(Struct):
    """Cells along each axis, numbered with the first axis changing fastest."""

    if TYPE_CHECKING:

        @property
        def shape(self) -> tuple[int, ...]: ...

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def mirror(self, cell: Any, signs: Sequence[int]) -> Any:
        """The cell opposite `cell` on each axis whose sign is -1. Those cuts must be symmetric."""
        if all(sign < 0 for sign in signs):
            return self.size - 1 - cell
        mirrored = cell
        for sign, cells, stride in zip(signs, self.shape, self._strides, strict=True):
            if sign < 0:
                mirrored = mirrored + stride * (cells - 1 - 2 * (cell // stride % cells))
        return mirrored

    @property
    def _strides(self) -> list[int]:
        return list(itertools.accumulate(self.shape[:-1], operator.mul, initial=1))


class Grid(Cells):
    """`cuts[axis]` holds that axis's cut points, ascending. A value on a cut goes up.

    The outer cells are unbounded.
    """

    cuts: Sequence[Sequence[Real]]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(cuts) + 1 for cuts in self.cuts)

    def index(self, point: Any) -> Int[Array, ""]:
        """The cell of one state or observation."""
        return self._index(variables(point), jnp)

    def index_rows(self, rows: Float[np.ndarray, "rows axes"]) -> Int[np.ndarray, " rows"]:
        """The cell of each row. The work stays on the host, and compiles nothing."""
        return np.asarray(self._index(list(rows.T), np), np.int32)

    def _index(self, values: list[Any], xp: Any) -> Any:
        if len(values) != len(self.cuts):
            raise InputError(
                f"a grid of {len(self.cuts)} axes cannot place {len(values)} variables"
            )
        cell = xp.int32(0)
        for value, cuts, stride in zip(values, self.cuts, self._strides, strict=True):
            # Comparisons vectorise where a binary search does not, and the axes run side by side.
            offset = xp.int32(0)
            for cut in cuts:
                offset = xp.where(value >= cut, offset + stride, offset)
            cell = cell + offset
        return cell
