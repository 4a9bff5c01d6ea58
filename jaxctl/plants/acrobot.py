"""The acrobot of Sutton and Barto's book, as in Gymnasium's `Acrobot-v1`."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxctl.core import trig
from jaxctl.core.backend import compute_once
from jaxctl.core.choosing import limit
from jaxctl.core.fields import setting
from jaxctl.core.struct import Real
from jaxctl.plants.continuous import ContinuousPlant

_START_SPREAD = 0.1


class AcrobotState(NamedTuple):
    shoulder: Real
    """From hanging down."""
    elbow: Real
    """From straight."""
    shoulder_velocity: Real
    elbow_velocity: Real


class Acrobot(ContinuousPlant, name="acrobot"):
    """Two hanging links, driven at the elbow, must lift their tip one link above the pivot.

    A policy sees each angle's cosine and sine, and the two velocities. Each step but the last
    costs 1, which is minus Gymnasium's reward.
    """

    upper_mass: Real = setting(1.0, "in kg", above=0)
    lower_mass: Real = setting(1.0, "in kg", above=0)
    length: Real = setting(1.0, "of each link, in m", above=0)
    inertia: Real = setting(1.0, "of each link, in kg m^2", above=0)
    gravity: Real = setting(9.8, "in m/s^2", least=0)
    torque: Real = setting(1.0, "of the elbow's motor, in N m", above=0)
    time_step: Real = 0.2

    periodic = positions = ("shoulder", "elbow")

    @property
    def bounds(self) -> tuple[AcrobotState, AcrobotState]:
        high = AcrobotState(math.pi, math.pi, 4 * math.pi, 9 * math.pi)
        return AcrobotState(*(-end for end in high)), high

    @property
    def actions(self) -> tuple[Real, ...]:
        return (-self.torque, 0.0, self.torque)

    def reset(self, key: Array) -> AcrobotState:
        low, high = (AcrobotState(*[sign * _START_SPREAD] * 4) for sign in (-1, 1))
        return self.uniform(key, low, high)

    def observe(self, x: AcrobotState) -> tuple[Real, ...]:
        waves = (wave(angle) for angle in x[:2] for wave in (trig.cos, trig.sin))
        return (*waves, *x[2:])

    @property
    def observation_bounds(self) -> tuple[tuple[Real, ...], tuple[Real, ...]]:
        low, high = self.bounds
        return (*[-1.0] * 4, *low[2:]), (*[1.0] * 4, *high[2:])

    @property
    def mirror_signs(self) -> tuple[int, ...]:
        return (1, -1, 1, -1, -1, -1)

    def derivative(self, x: AcrobotState, u: Array) -> AcrobotState:
        half = self.length / 2
        reach, lower = (
            self.lower_mass * self.length * half,
            self.lower_mass * half**2 + self.inertia,
        )
        upper = self.upper_mass * half**2 + self.lower_mass * self.length**2 + self.inertia
        bend, fold = reach * trig.sin(x.elbow), reach * trig.cos(x.elbow)
        whole, shared = upper + lower + 2 * fold, lower + fold
        lower_weight = self.lower_mass * half * self.gravity * trig.sin(x.shoulder + x.elbow)
        upper_moment = (self.upper_mass * half + self.lower_mass * self.length) * self.gravity
        at_shoulder = (
            bend * x.elbow_velocity * (x.elbow_velocity + 2 * x.shoulder_velocity)
            - upper_moment * trig.sin(x.shoulder)
            - lower_weight
        )
        at_elbow = u - bend * x.shoulder_velocity**2 - lower_weight
        inverse = 1 / (whole * lower - shared**2)
        at_shoulder, at_elbow, shared, inverse = compute_once(
            (at_shoulder, at_elbow, shared, inverse)
        )
        shoulder = (lower * at_shoulder - shared * at_elbow) * inverse
        elbow = (whole * at_elbow - shared * at_shoulder) * inverse
        return AcrobotState(x.shoulder_velocity, x.elbow_velocity, shoulder, elbow)

    def after_step(self, x: AcrobotState) -> AcrobotState:
        return AcrobotState(*x[:2], *map(limit, x[2:], self.bounds[1][2:]))

    def cost(self, x: AcrobotState, u: Array, x_next: AcrobotState) -> Array:
        return (~self.done(x_next)).astype(jnp.result_type(x_next.elbow))

    def done(self, x: AcrobotState) -> Bool[Array, ""]:
        return trig.cos(x.shoulder) + trig.cos(x.shoulder + x.elbow) < -1
