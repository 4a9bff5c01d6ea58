"""A policy for any plant: linear in the observation, over the whole box or in each of its cells."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxctl.box import Box, variables
from jaxctl.mesh import Mesh
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy, greedy, pick, require_length
from jaxctl.policies.partitioned import PartitionedPolicy
from jaxctl.struct import static


class LinearPolicy(Policy):
    """The allowed input nearest to b + W d. Both d and the input are on a scale from -1 to 1.

    d is the observation within the plant's `observation_bounds`. For each component of the input,
    theta holds b and then that row of W. `cells` cuts every axis into that many, or gives a count
    for each axis; each cell then has its own row of theta. Without a theta, it is all zeros.
    """

    theta: Any = None
    cells: int | tuple[int, ...] = static(default=1)

    def for_plant(self, plant: Plant) -> Policy:
        box = Box(*plant.observation_bounds)
        mesh = Mesh.over(box, self.cells)
        shape: tuple[int, ...] = (len(variables(plant.choices[0])) * (box.size + 1),)
        shape = shape if mesh.size == 1 else (mesh.size, *shape)
        rule = LinearRule(
            np.zeros(shape, np.float32) if self.theta is None else self.theta, box, plant
        )
        return (
            rule
            if mesh.size == 1
            else PartitionedPolicy(rule.theta, rule.replace(theta=None), mesh)
        )


class LinearRule(Policy):
    """A `LinearPolicy` of one cell, with its plant's ranges."""

    box: Box
    plant: Plant

    def act(self, observation: Any) -> Array:
        terms, choices = self.box.scaled(observation), self.plant.choices
        columns = list(zip(*map(variables, choices), strict=True))
        require_length(self, len(columns) * (len(terms) + 1))
        weights, wanted = iter(self.theta), []
        for column in columns:
            total = next(weights)
            for term in terms:
                total += next(weights) * term
            low, high = (functools.reduce(end, column) for end in (jnp.minimum, jnp.maximum))
            total = (low + high) / 2 + total * ((high - low) / 2)
            wanted.append(jnp.where(total < low, low, jnp.where(total > high, high, total)))
        if isinstance(self.plant.actions, Box):
            return jnp.stack(wanted) if np.ndim(choices[0]) else wanted[0]
        return pick(choices, greedy([_closeness(choice, wanted) for choice in choices]))


def _closeness(choice: Any, wanted: Sequence[Array]) -> Array:
    gaps = [(value - aim) ** 2 for value, aim in zip(variables(choice), wanted, strict=True)]
    return -sum(gaps[1:], gaps[0])
