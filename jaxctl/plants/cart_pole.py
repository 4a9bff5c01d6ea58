"""The cart-pole of Barto, Sutton and Anderson (1983)."""

import math
from typing import Any, Literal, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxctl.core import trig
from jaxctl.core.fields import setting, static
from jaxctl.core.grid import Grid
from jaxctl.core.struct import Real
from jaxctl.plants.base import Plant

# Far past what the cart or the pole reaches before a failure, in m/s and rad/s.
_SPEED_BOUND = 10.0


class Boxes(Grid, name="boxes"):
    """The 162 boxes of Barto, Sutton and Anderson."""

    cuts = (
        (-0.8, 0.8),
        (-0.5, 0.5),
        tuple(map(math.radians, (-6, -1, 0, 1, 6))),
        tuple(map(math.radians, (-50, 50))),
    )


BOXES = Boxes()  # type: ignore[call-arg]


class PoleState(NamedTuple):
    position: Real
    velocity: Real
    angle: Real
    angular_velocity: Real


class CartPole(Plant, name="cart_pole"):
    """Keep a pole upright by pushing its cart. A failure costs 1, and nothing else costs anything.

    The `paper` order updates the velocities first and moves with the new ones; Gymnasium moves
    with the old ones. Starts are uniform within `start_spread`: by default 0.01, or Gymnasium's
    0.05 in its order. A spread of 0 gives a fixed start.
    """

    done_is_goal = False

    dynamics: Literal["paper", "gymnasium"] = static("paper", "the order of the Euler update")
    velocities: bool = static(True, "whether a policy sees them, or only (position, angle)")
    start_spread: Real = setting(None, "the reach of each variable's random start", least=0)
    cart_mass: Real = setting(1.0, "in kg", above=0)
    pole_mass: Real = setting(0.1, "in kg", least=0)
    half_length: Real = setting(0.5, "half of the pole's length, in m", above=0)
    gravity: Real = setting(9.8, "in m/s^2", least=0)
    force: Real = setting(10.0, "of a push, in N", above=0)
    time_step: Real = setting(0.02, "in s", above=0)
    track_limit: Real = setting(2.4, "the position past which it fails", above=0, infinite=True)
    angle_limit: Real = setting(math.radians(12), "and the angle", above=0, infinite=True)

    def __post_init__(self) -> None:
        if self.start_spread is None:
            vars(self)["start_spread"] = self._usual_spread

    @property
    def _usual_spread(self) -> float:
        return 0.05 if self.dynamics == "gymnasium" else 0.01

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. A default spread follows the `dynamics`."""
        usual = type(self.start_spread) is float and self.start_spread == self._usual_spread
        follows = {"start_spread": None} if usual and "dynamics" in changes else {}
        return super().replace(**follows | changes)

    @property
    def total_mass(self) -> Real:
        return self.cart_mass + self.pole_mass

    @property
    def bounds(self) -> tuple[PoleState, PoleState]:
        high = PoleState(self.track_limit, _SPEED_BOUND, self.angle_limit, _SPEED_BOUND)
        return PoleState(*(-limit for limit in high)), high

    @property
    def actions(self) -> tuple[Real, Real]:
        return (-self.force, self.force)

    @property
    def mirror_signs(self) -> tuple[int, ...]:
        return (-1,) * (4 if self.velocities else 2)

    def reset(self, key: Array) -> PoleState:
        spread = self.start_spread
        return self.uniform(key, PoleState(*[-spread] * 4), PoleState(*[spread] * 4))

    def observe(self, x: PoleState) -> tuple[Real, ...]:
        return x if self.velocities else (x.position, x.angle)

    def step(self, x: PoleState, u: Array) -> PoleState:
        sin, cos = trig.sin(x.angle), trig.cos(x.angle)
        # Constants are grouped so that a step has one division.
        share = self.pole_mass / self.total_mass
        lever = share * self.half_length
        push = u * (1 / self.total_mass) + lever * x.angular_velocity**2 * sin
        turning = (self.gravity * sin - cos * push) / (4 / 3 * self.half_length - lever * cos**2)
        velocity = x.velocity + self.time_step * (push - lever * turning * cos)
        angular_velocity = x.angular_velocity + self.time_step * turning
        new = x._replace(velocity=velocity, angular_velocity=angular_velocity)
        moving = new if self.dynamics == "paper" else x
        return new._replace(
            position=x.position + self.time_step * moving.velocity,
            angle=x.angle + self.time_step * moving.angular_velocity,
        )

    def cost(self, x: PoleState, u: Array, x_next: PoleState) -> Array:
        return self.done(x_next).astype(jnp.result_type(x_next.angle))

    def done(self, x: PoleState) -> Bool[Array, ""]:
        return (jnp.abs(x.position) > self.track_limit) | (jnp.abs(x.angle) > self.angle_limit)
