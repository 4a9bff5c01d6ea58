"""Proportional, integral and derivative control."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxctl.core.layers import dense
from jaxctl.policies.networks import CHANGE_SCALE
from jaxctl.policies.scaled import ScaledPolicy

# The integral is of the error over this many steps, so that all gains are of a similar size.
_INTEGRAL_STEPS = 20.0


class PIDPolicy(ScaledPolicy, name="pid"):
    """A PID loop from each observed variable, taken as an error, to each component of the input.

    Errors are in halves of their range, and the output is on a scale from -1 to 1. It is `bias`,
    plus `proportional` times the error, `integral` times the errors' sum over 20, and `derivative`
    times ten times the last change. Each gain in theta is [observed, inputs]. The integral stands
    still while it would push an input further past its limit.
    """

    def first_theta(self, observed: int, outputs: int, key: Any = None) -> dict[str, np.ndarray]:
        gains = np.zeros((observed, outputs), np.float32)
        return {"bias": gains[0]} | dict.fromkeys(("proportional", "integral", "derivative"), gains)

    def _errors(self, observation: Any) -> list[Array]:
        zero = self.scaled(jax.tree.map(jnp.zeros_like, observation))
        return [a - b for a, b in zip(self.scaled(observation), zero, strict=True)]

    def begin(self, observation: Any) -> tuple[list[Array], Float[Array, " inputs"]]:
        return self._errors(observation), jnp.asarray(self.theta["bias"])

    def step(self, memory: tuple[list[Array], Array], observation: Any) -> tuple[Any, Array]:
        (last, level), errors, gains = memory, self._errors(observation), self.theta
        changes = [CHANGE_SCALE * (now - then) for now, then in zip(errors, last, strict=True)]
        added = dense(gains["integral"], jnp.zeros_like(level), errors) * (1 / _INTEGRAL_STEPS)
        outputs = dense(gains["derivative"], dense(gains["proportional"], level, errors), changes)
        winding = (jnp.abs(outputs) > 1) & (added * outputs > 0)
        return (errors, jnp.where(winding, level, level + added)), self.to_input(outputs + added)
