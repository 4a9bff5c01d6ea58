"""Policy search: many restarts of one ask-and-tell learner on one objective."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, UInt32

from jaxctl.engine.counter import Counter
from jaxctl.engine.devices import map_blocks, replicate
from jaxctl.engine.objectives import Objective, Settings
from jaxctl.engine.randomness import as_word, restart_keys, to_key
from jaxctl.errors import InputError, require_count
from jaxctl.struct import Struct, cast_reals, on_cpu, real_dtype, select, with_settings

MAX_RESTARTS = 2**30
MAX_ITERATIONS = 2**30
_LEARNER = "learner."


class SearchLearner(Struct):
    """A black-box minimiser, written for one restart. Its state is any pytree."""

    @property
    def candidates(self) -> int:
        """How many rows `ask` returns."""
        raise NotImplementedError

    def init(self, key: Array, theta: Float[Array, "*theta"]) -> Any:
        raise NotImplementedError

    def ask(self, state: Any) -> Float[Array, "candidates *theta"]:
        """The parameters to score next."""
        raise NotImplementedError

    def tell(self, state: Any, costs: Float[Array, " candidates"]) -> Any:
        """The next state, given the costs of what `ask` returned."""
        raise NotImplementedError

    def estimate(self, state: Any) -> Float[Array, "*theta"]:
        """The learner's answer so far."""
        raise NotImplementedError


class SearchResult(NamedTuple):
    theta: Float[Array, "restarts *theta"]
    cost: Float[Array, " restarts"]
    """The objective at `theta`; NaN for a restart that diverged."""
    history: Float[Array, "restarts records *theta"]
    """The estimate after each number of iterations in `record`."""
    live_steps: Counter


class Rows(NamedTuple):
    """What sets each row of a search apart."""

    numbers: Any
    """Its restart's number. Equal numbers draw equal random numbers."""
    variants: Any
    settings: Settings


class Searches(NamedTuple):
    """Searches under way. Each array has one row for each."""

    rows: Rows
    key: UInt32[Array, "rows 2"]
    state: Any
    live_steps: Counter


def search(
    objective: Objective,
    learner: SearchLearner,
    restarts: int,
    iterations: int,
    seed: ArrayLike = 0,
    first_restart: ArrayLike = 0,
    record: Sequence[int] = (),
) -> SearchResult:
    """Run restarts `first_restart` onward, on every device, in one compiled call.

    `record` lists, ascending, the iteration counts at which to keep each restart's estimate.
    """
    require_count("restarts", restarts, MAX_RESTARTS)
    first = as_word("first_restart", first_restart, 2 * MAX_RESTARTS)
    numbers = first + np.arange(restarts, dtype=np.uint32)
    rows = Rows(numbers, np.zeros(restarts, np.int32), {})
    return search_rows(objective, learner, rows, iterations, seed, record)


def search_rows(
    objective: Objective,
    learner: SearchLearner,
    rows: Rows,
    iterations: int,
    seed: ArrayLike,
    record: Sequence[int],
) -> SearchResult:
    """Like `search`, for any rows."""
    require_count("iterations", iterations, MAX_ITERATIONS, least=0)
    marks = np.asarray(record, np.int32)
    if marks.ndim != 1 or np.any(np.diff(marks, prepend=-1, append=iterations + 1) <= 0):
        raise InputError(f"record must ascend strictly, from 0 or more to {iterations} or less")
    arguments = (
        *cast_reals((objective, learner), real_dtype(objective.initial_theta())),
        as_word("seed", seed),
        np.int32(iterations),
        np.append(marks, np.int32(-1)),
    )
    # An accelerator asks the host at each turn of a loop whose length it does not know.
    return _search(*replicate((arguments, rows)), None if on_cpu() else iterations)


