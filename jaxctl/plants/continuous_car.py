"""Mountain Car with a throttle, as in Gymnasium's `MountainCarContinuous-v0`."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxctl.core.box import Box
from jaxctl.core.struct import Real
from jaxctl.plants.mountain_car import CarState, MountainCar


class ContinuousCar(MountainCar, name="continuous_car"):
    """A step costs 0.1 u^2, and reaching the goal earns 100. Gymnasium allows it 999 steps."""

    dynamics = "gymnasium"
    force: Real = 0.0015
    goal: Real = 0.45

    @property
    def bounds(self) -> tuple[CarState, CarState]:
        return CarState(self.wall, -self.max_speed), CarState(self.track_end, self.max_speed)

    @property
    def actions(self) -> Box:  # type: ignore[override]
        return Box(-1.0, 1.0)

    def cost(self, x: CarState, u: Array, x_next: CarState) -> Array:  # type: ignore[override]
        return 0.1 * u**2 - jnp.where(self.done(x_next), 100, 0)
