"""Policy search: many restarts of one ask-and-tell learner on one objective."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxctl.engine.counter import Counter
from jaxctl.engine.devices import map_blocks, replicate
from jaxctl.engine.objectives import Objective
from jaxctl.engine.randomness import as_word, restart_keys
from jaxctl.errors import InputError, require_count
from jaxctl.struct import Struct, cast_reals, real_dtype, select

MAX_RESTARTS = 2**30
MAX_ITERATIONS = 2**30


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
    variants = np.zeros(restarts, np.int32)
    return search_rows(objective, learner, variants, numbers, iterations, seed, record)


def search_rows(
    objective: Objective,
    learner: SearchLearner,
    variants: Any,
    numbers: Any,
    iterations: int,
    seed: ArrayLike,
    record: Sequence[int],
) -> SearchResult:
    """Like `search`, where row i is restart `numbers[i]` on the objective's `variants[i]`."""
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
    return _search(*replicate((arguments, (variants, numbers))))


@jax.jit
def _search(shared: Any, rows: tuple[Array, Array]) -> SearchResult:
    objective, learner = shared[:2]
    return map_blocks(_search_block, shared, rows, objective.block_size(learner.candidates))


def _search_block(shared: Any, rows: tuple[Array, Array]) -> SearchResult:
    objective, learner, seed, iterations, marks = shared
    variants, restarts = rows
    theta = objective.initial_theta()
    block_cost = objective.for_block(variants, learner.candidates)

    def iterate(iteration: Array, carry: Any) -> Any:
        states, _, live_steps, history, slot = carry
        estimates = jax.vmap(learner.estimate)(states)
        # A slot is rewritten until its iteration comes; the last slot is scratch.
        history = jax.lax.dynamic_update_index_in_dim(history, estimates, slot, 0)
        # One more pass scores the answer, so that the rollout is compiled only once.
        learning = iteration < iterations
        thetas = jnp.where(learning, jax.vmap(learner.ask)(states), estimates[:, None])
        costs, steps = block_cost(thetas, jax.vmap(jax.random.fold_in, (0, None))(keys, iteration))
        states = select(learning, jax.vmap(learner.tell)(states, costs), states)
        slot += iteration == marks[slot]
        return states, costs[:, 0], live_steps.add(steps), history, slot

    keys = jax.vmap(jax.random.fold_in)(restart_keys(seed, restarts), variants)
    states = jax.vmap(learner.init, (0, None))(keys, theta)
    history = jnp.zeros((len(marks), len(restarts), *theta.shape), theta.dtype)
    no_cost = jnp.zeros(restarts.shape, theta.dtype)
    carry = (states, no_cost, Counter.zeros(restarts.shape), history, jnp.int32(0))
    states, cost, live_steps, history, _ = jax.lax.fori_loop(0, iterations + 1, iterate, carry)
    final = jax.vmap(learner.estimate)(states)
    return SearchResult(final, cost, jnp.moveaxis(history[:-1], 0, 1), live_steps)
