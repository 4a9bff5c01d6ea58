"""The protocol between a way of training and the driver that runs it."""

import hashlib
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, UInt32

from jaxctl.core.jaxprs import constants
from jaxctl.core.randomness import is_key
from jaxctl.core.struct import Struct
from jaxctl.core.totals import Counter
from jaxctl.core.trees import as_array
from jaxctl.engine.episodes import ClosedLoop


class Rows(NamedTuple):
    """What sets each row of a job apart. Every array has one entry for each row."""

    numbers: Any
    """The restart's number. Equal numbers draw equal random numbers."""
    start_sets: Any
    """Which of the job's sets of starts the row uses."""
    overrides: dict[str, Any]
    """The row's own values of real fields, by dotted paths such as "plant.gravity"."""

    @staticmethod
    def of(numbers: Any, start_sets: Any = 0, overrides: dict[str, Any] | None = None) -> "Rows":
        sets = start_sets + np.zeros(len(numbers), np.int32)
        return Rows(numbers.astype(np.uint32), sets.astype(np.int32), overrides or {})


class Reading(NamedTuple):
    """What the driver needs to know of each row."""

    value: Any
    """The row's answer so far: in training, the parameters of its policy."""
    iteration: UInt32[Array, " rows"]
    """How many iterations it has taken, modulo 2^32."""
    stopped: Bool[Array, " rows"]
    """Whether it can take no more."""
    diverged: Bool[Array, " rows"]
    live_steps: Counter


class Trainer(Struct):
    """A job that advances in iterations, written as pure functions of one block of rows.

    `Driver` runs any trainer: it deals blocks to devices, validates, saves and resumes. The state
    is any pytree with one entry for each row. A row's result must not depend on the other rows in
    its block, or on how its iterations are split between calls.
    """

    def rows_per_block(self, rows: Rows) -> int:
        """How many rows advance together, in a job of these `rows`."""
        raise NotImplementedError

    def begin(self, rows: Rows) -> Any:
        """The state before the first iteration."""
        raise NotImplementedError

    def advance(self, rows: Rows, state: Any, iterations: UInt32[Array, " rows"]) -> Any:
        """The state after each row has taken at least that many more iterations, or has stopped."""
        raise NotImplementedError

    def read(self, rows: Rows, state: Any) -> Reading:
        raise NotImplementedError

    @property
    def loop(self) -> ClosedLoop:
        """The plant, and the policy that a reading's value is the theta of. Validation needs it."""
        raise NotImplementedError

    def loop_overrides(self, overrides: dict[str, Any]) -> dict[str, Any]:
        """Those of the rows' overrides that bear on `loop`, by their paths in it."""
        return {path: value for path, value in overrides.items() if not path.startswith("learner.")}


def resized(rows: Any, count: int, sharding: Any = None) -> Any:
    """The shapes of `count` rows like these."""
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((count, *leaf.shape[1:]), leaf.dtype, sharding=sharding),
        rows,
    )


@jax.jit
def _begin(trainer: Trainer, rows: Rows) -> Any:
    return trainer.begin(rows)


def state_of_one(trainer: Trainer, rows: Rows) -> Any:
    """The shapes of one row's state."""
    return _begin.eval_shape(trainer, resized(rows, 1))


def _all_code(trainer: Trainer, rows: Rows) -> Reading:
    return trainer.read(rows, trainer.advance(rows, trainer.begin(rows), rows.numbers))


@jax.jit
def _first_reading(trainer: Trainer, rows: Rows, state: Any) -> Reading:
    return trainer.read(rows, state)


def theta_shapes(trainer: Trainer, rows: Rows) -> Any:
    """The shapes of one row's answer."""
    return _first_reading.eval_shape(trainer, resized(rows, 1), state_of_one(trainer, rows)).value


def code_digest(trainer: Trainer, rows: Rows) -> str:
    """A hash of the trainer's code as JAX traces it: a class in a notebook has no file to hash."""
    traced = jax.jit(_all_code).trace(trainer, resized(rows, 1))
    digest = hashlib.sha256(traced.lower().as_text().encode())
    for array in map(as_array, constants(traced.jaxpr)):
        digest.update(np.asarray(jax.random.key_data(array) if is_key(array) else array).tobytes())
    return digest.hexdigest()[:24]
