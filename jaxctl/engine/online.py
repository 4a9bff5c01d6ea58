"""Online learning for many agents at once: as two jitted calls, and as a trainer."""

import functools
import math
import re
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Bool, UInt32

from jaxctl.core.backend import on_cpu
from jaxctl.core.errors import InputError
from jaxctl.core.fields import checked, resolve
from jaxctl.core.randomness import as_seed, as_word
from jaxctl.core.ranges import require_count
from jaxctl.core.resources import require_memory
from jaxctl.core.struct import field_at
from jaxctl.core.totals import Counter
from jaxctl.core.trees import (
    all_finite,
    as_array,
    cast_reals,
    count_bytes,
    count_rows,
    real_dtype,
    select,
)
from jaxctl.engine.agents import Agents, Learning, Trials
from jaxctl.engine.devices import devices_for, map_blocks, replicate, split_rows
from jaxctl.engine.episodes import ClosedLoop
from jaxctl.engine.tiling import CPU_WIDTH, rows_per_block
from jaxctl.engine.trainer import Reading, Rows, Trainer, resized, state_of_one
from jaxctl.learners.online.base import GreedyPolicy, OnlineLearner
from jaxctl.plants.base import Plant

_ACCELERATOR_AGENTS = 2**16
# The fewest lanes that XLA vectorises. More agents' weights would not stay in the cache.
NETWORK_WIDTH = 32


class OnlineState(NamedTuple):
    agents: Agents
    clock: UInt32[Array, " agents"]
    """Steps so far, waiting ones too, modulo 2^32."""
    forget: Bool[Array, " agents"]
    """Set this to have an agent forget all that it has learned."""


class OnlineTrainer(Trainer):
    """An iteration is one step. Those of waiting for a burst's end count if `counts_waiting`."""

    learning: Learning
    seed: Any
    counts_waiting: bool = True
    tile: int | None = None

    @property
    def loop(self) -> ClosedLoop:
        return ClosedLoop(self.learning.plant, GreedyPolicy(None, self.learning.learner))

    def loop_overrides(self, overrides: dict[str, Any]) -> dict[str, Any]:
        return {
            re.sub(r"^learner\.", "policy.learner.", p): value for p, value in overrides.items()
        }

    def rows_per_block(self, rows: Rows) -> int:
        agent = state_of_one(self, rows).agents
        return agents_per_tile(self.learning, agent, len(rows.numbers), self.tile)

    def begin(self, rows: Rows) -> OnlineState:
        agents = jax.vmap(self.learning.new_agent, (None, 0, 0))(
            self.seed, rows.numbers, rows.overrides
        )
        return OnlineState(agents, agents.live_steps, jnp.zeros_like(agents.diverged))

    def advance(self, rows: Rows, state: OnlineState, iterations: Array) -> OnlineState:
        (agents, clock, forget), burst = state, self.learning.learner.burst
        first = jax.vmap(self.learning.first_state)(agents.key, agents.settings)
        agents = agents._replace(state=jax.vmap(select)(forget, first, agents.state))
        agents = self.learning.learn(agents, iterations, self.counts_waiting)
        clock += (iterations + burst - 1) // burst * burst
        return OnlineState(agents, clock, jnp.zeros_like(forget))

    def read(self, rows: Rows, state: OnlineState) -> Reading:
        agents, theta = state.agents, jax.vmap(self.learning.theta)(state.agents)
        diverged = agents.diverged | ~jax.vmap(all_finite)(theta)
        iteration = state.clock if self.counts_waiting else agents.live_steps
        stopped, steps = ~self.learning.can_learn(agents) | diverged, agents.live_steps
        return Reading(theta, iteration, stopped, diverged, Counter(0 * steps, steps))


def agents_per_tile(learning: Learning, agent: Agents, count: int, tile: int | None) -> int:
    """How many of `count` agents, shaped like this one, learn together: `tile`, if it is given."""
    # A state of several arrays means dense work between bursts, which a wide tile cannot speed up.
    on_a_core = CPU_WIDTH if jax.tree_util.all_leaves([agent.state]) else 16
    size = count_bytes(agent)
    if learning.learner.lanes_last and on_cpu():
        # Fewer lanes would be many times slower, which is worth more memory than usual.
        on_a_core, size = NETWORK_WIDTH, math.ceil(size / 8)
    if tile is None:
        tile = rows_per_block(on_a_core, _ACCELERATOR_AGENTS, size, count)
    require_count("tile", tile, 2**24)
    if tile * max(leaf.size for leaf in jax.tree.leaves(agent)) > 2**31:
        raise InputError(f"a tile of {tile:,} such agents has more entries than 32 bits can index")
    return tile


