"""A plant of one's own: steer a boat to the origin, across a gusty current."""

from typing import NamedTuple

import jax

import jaxctl


class Place(NamedTuple):
    east: float
    north: float


class Boat(jaxctl.Plant):
    current: float = 0.3
    gusts: float = 0.2

    bounds = Place(-2.0, -2.0), Place(2.0, 2.0)
    actions = jaxctl.Box([-1.0, -1.0], [1.0, 1.0])

    def noise(self, key):
        return jax.random.normal(key)

    def step(self, x, u, noise):
        drift = self.current * jaxctl.trig.cos(x.north) + self.gusts * noise
        return Place(x.east + 0.1 * (u[0] + drift), x.north + 0.1 * u[1])

    def cost(self, x, u, x_next):
        return 1 + 0.1 * (u[0] ** 2 + u[1] ** 2)

    def done(self, x):
        return x.east**2 + x.north**2 < 0.2**2
