"""The Mountain Car paper's energy-based policy, and a hand-made rival."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxctl.core import trig
from jaxctl.core.choosing import sign
from jaxctl.plants.mountain_car import CarState
from jaxctl.policies.base import Policy, require_length


class EnergyPolicy(Policy, name="energy"):
    """u = sign(theta[0] v^3 + theta[1] v sin z). With theta = (1, 0) this is sign(v)."""

    theta: Any = (0.0, 0.0)

    def act(self, observation: CarState) -> Float[Array, ""]:
        require_length(self, 2)
        z, v = observation
        return sign(v * (self.theta[0] * v * v + self.theta[1] * trig.sin(z)))


class ThresholdPolicy(Policy, name="threshold"):
    """Mountain Car: +1 if z + v <= theta[0], which turns back before the wall; else sign(v)."""

    theta: Any = (-1.0,)

    def act(self, observation: CarState) -> Float[Array, ""]:
        require_length(self, 1)
        z, v = observation
        return jnp.where(z + v <= self.theta[0], 1, sign(v))
