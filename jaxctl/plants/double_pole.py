"""Two poles of different lengths on one cart (Wieland 1991)."""

import itertools
import math
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxctl.core import trig
from jaxctl.core.backend import compute_once
from jaxctl.core.box import Box
from jaxctl.core.fields import setting, static
from jaxctl.core.struct import Real
from jaxctl.plants.continuous import ContinuousPlant

# Gruau's test of generalisation starts within these, with the short pole upright and at rest.
_START_REACH = (1.944, 1.215, 0.056548368, 0.135087768, 0.0, 0.0)
_SPEED_BOUNDS = (5.0, 5.0, 15.0)


class DoublePoleState(NamedTuple):
    position: Real
    velocity: Real
    long_angle: Real
    long_angular_velocity: Real
    short_angle: Real
    short_angular_velocity: Real


class Positions(NamedTuple):
    position: Real
    long_angle: Real
    short_angle: Real


class DoublePole(ContinuousPlant, name="double_pole"):
    """Keep both poles upright by pushing their cart. Each step that does not fail earns 1.

    The `fixed` start has the long pole at `start_angle`, and all else at zero. `random` starts are
    uniform over the range of Gruau's test of generalisation.
    """

    done_is_goal = False
    positions = ("position", "long_angle", "short_angle")

    velocities: bool = static(True, "whether a policy sees them, or only the position and angles")
    starts: Literal["fixed", "random"] = static("fixed", "where episodes begin")
    start_angle: Real = setting(0.07, "of the long pole, in rad")
    cart_mass: Real = setting(1.0, "in kg", above=0)
    long_mass: Real = setting(0.1, "in kg", above=0)
    short_mass: Real = setting(0.01, "in kg", above=0)
    long_half_length: Real = setting(0.5, "in m", above=0)
    short_half_length: Real = setting(0.05, "in m", above=0)
    track_friction: Real = setting(5e-4, "in N", least=0)
    hinge_friction: Real = setting(2e-6, "in N m s", least=0)
    gravity: Real = setting(9.8, "in m/s^2", least=0)
    force: Real = setting(10.0, "the strongest push, in N", above=0)
    track_limit: Real = setting(2.4, "the position past which it fails", above=0)
    angle_limit: Real = setting(math.radians(36), "and the angle", above=0)
    time_step: Real = 0.02
    substeps: int = 2

    @property
    def bounds(self) -> tuple[DoublePoleState, DoublePoleState]:
        pairs = zip((self.track_limit, *[self.angle_limit] * 2), _SPEED_BOUNDS, strict=True)
        high = DoublePoleState(*itertools.chain(*pairs))
        return DoublePoleState(*(-end for end in high)), high

    @property
    def actions(self) -> Box:
        return Box(-self.force, self.force)

    @property
    def mirror_signs(self) -> tuple[int, ...]:
        return (-1,) * (6 if self.velocities else 3)

    def reset(self, key: Array) -> DoublePoleState:
        if self.starts == "fixed":
            return DoublePoleState(0.0, 0.0, self.start_angle, 0.0, 0.0, 0.0)
        low = DoublePoleState(*(-end for end in _START_REACH))
        return self.uniform(key, low, DoublePoleState(*_START_REACH))

    def observe(self, x: DoublePoleState) -> Any:
        if self.velocities:
            return x
        return Positions(x.position, x.long_angle, x.short_angle)

    def derivative(self, x: DoublePoleState, u: Array) -> DoublePoleState:
        poles = (
            (self.long_mass, self.long_half_length, *x[2:4]),
            (self.short_mass, self.short_half_length, *x[4:]),
        )
        push, inertia, terms = u - self.track_friction * jnp.sign(x.velocity), self.cart_mass, []
        for mass, half, angle, spin in poles:
            sin, cos = trig.sin(angle), trig.cos(angle)
            torque = self.hinge_friction / (mass * half) * spin - self.gravity * sin
            push += mass * half * spin**2 * sin + 0.75 * mass * torque * cos
            inertia += mass - 0.75 * mass * cos**2
            terms.append((-0.75 / half, cos, torque))
        cart = compute_once(push / inertia)
        long, short = (factor * (cart * cos + torque) for factor, cos, torque in terms)
        return DoublePoleState(x.velocity, cart, x[3], long, x[5], short)

    def cost(self, x: DoublePoleState, u: Array, x_next: DoublePoleState) -> Array:
        return self.done(x_next).astype(jnp.result_type(x_next.position)) - 1

    def done(self, x: DoublePoleState) -> Bool[Array, ""]:
        tilt = jnp.maximum(jnp.abs(x.long_angle), jnp.abs(x.short_angle))
        return (jnp.abs(x.position) > self.track_limit) | (tilt > self.angle_limit)
