"""A policy for any plant: linear in the observation, over the whole box or in each of its cells."""

from typing import Any

import numpy as np
from jaxtyping import Array

from jaxctl.core.box import Box
from jaxctl.core.fields import setting, static
from jaxctl.core.mesh import MOST_CELLS, Mesh
from jaxctl.plants.base import Plant
from jaxctl.plants.inputs import input_ranges, nearest_input, saturate
from jaxctl.policies.base import Policy, require_length
from jaxctl.policies.partitioned import PartitionedPolicy


class LinearPolicy(Policy, name="linear"):
    """The allowed input nearest to b + W d. Both d and the input are on a scale from -1 to 1.

    d is the observation within the plant's `observation_bounds`. For each component of the input,
    theta holds b and then that row of W. With `cells`, the bounds are cut into equal cells, and
    each has its own row of theta. Without a theta, it is all zeros.
    """

    cells: int | tuple[int, ...] = static(1, "on every axis, or on each", most=MOST_CELLS)

    def for_plant(self, plant: Plant) -> Policy:
        box = Box(*plant.observation_bounds)
        mesh = Mesh.over(box, self.cells)
        size = len(input_ranges(plant.actions)) * (box.size + 1)
        zeros = np.zeros(size if mesh.size == 1 else (mesh.size, size), np.float32)
        theta, rule = zeros if self.theta is None else self.theta, LinearRule(None, box, plant)
        return rule.replace(theta=theta) if mesh.size == 1 else PartitionedPolicy(theta, rule, mesh)


class LinearRule(Policy, name="linear_rule"):
    """A `LinearPolicy` of one cell, with its plant's ranges."""

    box: Box = setting(help="the range of the observation")
    plant: Plant = setting(help="the plant whose inputs it gives")

    def act(self, observation: Any) -> Array:
        terms, ranges = self.box.scaled(observation), input_ranges(self.plant.actions)
        require_length(self, len(ranges) * (len(terms) + 1))
        weights, wanted = iter(self.theta), []
        for low, high in ranges:
            total = next(weights)
            for term in terms:
                total += next(weights) * term
            total = (low + high) / 2 + total * ((high - low) / 2)
            if len(ranges) > 1 and not isinstance(self.plant.actions, Box):
                total = saturate(total, low, high)
            wanted.append(total)
        return nearest_input(self.plant.actions, wanted)
