"""Cut points on each axis of a state, and the cell that a state falls in."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxctl.core.errors import InputError
from jaxctl.core.struct import Real, Struct
from jaxctl.core.trees import is_traced, variables


def is_symmetric(values: np.ndarray) -> bool:
    """Whether `values`, reversed, are their own negatives, in whatever unit."""
    return bool(np.all(np.abs(values + values[::-1]) <= 1e-5 * np.abs(values).max(initial=0)))


class Cells(Struct):
    """Cells along each axis, numbered with the first axis changing fastest."""

    if TYPE_CHECKING:

        @property
        def shape(self) -> tuple[int, ...]: ...

        @property
        def edges(self) -> Sequence[Sequence[Real]]: ...

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def require_symmetric(self, signs: Sequence[int]) -> None:
        """Refuse cells that are not their own mirror image on each axis whose sign is -1."""
        for axis, (sign, edges) in enumerate(zip(signs, self.edges, strict=True)):
            if sign < 0 and not is_traced(edges) and not is_symmetric(np.asarray(edges)):
                raise InputError(
                    f"symmetric=True needs cuts that are symmetric about zero, and those of axis "
                    f"{axis} are {np.asarray(edges)}"
                )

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


class Grid(Cells, name="grid"):
    """`cuts[axis]` holds that axis's cut points, ascending. A value on a cut goes up.

    The outer cells are unbounded.
    """

    cuts: Sequence[Any]

    def _check_together(self) -> None:
        if not all(np.ndim(cuts) == 1 for cuts in self.cuts) or len(self.cuts) == 0:
            raise InputError(
                f"a grid needs a sequence of cuts for each axis, such as Grid([[0, 1]]) for two "
                f"cuts on one axis, not {self.cuts!r:.60}"
            )
        for cuts in () if is_traced(self.cuts) else self.cuts:
            if np.isnan(cuts).any() or np.any(np.diff(cuts) <= 0):
                raise InputError(f"a grid's cuts must ascend, and {np.asarray(cuts)} do not")

    @property
    def edges(self) -> Sequence[Sequence[Real]]:
        return self.cuts

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(cuts) + 1 for cuts in self.cuts)

    def index(self, point: Any) -> Int[Array, ""]:
        """The cell of one state or observation."""
        return self.index_columns(variables(point), jnp)

    def index_rows(self, rows: Float[np.ndarray, "rows axes"]) -> Int[np.ndarray, " rows"]:
        """The cell of each row. The work stays on the host, and compiles nothing."""
        return np.asarray(self.index_columns(list(rows.T), np), np.int32)

    def index_columns(self, values: list[Any], xp: Any) -> Any:
        """The cell, given each variable's values, computed by NumPy or JAX as `xp`."""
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