def as_learning(plant: Any, learner: Any, trials: Trials, dtype: DTypeLike) -> Learning:
    """A caller's plant and learner, checked against each other."""
    plant, learner = resolve("plant", plant, Plant), resolve("learner", learner, OnlineLearner)
    learner.require_fit(plant)
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    return cast_reals(Learning(plant, learner, trials, dtype), dtype)


def agent_rows(learning: Learning, restarts: Any, settings: dict[str, Any] | None) -> Rows:
    """A caller's `restarts` and `settings`, checked."""
    if np.ndim(restarts) == 0:
        require_count("restarts", restarts, 2**24)
        restarts = np.arange(restarts)
    overrides = {}
    for path, values in (settings or {}).items():
        values = checked(path, field_at(learning, path, "setting")[1], as_array(values))
        if np.shape(values)[:1] != (len(restarts),):
            raise InputError(f"{path} needs one value for each of the {len(restarts):,} agents")
        overrides[path] = values.astype(learning.dtype)
    return Rows.of(as_word("restarts", restarts), 0, overrides)


def new_agents(
    plant: Plant | str,
    learner: OnlineLearner | str,
    restarts: int | ArrayLike,
    seed: ArrayLike = 0,
    trials: Trials = Trials(),
    settings: dict[str, Any] | None = None,
    dtype: DTypeLike = np.float32,
) -> Agents:
    """Agents of `learner` that know nothing of `plant` yet, for `learn` with the same `trials`.

    `restarts` is their count, or each one's restart number; their randomness follows from that and
    `seed`. `settings` gives each its own value of a field, as {"learner.discount": values[agents]}.
    `dtype` is their precision.
    """
    learning = as_learning(plant, learner, trials, dtype)
    trainer, rows = OnlineTrainer(learning, as_seed(seed)), agent_rows(learning, restarts, settings)
    block, devices = _placement(learning, state_of_one(trainer, rows).agents, rows)
    return _new_agents(*replicate((trainer, rows), devices), block, devices)


def _placement(
    learning: Learning, agent: Agents, rows: Any, tile: int | None = None
) -> tuple[int, int | None]:
    """The size of a tile, and the devices to use."""
    count, size = count_rows(rows), count_bytes(agent)
    block = agents_per_tile(learning, agent, count, tile)
    devices = devices_for(count, block, size)
    copies = 1 if devices or count % jax.local_device_count() == 0 else jax.local_device_count()
    require_memory(3 * copies * count * size, f"{count:,} agents", on_device=True)
    return block, devices


@functools.partial(jax.jit, static_argnums=(2, 3))
def _new_agents(trainer: OnlineTrainer, rows: Rows, block: int, devices: int | None) -> Agents:
    return map_blocks(OnlineTrainer.begin, trainer, rows, block, devices=devices).agents


def learn(
    plant: Plant | str,
    learner: OnlineLearner | str,
    agents: Agents,
    steps: ArrayLike,
    trials: Trials = Trials(),
    tile: int | None = None,
) -> Agents:
    """Let `agents` learn for `steps` more steps, rounded up to whole bursts, on every device.

    `steps` may differ from agent to agent, and waiting for a burst's end counts towards it. `tile`
    is how many agents step together. The other arguments are those of `new_agents`.

    On an accelerator, a Python integer for `steps` is compiled in, so that the host is never asked
    whether to go on. An array compiles once for all lengths.

    >>> agents = jaxctl.new_agents("cart_pole", "tabular", restarts=4)
    >>> bool(jaxctl.learn("cart_pole", "tabular", agents, steps=1000).trial.min() > 0)
    True
    """
    learning = as_learning(plant, learner, trials, real_dtype((agents.x, agents.state)))
    budget = as_word("steps", steps, 2**31) + np.zeros(len(agents.trial), np.uint32)
    block, devices = _placement(learning, resized(agents, 1), agents, tile)
    bursts = None
    if isinstance(steps, int) and not on_cpu():
        bursts = math.ceil(steps / learning.learner.burst)
    rows = split_rows((agents, budget), devices)
    return _learn(replicate(learning, devices), rows, block, devices, bursts)


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _learn(
    learning: Learning, rows: Any, tile: int, devices: int | None, bursts: int | None
) -> Agents:
    def work(job: Learning, rows: Any) -> Agents:
        return job.learn(rows[0], rows[1], bursts=bursts)

    return map_blocks(work, learning, rows, tile, devices=devices)
