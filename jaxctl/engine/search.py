"""Policy search: many restarts of one ask-and-tell learner on one objective."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxctl.core.backend import on_cpu
from jaxctl.core.errors import InputError
from jaxctl.core.fields import resolve
from jaxctl.core.randomness import as_seed, as_word, restart_keys
from jaxctl.core.ranges import MAX_ITERATIONS, MAX_RESTARTS, MAX_SEED, require_count
from jaxctl.core.resources import require_memory
from jaxctl.core.struct import with_overrides
from jaxctl.core.totals import Counter
from jaxctl.core.trees import all_finite, cast_reals, count_bytes, count_numbers, real_dtype, select
from jaxctl.engine.devices import map_blocks, replicate
from jaxctl.engine.episodes import ClosedLoop
from jaxctl.engine.objectives import BlockCost, Costs, Objective
from jaxctl.engine.tiling import rows_per_block
from jaxctl.engine.trainer import Reading, Rows, Trainer, resized, state_of_one
from jaxctl.learners.search.base import SearchLearner, call_with

_LEARNER = "learner."


class SearchResult(NamedTuple):
    theta: Any
    """Each restart's parameters: [restarts, ...] in every leaf."""
    cost: Float[Array, " restarts"]
    """The objective at `theta`; NaN for a restart that diverged."""
    history: Any
    """The estimate after each number of iterations in `record`: [restarts, records, ...]."""
    live_steps: Counter


class SearchState(NamedTuple):
    learner: Any
    iteration: Int[Array, " rows"]
    cost: Float[Array, " rows"]
    history: Float[Array, "rows records+1 *theta"]
    live_steps: Counter


