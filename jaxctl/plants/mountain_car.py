"""Mountain Car (Moore 1990; Sutton and Barto), as in arXiv 2105.13986 and as in Gymnasium."""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxctl.core import trig
from jaxctl.core.choosing import limit
from jaxctl.core.fields import setting, static
from jaxctl.core.struct import Real
from jaxctl.plants.base import Plant


class CarState(NamedTuple):
    position: Real
    velocity: Real


class MountainCar(Plant, name="mountain_car"):
    """An underpowered car must rock its way out of a valley. Each step costs 1.

    The paper moves the car with its old velocity and starts it anywhere. Gymnasium moves it with
    the new one, starts it at rest near the valley's floor, and ends the track at `track_end`.
    """

    dynamics: Literal["paper", "gymnasium"] = static("paper", "the order of the car's update")
    force: Real = setting(0.001, "the change in velocity from a full push", least=0)
    gravity: Real = setting(0.0025, "the change in velocity on the steepest slope", least=0)
    max_speed: Real = setting(0.07, "the speed limit", above=0, infinite=True)
    wall: Real = setting(-1.2, "the left end of the track")
    goal: Real = setting(0.5, "the position to reach")
    track_end: Real = setting(0.6, "the right end of the track, in Gymnasium's order")

    @property
    def bounds(self) -> tuple[CarState, CarState]:
        return CarState(self.wall, -self.max_speed), CarState(self.goal, self.max_speed)

    @property
    def actions(self) -> tuple[float, ...]:
        return (-1.0, 0.0, 1.0)

    @property
    def start_box(self) -> tuple[CarState, CarState]:
        at_rest = CarState(-0.6, 0.0), CarState(-0.4, 0.0)
        return self.bounds if self.dynamics == "paper" else at_rest

    def reset(self, key: Array) -> CarState:
        return self.uniform(key, *self.start_box)

    def step(self, x: CarState, u: Array) -> CarState:
        v = x.velocity + self.force * u - self.gravity * trig.cos(3 * x.position)
        v = limit(v, self.max_speed)
        z = x.position + (x.velocity if self.dynamics == "paper" else v)
        z = jnp.where(z < self.wall, self.wall, z)
        if self.dynamics == "gymnasium":
            z = jnp.where(z > self.track_end, self.track_end, z)
        return CarState(z, jnp.where((z <= self.wall) & (v < 0), 0, v))

    def cost(self, x: CarState, u: Array, x_next: CarState) -> float:
        return 1.0

    def done(self, x: CarState) -> Bool[Array, ""]:
        arrived = jnp.greater_equal(x.position, self.goal)
        return arrived if self.dynamics == "paper" else arrived & (x.velocity >= 0)
