"""Policies that push fully one way or the other, by the sign of a function of the state."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from jaxtyping import Array, Float

from jaxctl.core.box import Box
from jaxctl.core.choosing import sign
from jaxctl.core.fields import setting, static
from jaxctl.core.mesh import Mesh
from jaxctl.core.struct import Real
from jaxctl.core.trees import variables
from jaxctl.policies.base import Policy, require_length


class AffinePolicy(Policy, name="affine"):
    """u = sign(prior . x + theta[0] + theta[1:] . d), with d from -1 to 1 over x's `mesh` cell.

    Wrap it in a `PartitionedPolicy` on the same mesh to give each cell its own theta.
    """

    mesh: Mesh = setting(help="the cells")
    prior: Sequence[Real] = setting(help="a fixed weight for each variable")

    def act(self, observation: Any) -> Float[Array, ""]:
        require_length(self, len(self.mesh.shape) + 1)
        total = self.theta[0]
        for axis, (_, place) in enumerate(self.mesh.locate(observation)):
            total += self.theta[axis + 1] * (2 * place - 1)
        return sign(total + _dot(self.prior, observation))


class PolynomialPolicy(Policy, name="polynomial"):
    """u = sign(prior . x + a polynomial of total `degree` in x, scaled to -1..1 over the box).

    theta holds the coefficients of products of Chebyshev polynomials, which are less alike than
    powers and so easier to search over. `size` gives their number.
    """

    low: Any = setting(help="the lowest observation")
    high: Any = setting(help="the highest")
    prior: Sequence[Real] = setting(help="a fixed weight for each variable")
    degree: int = static(4, "of the polynomial", least=0, most=64)

    @staticmethod
    def size(axes: int, degree: int) -> int:
        return math.comb(axes + degree, degree)

    def act(self, observation: Any) -> Float[Array, ""]:
        tables = []
        for value in Box(self.low, self.high).scaled(observation):
            terms: list[Any] = [1, value]
            while len(terms) <= self.degree:
                terms.append(2 * terms[1] * terms[-1] - terms[-2])
            tables.append(terms)
        require_length(self, self.size(len(tables), self.degree))
        places = itertools.count()

        def total(axis: int, degree: int) -> Any:
            # Nested, so that each coefficient costs one multiplication.
            if axis == len(tables):
                return self.theta[next(places)]
            first = total(axis + 1, degree)
            rest = (tables[axis][k] * total(axis + 1, degree - k) for k in range(1, degree + 1))
            return sum(rest, first)

        return sign(total(0, self.degree) + _dot(self.prior, observation))


def _dot(weights: Sequence[Real], observation: Any) -> Array:
    first, *rest = (a * b for a, b in zip(weights, variables(observation), strict=True))
    return sum(rest, first)
