"""Online learning: many agents, each acting and updating in its own run of trials.

Agents step in bursts. One whose trial ends waits for the end of the burst, where all that is rare
happens: drawing a start, noting the trial's length, and the learner's dense work.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxctl.engine.devices import map_blocks, replicate, split_rows
from jaxctl.engine.randomness import as_word, restart_keys, to_key
from jaxctl.engine.rollout import MAX_HORIZON, all_finite, any_nan
from jaxctl.engine.tiling import agents_per_tile
from jaxctl.errors import require_count
from jaxctl.plants.base import Plant, State
from jaxctl.policies.base import Policy
from jaxctl.struct import Struct, as_array, cast_reals, once, select, static, with_settings

# The streams of one agent's randomness.
_INITIAL, _STARTS, _EXPLORATION, VALIDATION, TEST = range(5)


class Transition(NamedTuple):
    step: Int[Array, ""]
    """Steps taken earlier in this trial."""
    note: Any
    """What `act` wanted kept."""
    cost: Float[Array, ""]
    next_observation: Any
    done: Bool[Array, ""]
    """True only if the plant ended the trial: a learner bootstraps through a time-out."""
    live: Bool[Array, ""]
    """False while the agent waits. Such a step must teach nothing."""


class OnlineLearner(Struct):
    """A learner that acts and updates step by step, written for one agent.

    Its state lasts for the agent's life, and its memory for one burst. Only `settle` may
    change a waiting agent, and then only if it took a live step.
    """

    @property
    def burst(self) -> int:
        """Steps between two calls of `settle`."""
        return 16

    @property
    def cpu_tiles(self) -> tuple[int, int]:
        """How many agents step together on a core: while learning, and once frozen."""
        return 64, 64

    def for_plant(self, plant: Plant) -> "OnlineLearner":
        """The learner for `plant`. One that takes its ranges from the plant does so here."""
        return self

    def init(self, plant: Plant, key: Array, dtype: DTypeLike) -> Any:
        raise NotImplementedError

    def begin(self, plant: Plant, state: Any, observation: Any, new_trial: Array) -> Any:
        """The memory at the start of a burst."""
        return ()

    def ready(self, state: Any) -> Any:
        """False makes the agent wait for `settle`."""
        return True

    def act(
        self, plant: Plant, state: Any, memory: Any, observation: Any, key: Array
    ) -> tuple[Array, Any]:
        """The plant's input, and a note for `update` and `settle`."""
        raise NotImplementedError

    def update(
        self, plant: Plant, state: Any, memory: Any, transition: Transition
    ) -> tuple[Any, Any]:
        """Learn from one step. Gives the next state and memory."""
        return state, memory

    def settle(
        self,
        plant: Plant,
        state: Any,
        memory: Any,
        burst: Transition,
        observation: Any,
        over: Array,
    ) -> Any:
        """Learn from a burst of steps that ended at `observation`, and with the trial if `over`."""
        return state

    def theta(self, plant: Plant, state: Any) -> Any:
        """A frozen copy of what the agent has learned."""
        raise NotImplementedError

    def policy(self, plant: Plant, theta: Any) -> Policy:
        """The greedy policy of such a copy."""
        raise NotImplementedError


class Trials(Struct):
    """How long trials last and how many there are.

    Where `done` is a failure, a trial that lasts `steps` is a success.
    """

    steps: int = static(default=1_000_000)
    count: int = static(default=2000)
    points: int = static(default=2000)
    """The most that a learning curve holds."""

    def __post_init__(self) -> None:
        require_count("a trial's steps", self.steps, MAX_HORIZON)
        require_count("the count of trials", self.count, 2**30)

    @property
    def per_point(self) -> int:
        """Trials that share one point of a learning curve."""
        return math.ceil(self.count / self.points)


