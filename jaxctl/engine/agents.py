"""Agents that learn online, and one burst of their steps.

An agent whose trial ends waits for the end of the burst, where all that is rare happens: drawing a
start, recording the trial's length, and the learner's dense work.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, UInt32

from jaxctl.core.backend import compute_once, unrolling
from jaxctl.core.fields import static
from jaxctl.core.randomness import restart_keys, to_key
from jaxctl.core.ranges import MAX_HORIZON
from jaxctl.core.struct import Struct, with_overrides
from jaxctl.core.trees import all_finite, any_nan, move_axis, select
from jaxctl.learners.online.base import OnlineLearner, Transition
from jaxctl.plants.base import Plant, State
from jaxctl.plants.stepping import draw_start, step_plant

# The streams of one agent's randomness.
INITIAL, STARTS, EXPLORATION, VALIDATION, TEST = range(5)


class Trials(Struct):
    """An agent's episodes while it learns. Where `done` is a failure, one that lasts succeeds."""

    steps: int = static(1_000_000, "after which a trial is cut off", most=MAX_HORIZON)
    count: int = static(2000, "trials after which an agent stops", most=2**30)
    points: int = static(2000, "the most that a learning curve holds", most=2**30)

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
    """Whether the plant's state or cost stopped being finite. Such an agent learns no more."""
    curve: Int[Array, "agents points"]
    """Each finished trial's steps; with many trials, the most in each `Trials.per_point`."""


def stream(key: UInt32[Array, "2"], name: Any, index: Any) -> Array:
    return jax.random.fold_in(jax.random.fold_in(to_key(key), name), index)


def _moved(agents: Agents, source: int, destination: int) -> Agents:
    return agents._replace(state=move_axis(agents.state, source, destination))


def _axes(kind: Any, usual: int, **others: int) -> Any:
    """`vmap`'s axes for the fields of a named tuple."""
    return kind(**dict.fromkeys(kind._fields, usual) | others)


