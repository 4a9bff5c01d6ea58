"""Probing signals: the directions xi_n in which qSGD perturbs the parameters."""

import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32
from numpy.typing import ArrayLike

from jaxctl.core import trig
from jaxctl.core.errors import InputError
from jaxctl.core.fields import setting, static
from jaxctl.core.randomness import to_key
from jaxctl.core.struct import Real, Struct

_WORD = 2.0**32
# The inverse of the error function is infinite at 1.
_SHORT_OF_ONE = 0.99999


class Frequencies(Struct, name="frequencies"):
    """One frequency for each parameter. Make them with `from_turns` or `from_radians`.

    They are kept in fixed point, so that the phase wraps exactly and keeps its digits at any n.
    """

    whole: UInt32[Array | np.ndarray, " size"]
    """In units of 2^-32 turns."""
    rest: Float[Array | np.ndarray, " size"]
    """What is left over, in turns."""

    @staticmethod
    def from_turns(turns: ArrayLike) -> "Frequencies":
        if not np.all(np.isfinite(np.asarray(turns))):
            raise InputError(f"frequencies must be finite, not {turns!r}")
        rest, whole = np.modf(np.mod(np.asarray(turns, np.float64), 1.0) * _WORD)
        return Frequencies(whole.astype(np.int64).astype(np.uint32), rest / _WORD)

    @staticmethod
    def from_radians(radians: ArrayLike) -> "Frequencies":
        return Frequencies.from_turns(np.asarray(radians, np.float64) / math.tau)

    @staticmethod
    def spread(size: int) -> "Frequencies":
        """One in the middle of each of `size` equal bands below the Nyquist limit, irregularly.

        No two come closer than half a band. The bands are dealt in a fixed shuffled order, since
        neighbouring parameters tend to interact, and neighbouring frequencies separate last.
        """
        rng = np.random.default_rng(size)
        return Frequencies.from_turns(
            (rng.permutation(size) + rng.uniform(0.25, 0.75, size)) / (2 * size)
        )

    def waves(self, n: UInt32[Array, ""], phases: Float[Array, " size"]) -> Float[Array, " size"]:
        """sin(2 pi (f n + phase)), with the phases in turns."""
        return trig.sin(math.tau * self.turns(n, phases))

    def turns(self, n: UInt32[Array, ""], phases: Float[Array, " size"]) -> Float[Array, " size"]:
        """f n + phase, less most of its whole turns."""
        if self.whole.shape != phases.shape:
            raise InputError(f"{len(phases)} parameters need as many frequencies")
        wrapped = jax.lax.bitcast_convert_type(self.whole * n, jnp.int32).astype(phases.dtype)
        drift = jnp.asarray(self.rest, phases.dtype) * n.astype(phases.dtype)
        return wrapped / _WORD + drift + phases


class Probes(Struct):
    """A signal with zero mean whose average xi xi^T should be the identity."""

    def init(self, key: Array, theta: Float[Array, " size"]) -> Any:
        """What one restart fixes at random: by default, a number in [0, 1) for each parameter."""
        return jax.random.uniform(key, theta.shape, theta.dtype)

    def at(self, fixed: Any, n: UInt32[Array, ""]) -> Float[Array, " size"]:
        """The nth probe."""
        raise NotImplementedError

    def bell_shaped(self) -> "Probes":
        """The signal with normally distributed values, if it has such a form.

        A search that adapts its steps learns their best length from probes that differ in length.
        """
        return self

    def several(self, fixed: Any, first: Array, count: int) -> Float[Array, "count size"]:
        return jax.vmap(self.at, (None, 0))(fixed, first + jnp.arange(count, dtype=jnp.uint32))


class Sinusoids(Probes, name="sinusoids"):
    """xi_i = amplitude sin(omega_i n + phi_i), with random phases."""

    frequencies: Frequencies | None = setting(None, "by default, `Frequencies.spread`")
    amplitude: Real = setting(math.sqrt(2), "of each sinusoid", above=0)
    normal: bool = static(False, "sharpen the peaks, so that the values are normally distributed")

    def bell_shaped(self) -> "Sinusoids":
        return self.replace(normal=True)

    def at(self, fixed: Float[Array, " size"], n: UInt32[Array, ""]) -> Float[Array, " size"]:
        frequencies = self.frequencies or Frequencies.spread(len(fixed))
        if not self.normal:
            return self.amplitude * frequencies.waves(n, fixed)
        turns = frequencies.turns(n, fixed) - 0.25
        triangle = 1 - 4 * jnp.abs(turns - jnp.round(turns))
        return self.amplitude * jax.lax.erf_inv(_SHORT_OF_ONE * triangle)


class RandomProbes(Probes, name="random"):
    """Independent signs, as in Spall's SPSA."""

    normal: bool = static(False, "draw normal numbers instead")

    def bell_shaped(self) -> "RandomProbes":
        return self.replace(normal=True)

    def init(self, key: Array, theta: Float[Array, " size"]) -> tuple[Array, Array]:
        return jax.random.key_data(key), jnp.ones_like(theta)

    def at(self, fixed: tuple[Array, Array], n: UInt32[Array, ""]) -> Float[Array, " size"]:
        words, ones = fixed
        key = jax.random.fold_in(to_key(words), n)
        if self.normal:
            return jax.random.normal(key, ones.shape, ones.dtype)
        return jnp.where(jax.random.bits(key, ones.shape, jnp.uint32) >> 31, ones, -ones)


class PaperProbes(Probes, name="paper_probes"):
    """The Mountain Car paper's a_i sin(2 pi omega_i n), with a_i uniform in (0, 1).

    Its text allows two readings: one sinusoid a coordinate, or their sum in each. Its omega are
    0.3 and 50, and the second sinusoid is then zero at every whole n.
    """

    frequencies: Frequencies = setting(help="the omega, in turns")
    reading: Literal["separate", "summed"] = static("separate", "which of the two readings")

    def at(self, fixed: Float[Array, " size"], n: UInt32[Array, ""]) -> Float[Array, " size"]:
        terms = fixed * self.frequencies.waves(n, jnp.zeros_like(fixed))
        return terms if self.reading == "separate" else jnp.full_like(terms, terms.sum())