class SearchTrainer(Trainer):
    """An iteration is one `ask` and `tell`. The one after the last scores the answer."""

    objective: Objective
    learner: SearchLearner
    seed: Any
    iterations: Any
    record: Any
    """The iterations at which to keep the estimate, and then -1."""

    @staticmethod
    def of(
        objective: Objective,
        learner: SearchLearner | str,
        iterations: int,
        seed: ArrayLike = 0,
        record: Sequence[int] = (),
    ) -> "SearchTrainer":
        """From `search`'s arguments."""
        require_count("iterations", iterations, MAX_ITERATIONS, least=0)
        kept = np.asarray(record, np.int32)
        if kept.ndim != 1 or np.any(np.diff(kept, prepend=-1, append=iterations + 1) <= 0):
            raise InputError(f"record must ascend strictly, from 0 or more to {iterations} or less")
        parts = (
            resolve("objective", objective, Objective),
            resolve("learner", learner, SearchLearner),
        )
        parts, kept = cast_reals(parts, real_dtype(objective.theta)), np.append(kept, np.int32(-1))
        return SearchTrainer(*parts, as_seed(seed), np.int32(iterations), kept)

    @property
    def loop(self) -> ClosedLoop:
        objective: Any = self.objective
        return ClosedLoop(objective.plant, objective.policy.replace(theta=None))

    def rows_per_block(self, rows: Rows) -> int:
        state, asked = state_of_one(self, rows), self.asked_shape(rows)
        block = max(1, self.objective.policies_per_tile // asked.shape[1])
        # On a core, a gradient is fastest with a tile to itself.
        on_a_core = 1 if self.learner.needs("gradients") else block
        require_memory(4 * count_bytes((state, asked)), "one restart", on_device=True)
        return rows_per_block(on_a_core, block, count_bytes((state, asked)), len(rows.numbers))

    def asked_shape(self, rows: Rows) -> jax.ShapeDtypeStruct:
        return _ask.eval_shape(
            self, resized(rows, 1), state_of_one(self, rows).learner, np.int32(0)
        )

    def begin(self, rows: Rows) -> SearchState:
        def init(learner: SearchLearner, key: Array, overrides: dict[str, Any]) -> Any:
            theta = self.objective.initial_theta(
                overrides, jax.random.fold_in(key, np.uint32(MAX_SEED))
            )
            return learner.init(key, theta if self._is_array else ravel_pytree(theta)[0])

        states = self._each(rows, init, self._keys(rows), self.loop_overrides(rows.overrides))
        theta, zeros = self._estimates(rows, states), jnp.zeros(len(rows.numbers), jnp.int32)
        history = jnp.zeros((len(zeros), len(self.record), *theta.shape[1:]), theta.dtype)
        return SearchState(
            states, zeros, zeros.astype(theta.dtype), history, Counter.zeros(zeros.shape)
        )

    def advance(self, rows: Rows, state: SearchState, iterations: Any) -> SearchState:
        """A Python int for `iterations` runs a new search in a loop of known length."""
        candidates = jax.eval_shape(self.ask, rows, state.learner, 0).shape[1]
        objective_rows = rows._replace(overrides=self.loop_overrides(rows.overrides))
        slopes = self.learner.needs("gradients")
        guided = slopes or self.learner.needs("ranks")
        block_cost = self.objective.for_block(
            objective_rows, candidates, slopes, guided, exploring=True
        )
        first: Any = 0
        last = until = iterations
        if not isinstance(iterations, int):
            until = state.iteration + iterations.astype(jnp.int32)
            first = jnp.min(state.iteration, initial=MAX_ITERATIONS, where=iterations > 0)
            last = jnp.max(until, initial=0, where=iterations > 0)

        def iterate(clock: Array, carry: tuple[SearchState, Array]) -> tuple[SearchState, Array]:
            state, slot = carry
            active, learning = (state.iteration == clock) & (clock < until), clock < self.iterations
            now, history = self._estimates(rows, state.learner), state.history
            if len(self.record) > 1:
                # A slot is rewritten until its iteration comes. The last slot is scratch.
                kept = jax.vmap(select)(active, now, history[:, slot])
                history = jax.lax.dynamic_update_index_in_dim(history, kept, slot, 1)
            # The answer is scored by the same code as the candidates, so that it compiles once.
            thetas = jnp.where(learning, self.ask(rows, state.learner, clock), now[:, None])
            found, offered = self._try(block_cost, thetas, self._keys(rows, clock))
            costs, steps = found.mean, found.steps.sum(-1, dtype=jnp.uint32)
            told = self._each(rows, _tell, state.learner, costs, offered)
            state = SearchState(
                jax.vmap(select)(active & learning, told, state.learner),
                state.iteration + active,
                jnp.where(active, costs[:, 0], state.cost).astype(state.cost.dtype),
                history,
                state.live_steps.add(jnp.where(active, steps, 0)),
            )
            return state, slot + (clock == self.record[slot])

        slot = jnp.sum(self.record[:-1] < first, dtype=jnp.int32)
        return jax.lax.fori_loop(first, last, iterate, (state, slot))[0]

    def _try(self, block_cost: BlockCost, thetas: Array, keys: Array) -> tuple[Costs, dict]:
        """The candidates' costs, and whatever else the learner's `tell` takes."""

        def total(thetas: Array) -> tuple[Array, Costs]:
            costs: Any = block_cost(self.unflatten(thetas, 2), keys)
            return costs.guide.sum(), costs

        offered = {"thetas": thetas}
        if self.learner.needs("gradients"):
            offered["gradients"], costs = jax.grad(total, has_aux=True)(thetas)
        else:
            costs = block_cost(self.unflatten(thetas, 2), keys)
        if self.learner.needs("ranks"):
            offered["ranks"] = jax.vmap(self.objective.ranks)(costs)
        return costs, offered

    def read(self, rows: Rows, state: SearchState) -> Reading:
        theta = self._estimates(rows, state.learner)
        stopped, diverged = state.iteration > self.iterations, ~jax.vmap(all_finite)(theta)
        iteration = state.iteration.astype(jnp.uint32)
        return Reading(self.unflatten(theta, 1), iteration, stopped, diverged, state.live_steps)

    def ask(
        self, rows: Rows, states: Any, iteration: Any
    ) -> Float[Array, "rows candidates *theta"]:
        def ask(learner: SearchLearner, state: Any, key: Array) -> Array:
            return call_with(learner.ask, state, key=jax.random.fold_in(key, 0))

        return self._each(rows, ask, states, self._keys(rows, iteration))

    def unflatten(self, thetas: Array, axes: int) -> Any:
        """What a learner gave, under so many leading `axes`, as the objective's pytree."""
        unravel = (lambda theta: theta) if self._is_array else ravel_pytree(self.objective.theta)[1]
        for _ in range(axes):
            unravel = jax.vmap(unravel)
        return unravel(thetas)

    @property
    def _is_array(self) -> bool:
        return jax.tree_util.all_leaves([self.objective.theta])

    def _keys(self, rows: Rows, iteration: Any = None) -> Array:
        keys = jax.vmap(jax.random.fold_in)(restart_keys(self.seed, rows.numbers), rows.start_sets)
        return (
            keys if iteration is None else jax.vmap(jax.random.fold_in, (0, None))(keys, iteration)
        )

    def _estimates(self, rows: Rows, states: Any) -> Float[Array, "rows *theta"]:
        return self._each(rows, lambda learner, state: learner.estimate(state), states)

    def _each(self, rows: Rows, method: Callable, *arguments: Any) -> Any:
        """`method(learner, *arguments)` for each row, whose learner has that row's overrides."""
        items = rows.overrides.items()
        ours = {path[len(_LEARNER) :]: value for path, value in items if path.startswith(_LEARNER)}
        return jax.vmap(lambda values, *row: method(with_overrides(self.learner, values), *row))(
            ours, *arguments
        )


def collect_search(chunk: Any) -> SearchResult:
    """What a `Driver` should collect from searches whose theta is one array."""
    state, reading = chunk.training.state, chunk.training.reading
    return SearchResult(reading.value, state.cost, state.history[:, :-1], reading.live_steps)


_ask = jax.jit(SearchTrainer.ask)


def _tell(learner: SearchLearner, state: Any, costs: Array, offered: dict) -> Any:
    return call_with(learner.tell, state, costs, **offered)


def search(
    objective: Objective,
    learner: SearchLearner | str,
    restarts: int,
    iterations: int,
    seed: ArrayLike = 0,
    first_restart: ArrayLike = 0,
    record: Sequence[int] = (),
) -> SearchResult:
    """Minimise `objective` by `iterations` updates of `learner`, in one call on every device.

    It runs `restarts` restarts, numbered from `first_restart`, which follow from `seed`. `record`
    lists, ascending, the iteration counts at which to keep each restart's estimate.

    >>> objective = jaxctl.rollout_cost("mountain_car", "linear", starts=16, horizon=200)
    >>> found = jaxctl.search(objective, "qsgd", restarts=4, iterations=100)
    >>> found.theta.shape, bool(found.cost.min() < 70)
    ((4, 3), True)
    """
    require_count("restarts", restarts, MAX_RESTARTS)
    trainer = SearchTrainer.of(objective, learner, iterations, seed, record)
    numbers = restarts * (8 + 4 * len(trainer.record) * count_numbers(objective.theta))
    require_memory(4 * numbers, f"{restarts:,} restarts", on_device=True)
    first = as_word("first_restart", first_restart, 2 * MAX_RESTARTS)
    rows = Rows.of(first + np.arange(restarts, dtype=np.uint32))
    return search_rows(*replicate((trainer, rows)), None if on_cpu() else iterations)


@functools.partial(jax.jit, static_argnums=2)
def search_rows(trainer: SearchTrainer, rows: Rows, known_iterations: int | None) -> SearchResult:
    """An accelerator asks the host at each turn of a loop, unless its length is known."""

    def search_block(trainer: SearchTrainer, rows: Rows) -> SearchResult:
        last = known_iterations
        passes = jnp.full_like(rows.numbers, trainer.iterations + 1) if last is None else last + 1
        state = trainer.advance(rows, trainer.begin(rows), passes)
        history = trainer.unflatten(state.history[:, :-1], 2)
        return SearchResult(trainer.read(rows, state).value, state.cost, history, state.live_steps)

    return map_blocks(search_block, trainer, rows, trainer.rows_per_block(rows), round_robin=True)