class Learning(Struct):
    """What all of a job's agents share."""

    plant: Plant
    learner: OnlineLearner
    trials: Trials = static(Trials())
    dtype: Any = static(np.dtype(np.float32))

    def bind(self, agent_settings: dict[str, Array]) -> tuple[Plant, OnlineLearner]:
        """One agent's plant and learner."""
        bound = with_overrides(self, agent_settings)
        return bound.plant, bound.learner.for_plant(bound.plant)

    def first_state(self, key: UInt32[Array, "2"], settings: dict[str, Array]) -> Any:
        plant, learner = self.bind(settings)
        return learner.init(plant, stream(key, INITIAL, 0), self.dtype)

    def new_agent(self, seed: Array, number: Array, settings: dict[str, Array]) -> Agents:
        plant, key = self.bind(settings)[0], jax.random.key_data(restart_keys(seed, number))
        return Agents(
            key,
            settings,
            state=self.first_state(key, settings),
            x=draw_start(plant, stream(key, STARTS, 0), self.dtype),
            trial=jnp.int32(0),
            step=jnp.int32(0),
            live_steps=jnp.uint32(0),
            success=jnp.int32(-1),
            diverged=any_nan(plant),
            curve=jnp.zeros(math.ceil(self.trials.count / self.trials.per_point), jnp.int32),
        )

    def theta(self, agent: Agents) -> Any:
        plant, learner = self.bind(agent.settings)
        return learner.theta(plant, agent.state)

    def can_learn(self, agents: Agents) -> Bool[Array, " agents"]:
        return (agents.trial < self.trials.count) & ~agents.diverged

    def learn(
        self, agents: Agents, steps: Array, counts_waiting: bool = True, bursts: int | None = None
    ) -> Agents:
        """Whole bursts, until each agent has taken `steps` more: live ones, or waiting ones too.

        Given the number of `bursts`, an accelerator need not ask the host whether to go on.
        """

        def active(time: Array, now: Agents) -> Array:
            spent = time if counts_waiting else now.live_steps - agents.live_steps
            return (spent < steps) & self.can_learn(now)

        def burst(carry: tuple[Array, Agents]) -> tuple[Array, Agents]:
            return carry[0] + self.learner.burst, self._burst(carry[1], active(*carry))[0]

        first = jnp.uint32(0), _moved(agents, 0, self._axis)
        if bursts is None:
            # One predicate for the tile: a vmapped loop would select over every table at each step.
            last = jax.lax.while_loop(lambda carry: active(*carry).any(), burst, first)
        else:
            last = jax.lax.fori_loop(0, bursts, lambda _, carry: burst(carry), first)
        return _moved(last[1], self._axis, 0)

    def run_burst(
        self, agents: Agents, active: Bool[Array, " agents"]
    ) -> tuple[Agents, Any, State]:
        """The agents after one burst, with its transitions and states as [steps, agents]."""
        after, burst, states = self._burst(_moved(agents, 0, self._axis), active)
        return _moved(after, self._axis, 0), burst, states

    @property
    def _axis(self) -> int:
        """Where the agents lie in their states, memories and decisions during a burst."""
        return -1 if self.learner.lanes_last else 0

    def _burst(self, agents: Agents, active: Bool[Array, " agents"]) -> tuple[Agents, Any, State]:
        axis, each = self._axis, _axes(Agents, 0, state=self._axis)
        carried, told = (each, axis, 0), _axes(Transition, 0, decision=axis)
        memories, keys = jax.vmap(self._begin_burst, (each,), (axis, 0))(agents)
        step = jax.vmap(self._step, (*carried, 0), (carried, (told, 0)))
        (after, memories, last_steps), (burst, states) = jax.lax.scan(
            lambda carry, _: step(*carry, keys),
            (agents, memories, jnp.where(active, self.trials.steps, 0)),
            length=self.learner.burst,
            unroll=1 if self.learner.lanes_last else unrolling(),
        )
        live_steps = agents.live_steps + (after.step - agents.step).astype(jnp.uint32)
        by_step = _axes(Transition, 1, decision=axis or 1)
        after = jax.vmap(self._end_burst, (each, axis, 0, 0, by_step), each)(
            after, memories, last_steps >= 0, active, burst
        )
        return after._replace(live_steps=live_steps), burst, states

    def _begin_burst(self, agent: Agents) -> tuple[Any, Array]:
        plant, learner = self.bind(agent.settings)
        memory = learner.begin(plant, agent.state, plant.observe(agent.x), agent.step == 0)
        return memory, jax.random.key_data(stream(agent.key, EXPLORATION, agent.trial))

    def _step(self, agent: Agents, memory: Any, last_step: Array, words: Array) -> Any:
        """The trial goes on up to `last_step`, which becomes -1 when it ends early."""
        plant, learner = self.bind(agent.settings)
        live = (agent.step < last_step) & learner.ready(agent.state)
        key = jax.random.fold_in(to_key(words), agent.step)
        wanted, decision = learner.act(plant, agent.state, memory, plant.observe(agent.x), key)
        step = step_plant(plant, agent.x, wanted, lambda: jax.random.fold_in(key, 0), store=True)
        cost, seen = compute_once(step.cost.astype(self.dtype)), plant.observe(step.x)
        transition = Transition(agent.step, decision, cost, seen, step.done, live)
        state, memory = learner.update(plant, agent.state, memory, transition)
        agent = agent._replace(state=state, x=select(live, step.x, agent.x), step=agent.step + live)
        return (agent, memory, jnp.where(live & (step.done | (cost != cost)), -1, last_step)), (
            transition,
            step.x,
        )

    def _end_burst(
        self, agent: Agents, memory: Any, running: Array, active: Array, burst: Any
    ) -> Agents:
        (plant, learner), trials = self.bind(agent.settings), self.trials
        timed_out = active & running & (agent.step >= trials.steps)
        over = active & (~running | timed_out)
        # A trial that ended without a proper `done` ended with a cost of NaN.
        proper = plant.done(agent.x) & (all_finite(agent.x) | (not plant.done_is_goal))
        diverged = agent.diverged | (active & ~running & ~proper)
        state = learner.end_burst(plant, agent.state, memory, burst, plant.observe(agent.x), over)
        trial = agent.trial + over
        succeeded = timed_out & ~diverged & (agent.success < 0) & (not plant.done_is_goal)
        point = jnp.minimum(agent.trial, trials.count - 1) // trials.per_point
        length = jnp.where(over, agent.step, 0)
        return agent._replace(
            state=state,
            x=select(
                over, draw_start(plant, stream(agent.key, STARTS, trial), self.dtype), agent.x
            ),
            trial=trial,
            step=agent.step - length,
            success=jnp.where(succeeded, trial, agent.success),
            diverged=diverged,
            curve=agent.curve.at[point].max(length, mode="promise_in_bounds"),
        )
