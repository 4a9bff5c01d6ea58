"""The Mountain Car paper's energy-based policy."""

from jaxtyping import Array, Float

from jaxctl import trig
from jaxctl.plants.mountain_car import CarState
from jaxctl.policies.base import Policy, require_length, sign


class EnergyPolicy(Policy):
    """u = sign(theta[0] v^3 + theta[1] v sin z). With theta = (1, 0) this is sign(v)."""

    def act(self, observation: CarState) -> Float[Array, ""]:
        require_length(self, 2)
        z, v = observation
        return sign(v * (self.theta[0] * v * v + self.theta[1] * trig.sin(z)))
