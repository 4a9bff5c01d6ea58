"""A policy for any plant: linear in the observation, over the whole box or in each of its cells."""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxctl.core.fields import static
from jaxctl.core.mesh import MOST_CELLS, Mesh
from jaxctl.core.trees import as_vector
from jaxctl.plants.base import Plant
from jaxctl.plants.inputs import input_ranges
from jaxctl.policies.base import Policy, require_length
from jaxctl.policies.partitioned import PartitionedPolicy
from jaxctl.policies.scaled import ScaledPolicy


class LinearPolicy(ScaledPolicy, name="linear"):
    """The allowed input nearest to b + W d. Both d and the input are on a scale from -1 to 1.

    d is the observation within the plant's `observation_bounds`. For each component of the input,
    theta holds b and then that row of W. With `cells`, the bounds are cut into equal cells, and
    each has its own row of theta. Without a theta, it is all zeros.
    """

    cells: int | tuple[int, ...] = static(1, "on every axis, or on each", most=MOST_CELLS)

    def first_theta(self, observed: int, outputs: int, key: Any = None) -> np.ndarray:
        cells = math.prod(self.cells) if isinstance(self.cells, tuple) else self.cells**observed
        size = outputs * (observed + 1)
        return np.zeros(size if cells == 1 else (min(cells, MOST_CELLS), size), np.float32)

    def for_plant(self, plant: Plant) -> Policy:
        fitted = super().for_plant(plant)
        mesh = None if self.cells == 1 else Mesh.over(fitted.box, self.cells)
        theta = self.initial_theta(plant, None) if self.theta is None else self.theta  # type: ignore[arg-type]
        if mesh is None or mesh.size == 1:
            return fitted.replace(theta=theta)
        return PartitionedPolicy(theta, fitted.replace(theta=None, cells=1), mesh)

    def act(self, observation: Any) -> Array:
        terms, outputs = self.scaled(observation), len(input_ranges(self.actions))
        require_length(self, outputs * (self.box.size + 1))
        if len(terms) < self.box.size:
            rows = jnp.asarray(self.theta).reshape(outputs, -1)
            # Scaling the weights is less work than scaling every lane's observation.
            low, high = (as_vector(end, rows.dtype) for end in (self.box.low, self.box.high))
            gains = rows[:, 1:] * (2 / (high - low))
            at_zero = rows[:, 0] - (gains * ((low + high) / 2)).sum(1)
            seen = as_vector(observation, rows.dtype)
            return self.to_input(
                at_zero[i] + jnp.dot(row, seen, precision="highest") for i, row in enumerate(gains)
            )
        weights = iter(self.theta)
        totals = [
            functools.reduce(lambda total, term: total + next(weights) * term, terms, next(weights))
            for _ in range(outputs)
        ]
        return self.to_input(totals)
