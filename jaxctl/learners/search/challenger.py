"""A second, smaller search beside qSGD's own, which gets it out of a local optimum.

No one first step suits all plants: a long one saturates a regulator's inputs, and a short one never
finds a distant goal. So a quarter of the probes go to a challenger, which begins again and again
from the first theta, with other steps. Both searches are ranked on the same episodes, so even noisy
costs show which is ahead. When the challenger is, the two change places.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxctl.core.struct import Real
from jaxctl.core.trees import select
from jaxctl.learners.search.adaptive_gain import AdaptiveGain
from jaxctl.learners.search.cmaes import FIRST_STEP
from jaxctl.learners.search.ranks import ranks_of

_FIRST_STEPS = (1.0, FIRST_STEP / 3, 3.0, 0.03)
# With fewer pairs of probes than this, none can be spared.
FEWEST_PAIRS = 16
# It takes over once its probes have lately beaten the leader's in this share of comparisons.
_AHEAD, _MEMORY = 0.6, 0.7


class Challenger(NamedTuple):
    theta: Float[Array, " size"]
    gain: AdaptiveGain
    origin: Float[Array, " size"]
    wins: Float[Array, ""]
    age: Int[Array, ""]
    attempt: Int[Array, ""]

    @staticmethod
    def first(origin: Float[Array, " size"], attempt: Int[Array, ""]) -> "Challenger":
        step = jnp.asarray(_FIRST_STEPS, origin.dtype)[attempt % len(_FIRST_STEPS)]
        gain, wins = AdaptiveGain.first(origin, step), jnp.zeros((), origin.dtype)
        return Challenger(origin, gain, origin, wins, 0 * attempt, attempt)


class Race(NamedTuple):
    """Stands in for the leader's `AdaptiveGain`."""

    gain: AdaptiveGain
    age: Int[Array, ""]
    challenger: Challenger

    @staticmethod
    def first(theta: Float[Array, " size"], step: Real) -> "Race":
        zero = jnp.int32(0)
        return Race(AdaptiveGain.first(theta, step), zero, Challenger.first(theta, zero))

    def pairs(
        self, theta: Float[Array, " size"], probes: Float[Array, "pairs size"]
    ) -> Float[Array, "2 pairs size"]:
        ours, theirs = _shares(len(probes))
        return jnp.hstack(
            [
                self.gain.pairs(theta, probes[ours]),
                self.challenger.gain.pairs(self.challenger.theta, probes[theirs]),
            ]
        )

    def update(
        self,
        theta: Float[Array, " size"],
        probes: Float[Array, "pairs size"],
        ranks: Float[Array, "2 pairs"],
    ) -> tuple[Float[Array, " size"], "Race"]:
        (ours, theirs), other = _shares(len(probes)), self.challenger

        def among(share: slice) -> Array:
            return ranks_of(ranks[:, share].ravel()).reshape(2, -1)

        leading = *self.gain.update(theta, probes[ours], among(ours)), self.age + 1
        trailing = *other.gain.update(other.theta, probes[theirs], among(theirs)), other.age + 1
        won = 0.5 + 0.5 * jnp.sign(ranks[:, ours].reshape(-1, 1) - ranks[:, theirs].ravel()).mean()
        wins = _MEMORY * other.wins + (1 - _MEMORY) * won
        overtakes = wins > _AHEAD
        theta, gain, age = select(overtakes, leading, trailing)
        other = Challenger(theta, gain, other.origin, wins * ~overtakes, age, other.attempt)
        # A search takes longer to settle, the more parameters it has.
        gives_up = age >= 20 + 3 * len(theta)
        other = select(gives_up, Challenger.first(other.origin, other.attempt + 1), other)
        theta, gain, age = select(overtakes, trailing, leading)
        return theta, Race(gain, age, other)


def _shares(pairs: int) -> tuple[slice, slice]:
    return slice(pairs - pairs // 4), slice(pairs - pairs // 4, None)
