"""Scoring finished parameters: by an objective, or in long episodes that can be paused."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, UInt32

from jaxctl.core.backend import compute_once, with_derivative_of
from jaxctl.core.randomness import as_seed, restart_keys
from jaxctl.core.ranges import MAX_SEED
from jaxctl.core.totals import Counter
from jaxctl.core.trees import (
    cast_reals,
    count_bytes,
    count_rows,
    move_axis,
    real_dtype,
    select,
    take,
)
from jaxctl.engine.agents import stream
from jaxctl.engine.devices import map_blocks, replicate
from jaxctl.engine.episodes import (
    THETA,
    ClosedLoop,
    Lane,
    bank_cost,
    begin_lane,
    step_lane,
    unless_finite,
)
from jaxctl.engine.evaluate import as_thetas
from jaxctl.engine.objectives import Objective
from jaxctl.engine.tiling import rows_per_block
from jaxctl.engine.trainer import Reading, Rows, Trainer, resized

_BURST = 32


class Scorer(Trainer):
    """One iteration gives each row's cost by `objective`, for the theta among its overrides."""

    objective: Objective
    seed: Any

    def rows_per_block(self, rows: Rows) -> int:
        return self.objective.policies_per_tile

    def costs(
        self, rows: Rows, differentiable: bool = False
    ) -> tuple[Array, UInt32[Array, " rows"]]:
        # No restart has this number, so no search has trained on these draws.
        # Fused with the next hash, this one would take XLA several seconds to compile.
        key = compute_once(restart_keys(self.seed, jnp.uint32(MAX_SEED)))
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, rows.start_sets)
        alone = take(rows.overrides[THETA], (slice(None), None))
        costs = self.objective.for_block(rows, 1, differentiable)(alone, keys)
        return costs.mean[:, 0], costs.steps[:, 0]

    def begin(self, rows: Rows) -> Reading:
        zeros, no = jnp.zeros_like(rows.numbers), jnp.zeros(rows.numbers.shape, bool)
        cost = zeros.astype(real_dtype(self.objective.theta))
        return Reading(cost, zeros, no, no, Counter(zeros, zeros))

    def advance(self, rows: Rows, state: Reading, iterations: Array) -> Reading:
        wanted = iterations > 0
        cost, steps = self.costs(rows._replace(start_sets=jnp.where(wanted, rows.start_sets, -1)))
        scored = Reading(
            cost, jnp.ones_like(steps), wanted, jnp.isnan(cost), Counter(0 * steps, steps)
        )
        return select(wanted, scored, state)

    def read(self, rows: Rows, state: Reading) -> Reading:
        return state


def score(
    objective: Objective, thetas: Any, start_sets: Any = 0, seed: ArrayLike = 0
) -> Float[Array, " rows"]:
    """`objective` at each of `thetas[rows, ...]`, on every device. JAX can differentiate it.

    `start_sets` gives each row's set of starts, if the objective has several. Fresh starts and
    noise follow from `seed`, and are the same for all rows.
    """
    thetas = as_thetas(thetas, objective.theta)
    objective, thetas = cast_reals((objective, thetas), real_dtype(objective.theta))
    rows = Rows.of(np.zeros(count_rows(thetas)), start_sets, {THETA: thetas})
    return _score(*replicate((Scorer(objective, as_seed(seed)), rows)))


@jax.jit
def _score(scorer: Scorer, rows: Rows) -> Array:
    def run(scorer: Scorer, rows: Rows, differentiable: bool = False) -> Array:
        def work(scorer: Scorer, rows: Rows) -> Array:
            return scorer.costs(rows, differentiable)[0]

        return map_blocks(work, scorer, rows, scorer.rows_per_block(rows), True, differentiable)

    return with_derivative_of(functools.partial(run, differentiable=True), run)(scorer, rows)


class LongEpisodes(Trainer):
    """One episode for each row, whose iterations are its steps. A reading's value is `Episodes`.

    A row's `start_sets` holds the stream that its start is drawn from, the start's place in that
    stream, and the horizon.
    """

    closed_loop: ClosedLoop
    seed: Any
    block: int
    lanes_last: bool = False
    """Whether rows lie on the last axis while they step, which suits a network."""

    def rows_per_block(self, rows: Rows) -> int:
        return rows_per_block(
            self.block, self.block, count_bytes(resized(rows, 1)), len(rows.numbers)
        )

    def begin(self, rows: Rows) -> tuple[Array, Lane]:
        def begin(row: Rows) -> Lane:
            agent_key = jax.random.key_data(restart_keys(self.seed, row.numbers))
            key = jax.random.key_data(stream(agent_key, row.start_sets[0], row.start_sets[1]))
            return begin_lane(self.closed_loop.bind(row.overrides), None, key)

        lanes = jax.vmap(begin)(rows)
        return jnp.zeros_like(lanes.cost), lanes

    def advance(
        self, rows: Rows, state: tuple[Array, Lane], iterations: Array
    ) -> tuple[Array, Lane]:
        horizons = rows.start_sets[:, 2]
        until = jnp.minimum(state[1].time + iterations.astype(jnp.int32), horizons)
        axis = -1 if self.lanes_last else 0
        overrides = compute_once(move_axis(rows.overrides, 0, axis))

        def step(overrides: Any, lane: Lane, horizon: Array) -> Lane:
            return step_lane(self.closed_loop.bind(overrides), lane, lane.time < horizon)[0]

        def wanted(state: tuple[Array, Lane]) -> Array:
            return state[1].running & (state[1].time < until)

        def burst(state: tuple[Array, Lane]) -> tuple[Array, Lane]:
            step_all, lanes = jax.vmap(step, axis, axis), move_axis(state[1], 0, axis)
            lanes = jax.lax.fori_loop(
                0, _BURST, lambda _, now: step_all(overrides, now, horizons), lanes
            )
            lanes = move_axis(lanes, axis, 0)
            return jax.vmap(select)(wanted(state), bank_cost(state[0], lanes), state)

        return jax.lax.while_loop(lambda state: wanted(state).any(), burst, state)

    def read(self, rows: Rows, state: tuple[Array, Lane]) -> Reading:
        total, lanes = state
        finite = jax.vmap(lambda values: self.closed_loop.bind(values).is_finite())(rows.overrides)
        episodes = unless_finite(lanes._replace(cost=total + lanes.cost).totals(), finite)
        steps, diverged = lanes.steps.astype(jnp.uint32), jnp.isnan(episodes.cost)
        return Reading(
            episodes, steps, ~lanes.running | diverged, diverged, Counter(0 * steps, steps)
        )
