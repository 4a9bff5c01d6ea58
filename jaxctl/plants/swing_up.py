"""Cart-pole swing-up, with the equations and the reward of EvoJAX's task."""

import math
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxctl.core import trig
from jaxctl.core.box import Box
from jaxctl.core.fields import setting, static
from jaxctl.core.struct import Real
from jaxctl.core.trees import real_dtype
from jaxctl.plants.cart_pole import PoleState
from jaxctl.plants.continuous import ContinuousPlant

_EASY_SPREAD = 0.2
_SPEED_BOUND = 10.0


class SwingUp(ContinuousPlant, name="swing_up"):
    """Swing a hanging pole up, and hold it over the middle of the track, for 1,000 steps.

    A policy sees (position, velocity, cos, sin, angular velocity), and gives a share of `force`.
    A step earns up to 1, and the cost is minus that. Leaving the track ends the episode.
    """

    done_is_goal = False
    positions = ("position", "angle")

    starts: Literal["easy", "hard"] = static("easy", "near rest, or anywhere and moving fast")
    cart_mass: Real = setting(0.5, "in kg", above=0)
    pole_mass: Real = setting(0.5, "in kg", least=0)
    length: Real = setting(0.6, "of the pole, in m", above=0)
    friction: Real = setting(0.1, "of the cart, in N s/m", least=0)
    gravity: Real = setting(9.82, "in m/s^2", least=0)
    force: Real = setting(10.0, "of a full push, in N", above=0)
    track_limit: Real = setting(2.4, "the position past which it fails", above=0)
    time_step: Real = 0.01
    integrator = "euler"

    @property
    def bounds(self) -> tuple[PoleState, PoleState]:
        high = PoleState(self.track_limit, _SPEED_BOUND, math.tau, _SPEED_BOUND)
        return PoleState(*(-end for end in high)), high

    @property
    def actions(self) -> Box:
        return Box(-1.0, 1.0)

    @property
    def observation_bounds(self) -> tuple[tuple[Real, ...], tuple[Real, ...]]:
        high = (self.track_limit, _SPEED_BOUND, 1.0, 1.0, _SPEED_BOUND)
        return tuple(-end for end in high), high

    @property
    def mirror_signs(self) -> tuple[int, ...]:
        return (-1, -1, 1, -1, -1)

    def reset(self, key: Array) -> PoleState:
        if self.starts == "easy":
            x = PoleState(*(_EASY_SPREAD * jax.random.normal(key, (4,), real_dtype(self))))
        else:
            high = self.bounds[1]._replace(angle=math.pi / 2)
            x = self.uniform(key, PoleState(*(-end for end in high)), high)
        return x._replace(angle=x.angle + math.pi)

    def observe(self, x: PoleState) -> tuple[Real, ...]:
        return x.position, x.velocity, trig.cos(x.angle), trig.sin(x.angle), x.angular_velocity

    def derivative(self, x: PoleState, u: Array) -> PoleState:
        sin, cos = trig.sin(x.angle), trig.cos(x.angle)
        mass, total = self.pole_mass, self.cart_mass + self.pole_mass
        push = self.force * u - self.friction * x.velocity
        push -= mass * self.length / 2 * x.angular_velocity**2 * sin
        inverse, weight = 1 / (4 * total - 3 * mass * cos**2), self.gravity * sin
        cart = (4 * push + 3 * mass * weight * cos) * inverse
        pole = (total * weight + push * cos) * inverse * (6 / self.length)
        return PoleState(x.velocity, cart, x.angular_velocity, pole)

    def cost(self, x: PoleState, u: Array, x_next: PoleState) -> Array:
        centred = trig.cos(x_next.position * (math.pi / 2 / self.track_limit))
        return -0.5 * (trig.cos(x_next.angle) + 1) * centred

    def done(self, x: PoleState) -> Bool[Array, ""]:
        return jnp.abs(x.position) > self.track_limit
