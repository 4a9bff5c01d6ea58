"""Cut points on each axis of a state, and the cell that a state falls in."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxctl.errors import InputError
from jaxctl.struct import Real, Struct


class Grid(Struct):
    """`cuts[axis]` holds that axis's cut points, ascending. A value on a cut goes up.

    Cells are numbered with the first axis changing fastest, and the outer ones are unbounded.
    """

    cuts: Sequence[Sequence[Real]]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(cuts) + 1 for cuts in self.cuts)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def index(self, point: Any, xp: Any = jnp) -> Int[Array, "*batch"]:
        """The cell of `point`: a state, or any pytree with one leaf for each axis.

        With `xp=numpy` the work stays on the host and compiles nothing.
        """
        values = jax.tree.leaves(point)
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
