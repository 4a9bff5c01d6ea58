"""Pendulum swing-up, as in Gymnasium's `Pendulum-v1`."""

import math
from typing import NamedTuple

from jaxtyping import Array

from jaxctl.core import trig
from jaxctl.core.box import Box
from jaxctl.core.choosing import limit
from jaxctl.core.fields import setting
from jaxctl.core.struct import Real
from jaxctl.plants.base import Plant


class PendulumState(NamedTuple):
    angle: Real
    """From upright."""
    angular_velocity: Real


class Pendulum(Plant, name="pendulum"):
    """Swing a rod up with a weak motor, and hold it there. No episode ends before its horizon.

    A policy sees (cos, sin, angular velocity). The cost is minus Gymnasium's reward.
    """

    mass: Real = setting(1.0, "in kg", above=0)
    length: Real = setting(1.0, "in m", above=0)
    gravity: Real = setting(10.0, "in m/s^2", least=0)
    max_torque: Real = setting(2.0, "in N m", above=0)
    max_speed: Real = setting(8.0, "in rad/s", above=0, infinite=True)
    time_step: Real = setting(0.05, "in s", above=0)

    periodic = ("angle",)

    @property
    def bounds(self) -> tuple[PendulumState, PendulumState]:
        return PendulumState(-math.pi, -self.max_speed), PendulumState(math.pi, self.max_speed)

    @property
    def actions(self) -> Box:
        return Box(-self.max_torque, self.max_torque)

    def reset(self, key: Array) -> PendulumState:
        return self.uniform(key, PendulumState(-math.pi, -1.0), PendulumState(math.pi, 1.0))

    def observe(self, x: PendulumState) -> tuple[Real, ...]:
        return trig.cos(x.angle), trig.sin(x.angle), x.angular_velocity

    @property
    def observation_bounds(self) -> tuple[tuple[Real, ...], tuple[Real, ...]]:
        return (-1.0, -1.0, -self.max_speed), (1.0, 1.0, self.max_speed)

    @property
    def mirror_signs(self) -> tuple[int, ...]:
        return (1, -1, -1)

    def step(self, x: PendulumState, u: Array) -> PendulumState:
        falling = 1.5 * self.gravity / self.length * trig.sin(x.angle)
        driven = 3 / (self.mass * self.length**2) * limit(u, self.max_torque)
        speed = limit(x.angular_velocity + self.time_step * (falling + driven), self.max_speed)
        return PendulumState(trig.wrap(x.angle + self.time_step * speed), speed)

    def cost(self, x: PendulumState, u: Array, x_next: PendulumState) -> Array:
        effort = limit(u, self.max_torque) ** 2
        return trig.wrap(x.angle) ** 2 + 0.1 * x.angular_velocity**2 + 0.001 * effort