class Agents(NamedTuple):
    """Each array has one row for each agent."""

    key: UInt32[Array, "agents 2"]
    settings: dict[str, Array]
    """Each agent's own values for fields such as "learner.discount" or "plant.gravity"."""
    state: Any
    x: State
    trial: Int[Array, " agents"]
    """Trials finished."""
    step: Int[Array, " agents"]
    """Steps into the current trial."""
    live_steps: UInt32[Array, " agents"]
    """Learning steps so far, modulo 2^32."""
    success: Int[Array, " agents"]
    """The number of the first successful trial, counted from 1; or -1."""
    diverged: Bool[Array, " agents"]
    """Whether the plant's state stopped being finite. Such an agent learns no more."""
    curve: Int[Array, "agents points"]
    """Each finished trial's steps; with many trials, the most in each `Trials.per_point`."""


class Setup(NamedTuple):
    plant: Plant
    learner: OnlineLearner

    def own(self, settings: dict[str, Array]) -> "Setup":
        """One agent's plant and learner."""
        plant, learner = with_settings(self, settings)
        return Setup(plant, learner.for_plant(plant))


def stream(key: UInt32[Array, "2"], name: Any, index: Any) -> Array:
    return jax.random.fold_in(jax.random.fold_in(to_key(key), name), index)


def new_agents(
    plant: Plant,
    learner: OnlineLearner,
    restarts: int | ArrayLike,
    seed: ArrayLike = 0,
    trials: Trials = Trials(),
    settings: dict[str, Any] | None = None,
    dtype: DTypeLike = np.float32,
) -> Agents:
    """Agents that know nothing yet. `restarts` is their count, or each one's restart number."""
    if isinstance(restarts, int):
        require_count("restarts", restarts, 2**24)
        restarts = np.arange(restarts)
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    own = {path: as_array(values).astype(dtype) for path, values in (settings or {}).items()}
    shared = cast_reals(Setup(plant, learner), dtype), as_word("seed", seed)
    return _new_agents(*replicate((shared, (as_word("restarts", restarts), own))), trials, dtype)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _new_agents(shared: Any, rows: Any, trials: Trials, dtype: np.dtype) -> Agents:
    def one(shared: tuple[Setup, Array], row: tuple[Array, dict[str, Array]]) -> Agents:
        return new_agent(*shared, *row, trials, dtype)

    return map_blocks(jax.vmap(one, (None, 0)), shared, rows, agents_per_tile(16))


def new_agent(
    setup: Setup, seed: Array, number: Array, settings: Any, trials: Trials, dtype: np.dtype
) -> Agents:
    plant, learner = setup.own(settings)
    key = jax.random.key_data(restart_keys(seed, number))
    return Agents(
        key,
        settings,
        state=learner.init(plant, stream(key, _INITIAL, 0), dtype),
        x=cast_reals(plant.reset(stream(key, _STARTS, 0)), dtype),
        trial=jnp.int32(0),
        step=jnp.int32(0),
        live_steps=jnp.uint32(0),
        success=jnp.int32(-1),
        diverged=any_nan(plant),
        curve=jnp.zeros(math.ceil(trials.count / trials.per_point), jnp.int32),
    )


def thetas(setup: Setup, agents: Agents) -> Any:
    """A frozen copy of what each agent has learned."""

    def theta(agent: Agents) -> Any:
        plant, learner = setup.own(agent.settings)
        return learner.theta(plant, agent.state)

    return jax.vmap(theta)(agents)


def learn(
    plant: Plant,
    learner: OnlineLearner,
    agents: Agents,
    steps: ArrayLike,
    trials: Trials = Trials(),
    tile: int | None = None,
) -> Agents:
    """Let every agent learn for `steps` more steps, rounded up to whole bursts, on every device.

    `steps` may differ from agent to agent. Waiting for a burst's end counts towards it.
    """
    count, dtype = len(agents.trial), jax.tree.leaves(agents.x)[0].dtype
    budget = as_word("steps", steps, 2**31) + np.zeros(count, np.uint32)
    arguments = replicate(cast_reals(Setup(plant, learner), dtype)), split_rows((agents, budget))
    return learn_rows(*arguments, trials, tile or agents_per_tile(learner.cpu_tiles[0], count))


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def learn_rows(
    setup: Setup, rows: tuple[Agents, Array], trials: Trials, tile: int, live: bool = False
) -> Agents:
    """Each row's budget is its steps from now, or with `live` the `live_steps` to stop at."""

    def learn_tile(setup: Setup, rows: tuple[Agents, Array]) -> Agents:
        agents, budget = rows

        def active(time: Array, agents: Agents) -> Array:
            spent = agents.live_steps if live else time
            return (spent < budget) & (agents.trial < trials.count) & ~agents.diverged

        def burst(carry: tuple[Array, Agents]) -> tuple[Array, Agents]:
            time, agents = carry
            agents = run_burst(setup, trials, agents, active(time, agents))[0]
            return time + setup.learner.burst, agents

        # One predicate for the tile: a vmapped loop would select over every table at every step.
        first = jnp.uint32(0), agents
        return jax.lax.while_loop(lambda carry: active(*carry).any(), burst, first)[1]

    return map_blocks(learn_tile, setup, rows, tile)


