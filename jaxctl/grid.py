"""Cut points on each axis of a state, and the cell that a state falls in."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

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
        strides = itertools.accumulate(self.shape[:-1], lambda a, b: a * b, initial=1)
        cell = xp.int32(0)
        for value, cuts, stride in zip(jax.tree.leaves(point), self.cuts, strides, strict=True):
            # Comparisons vectorise; a binary search does not.
            for cut in cuts:
                cell = xp.where(value >= cut, cell + stride, cell)
        return cell