@functools.partial(jax.jit, static_argnums=2)
def _search(shared: Any, rows: Rows, known_iterations: int | None) -> SearchResult:
    def search_block(shared: Any, rows: Rows) -> SearchResult:
        objective, learner, seed, iterations, marks = shared
        iterations = iterations if known_iterations is None else known_iterations
        theta, update = objective.initial_theta(), _updater(objective, learner, rows)

        def iterate(iteration: Array, carry: Any) -> Any:
            searches, _, history, slot = carry
            # A slot is rewritten until its iteration comes; the last slot is scratch.
            now = _estimates(learner, searches)
            history = jax.lax.dynamic_update_index_in_dim(history, now, slot, 0)
            # One more pass scores the answer, so that the rollout is compiled only once.
            searches, costs = update(searches, iteration, iteration < iterations)
            return searches, costs[:, 0], history, slot + (iteration == marks[slot])

        history = jnp.zeros((len(marks), len(rows.numbers), *theta.shape), theta.dtype)
        no_cost = jnp.zeros(rows.numbers.shape, theta.dtype)
        carry = (begin_searches(objective, learner, seed, rows), no_cost, history, jnp.int32(0))
        searches, cost, history, _ = jax.lax.fori_loop(0, iterations + 1, iterate, carry)
        history = jnp.moveaxis(history[:-1], 0, 1)
        return SearchResult(_estimates(learner, searches), cost, history, searches.live_steps)

    objective, learner = shared[:2]
    return map_blocks(
        search_block, shared, rows, objective.block_size(learner.candidates), in_turn=True
    )


def begin_searches(objective: Objective, learner: SearchLearner, seed: Any, rows: Rows) -> Searches:
    keys = jax.vmap(jax.random.fold_in)(restart_keys(seed, rows.numbers), rows.variants)
    theta = objective.initial_theta()
    states = _each_row(learner, rows, lambda own, key: own.init(key, theta), keys)
    return Searches(rows, jax.random.key_data(keys), states, Counter.zeros(rows.numbers.shape))


def continue_searches(
    objective: Objective, learner: SearchLearner, searches: Searches, first: Any, last: Any
) -> tuple[Searches, Float[Array, "rows *theta"]]:
    """Iterations `first` up to `last`, and the estimates then. Pausing changes no result."""

    def continue_block(shared: Any, searches: Searches) -> tuple[Searches, Array]:
        objective, learner, first, last = shared
        update = _updater(objective, learner, searches.rows)
        searches = jax.lax.fori_loop(first, last, lambda n, now: update(now, n, True)[0], searches)
        return searches, _estimates(learner, searches)

    block = objective.block_size(learner.candidates)
    return map_blocks(continue_block, (objective, learner, first, last), searches, block)


def _estimates(learner: SearchLearner, searches: Searches) -> Float[Array, "rows *theta"]:
    return _each_row(learner, searches.rows, type(learner).estimate, searches.state)


def _each_row(learner: SearchLearner, rows: Rows, method: Callable, *arguments: Any) -> Any:
    """`method(learner, *arguments)` for each row, whose learner has that row's settings."""
    own = {
        path.removeprefix(_LEARNER): values
        for path, values in rows.settings.items()
        if path.startswith(_LEARNER)
    }
    return jax.vmap(lambda own, *row: method(with_settings(learner, own), *row))(own, *arguments)


def _updater(objective: Objective, learner: SearchLearner, rows: Rows) -> Callable:
    others = {path: own for path, own in rows.settings.items() if not path.startswith(_LEARNER)}
    block_cost = objective.for_block(rows.variants, others, learner.candidates)

    def update(searches: Searches, iteration: Array, learning: Any) -> tuple[Searches, Array]:
        """Without `learning`, it scores the estimate and changes nothing."""
        asked = _each_row(learner, rows, type(learner).ask, searches.state)
        thetas = jnp.where(learning, asked, _estimates(learner, searches)[:, None])
        keys = jax.vmap(jax.random.fold_in, (0, None))(to_key(searches.key), iteration)
        costs, steps = block_cost(thetas, keys)
        told = _each_row(learner, rows, type(learner).tell, searches.state, costs)
        state = select(learning, told, searches.state)
        return searches._replace(state=state, live_steps=searches.live_steps.add(steps)), costs

    return update