def run_burst(
    setup: Setup, trials: Trials, agents: Agents, active: Bool[Array, " agents"], pushes: Any = None
) -> tuple[Agents, Transition, State]:
    """The agents after one burst, with its transitions and states as [steps, agents].

    `pushes`, shaped like those states, are added to them.
    """

    def begin(agent: Agents) -> tuple[Any, Array]:
        plant, learner = setup.own(agent.settings)
        memory = learner.begin(plant, agent.state, plant.observe(agent.x), agent.step == 0)
        return memory, jax.random.key_data(stream(agent.key, _EXPLORATION, agent.trial))

    def step(agent: Agents, memory: Any, running: Array, key: Array, push: Any) -> Any:
        plant, learner = setup.own(agent.settings)
        live = running & (agent.step < trials.steps) & learner.ready(agent.state)
        key = jax.random.fold_in(to_key(key), agent.step)
        u, note = learner.act(plant, agent.state, memory, plant.observe(agent.x), key)
        x = once(plant.advance(agent.x, u, lambda: jax.random.fold_in(key, 0)))
        x = x if push is None else jax.tree.map(jnp.add, x, push)
        done = jnp.asarray(plant.done(x))
        cost = jnp.asarray(plant.cost(agent.x, u, x), jax.tree.leaves(x)[0].dtype)
        transition = Transition(agent.step, note, cost, plant.observe(x), done, live)
        state, memory = learner.update(plant, agent.state, memory, transition)
        agent = agent._replace(
            state=state,
            x=select(live, x, agent.x),
            step=agent.step + live,
        )
        return (agent, memory, running & ~(live & done)), (transition, x)

    def finish(agent: Agents, memory: Any, running: Array, active: Array, burst: Any) -> Agents:
        plant, learner = setup.own(agent.settings)
        timed_out = running & (agent.step >= trials.steps)
        over, sound = active & (~running | timed_out), all_finite(agent.x)
        state = learner.settle(plant, agent.state, memory, burst, plant.observe(agent.x), over)
        trial = agent.trial + over
        x = cast_reals(plant.reset(stream(agent.key, _STARTS, trial)), burst.cost.dtype)
        succeeded = timed_out & sound & (agent.success < 0) & (not plant.done_is_goal)
        point = jnp.minimum(agent.trial, trials.count - 1) // trials.per_point
        return agent._replace(
            state=state,
            x=select(over, x, agent.x),
            trial=trial,
            step=jnp.where(over, 0, agent.step),
            success=jnp.where(succeeded, trial, agent.success),
            diverged=agent.diverged | ~sound,
            curve=agent.curve.at[point].max(
                jnp.where(over, agent.step, 0), mode="promise_in_bounds"
            ),
        )

    memories, keys = jax.vmap(begin)(agents)
    (after, memories, running), (burst, states) = jax.lax.scan(
        lambda carry, push: jax.vmap(step)(carry[0], carry[1], carry[2], keys, push),
        (agents, memories, active),
        pushes,
        length=setup.learner.burst,
    )
    live_steps = agents.live_steps + (after.step - agents.step).astype(jnp.uint32)
    agents = jax.vmap(finish, (0, 0, 0, 0, 1))(after, memories, running, active, burst)
    return agents._replace(live_steps=live_steps), burst, states
