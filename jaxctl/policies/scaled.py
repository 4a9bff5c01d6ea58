"""Policies that work on a scale from -1 to 1, and so fit any plant."""

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Array

from jaxctl.core.box import Box
from jaxctl.core.errors import InputError
from jaxctl.core.fields import setting
from jaxctl.core.trees import count_numbers, host_row, is_traced, real_dtype
from jaxctl.plants.base import Plant
from jaxctl.plants.inputs import input_ranges, nearest_input, saturate
from jaxctl.policies.base import Policy

# More observed variables than this are handled as one vector.
_MOST_SCALARS = 32
T = TypeVar("T", bound="ScaledPolicy")


class ScaledPolicy(Policy):
    """Takes its ranges from the first plant that it meets, and then keeps them on any other."""

    observation_range: Box | None = setting(None, "by default, the plant's", keyword=True)
    actions: Any = setting(None, "the inputs that it gives; by default, the plant's", keyword=True)

    def for_plant(self, plant: Plant) -> Any:
        if self.observation_range is not None and self.actions is not None:
            return self
        actions = plant.actions if self.actions is None else self.actions
        box = self.observation_range or Box(*plant.observation_bounds)
        if not is_traced(box) and not np.isfinite(host_row((box.low, box.high))).all():
            raise InputError(
                f"{type(self).__name__} takes its scale from the bounds of what it observes, and "
                f"some of {type(plant.unwrapped).__name__}'s are missing or infinite"
            )
        return self.replace(
            observation_range=box,
            actions=actions if isinstance(actions, Box) else tuple(actions),
        )

    def initial_theta(self, plant: Plant, key: Array) -> Any:
        fitted = ScaledPolicy.for_plant(self, plant)
        return self.first_theta(fitted.box.size, len(input_ranges(fitted.actions)), key)

    def first_theta(self, observed: int, outputs: int, key: Array) -> Any:
        """The parameters to begin with, for so many observed variables and components of input."""
        raise NotImplementedError

    @property
    def box(self) -> Box:
        if self.observation_range is None:
            raise InputError(f"this {type(self).__name__} has no ranges yet: call for_plant(plant)")
        return self.observation_range

    def scaled(self, observation: Any) -> list[Array]:
        """The observation from -1 to 1: as its numbers, or if they are many as one vector."""
        if (size := count_numbers(observation)) != self.box.size:
            raise InputError(f"the policy observes {self.box.size} numbers, and was given {size}")
        if size <= _MOST_SCALARS:
            return self.box.scaled(observation)
        return [self.box.scaled_vector(observation, real_dtype(self.theta))]

    def to_input(self, outputs: Iterable[Array]) -> Array:
        """The allowed input nearest to `outputs`, which are on the scale from -1 to 1."""
        ranges, wanted = input_ranges(self.actions), []
        for output, (low, high) in zip(outputs, ranges, strict=True):
            value = (low + high) / 2 + output * ((high - low) / 2)
            in_set = len(ranges) > 1 and not isinstance(self.actions, Box)
            wanted.append(saturate(value, low, high) if in_set else value)
        return nearest_input(self.actions, wanted)


def with_own_ranges(policy: T, plant: Plant) -> T:
    """`policy` with its ranges, or else `plant`'s, written into it as plain numbers."""

    def plain(value: Any) -> Any:
        return tuple(np.ravel(value).tolist()) if np.ndim(value) else np.asarray(value).item()

    fitted = ScaledPolicy.for_plant(policy, plant)
    actions, seen = (
        fitted.actions,
        (plain(host_row(end)) for end in (fitted.box.low, fitted.box.high)),
    )
    ends = (actions.low, actions.high) if isinstance(actions, Box) else actions
    actions = Box(*map(plain, ends)) if isinstance(actions, Box) else tuple(map(plain, ends))
    return policy.replace(observation_range=Box(*seen), actions=actions)
