"""Q-learning with an Elman network."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxctl.box import Box
from jaxctl.engine.online import OnlineLearner, Transition
from jaxctl.errors import SHARE, require_count
from jaxctl.learners.exploration import choose
from jaxctl.plants.base import Plant
from jaxctl.policies.base import pick
from jaxctl.policies.elman import Elman, ElmanPolicy, Weights, action_codes
from jaxctl.struct import Real, select, static


class ElmanState(NamedTuple):
    weights: Weights
    optimizer: optax.OptState
    context: Float[Array, " hidden"]


class Note(NamedTuple):
    features: Array
    context: Float[Array, " hidden"]
    code: Float[Array, "*action"]
    best: Float[Array, ""]
    """The highest Q at this step."""
    hidden: Float[Array, " hidden"]


class ElmanQ(OnlineLearner):
    """Every `window` steps, one step of `optimizer` on the mean of (Q - return)^2 / 2.

    The return is Peng's lambda-return of -cost, with lambda = `trace_decay`. The context counts as
    an input, unless `through_time` carries the error back through the window.
    """

    limits = dict.fromkeys(("learning_rate", "discount", "trace_decay", "exploration"), SHARE)

    network: Elman = Elman()
    learning_rate: Real = 0.02
    discount: Real = 0.97
    trace_decay: Real = 0.9
    exploration: Real | None = 0.2
    window: int = static(default=64)
    through_time: bool = static(default=False)
    optimizer: Callable[[Real], optax.GradientTransformation] = static(default=optax.adam)

    def __post_init__(self) -> None:
        require_count("window", self.window, 1024)

    def for_plant(self, plant: Plant) -> "ElmanQ":
        network = self.network.replace(action_shape=np.shape(plant.choices[0]))
        if network.inputs is None:
            network = network.replace(inputs=Box(*plant.observation_bounds))
        return self.replace(network=network)

    @property
    def burst(self) -> int:
        return self.window

    @property
    def cpu_tiles(self) -> tuple[int, int]:
        # The hidden layer fills the vectors, so a few agents are enough.
        return 8, 8

    def init(self, plant: Plant, key: Array, dtype: DTypeLike) -> ElmanState:
        weights = self.network.init(key, dtype)
        optimizer = self.optimizer(self.learning_rate).init(weights)
        return ElmanState(weights, optimizer, self.network.blank_context(weights))

    def begin(self, plant: Plant, state: ElmanState, observation: Any, new_trial: Array) -> Array:
        return jnp.where(new_trial, 0, state.context)

    def act(
        self, plant: Plant, state: ElmanState, memory: Array, observation: Any, key: Array
    ) -> tuple[Array, Note]:
        features, choices = self.network.features(observation), plant.choices
        hidden, values = self.network.consider(state.weights, features, memory, choices)
        action = choose(self.preferences(features, values), self.exploration, key)
        code = pick(action_codes(choices), action).astype(memory.dtype)
        best = functools.reduce(jnp.maximum, values)
        return pick(choices, action), Note(features, memory, code, best, pick(hidden, action))

    def preferences(self, features: Array, values: Sequence[Array]) -> Sequence[Array]:
        """The values that the agent acts on while it learns."""
        return values

    def update(
        self, plant: Plant, state: ElmanState, memory: Array, transition: Transition
    ) -> tuple[ElmanState, Array]:
        return state, jnp.where(transition.live, transition.note.hidden, memory)

    def settle(
        self,
        plant: Plant,
        state: ElmanState,
        memory: Array,
        burst: Transition,
        observation: Any,
        over: Array,
    ) -> ElmanState:
        gradient = jax.grad(self.loss)(state.weights, plant, state, memory, burst, observation)
        optimizer = self.optimizer(self.learning_rate)
        change, moments = optimizer.update(gradient, state.optimizer, state.weights)
        learned = ElmanState(optax.apply_updates(state.weights, change), moments, memory)
        return select(burst.live[0], learned, state)

    def loss(
        self,
        weights: Weights,
        plant: Plant,
        state: ElmanState,
        memory: Array,
        burst: Transition,
        observation: Any,
    ) -> Float[Array, ""]:
        features = self.network.features(observation)
        _, ahead = self.network.consider(state.weights, features, memory, plant.choices)
        returns = self._returns(burst, functools.reduce(jnp.maximum, ahead))
        errors = jnp.where(burst.live, self.taken_values(weights, burst.note) - returns, 0)
        return 0.5 * jnp.mean(errors**2)

    def theta(self, plant: Plant, state: ElmanState) -> Weights:
        return state.weights

    def policy(self, plant: Plant, theta: Weights) -> ElmanPolicy:
        return ElmanPolicy(theta, self.for_plant(plant).network, plant.choices)

    def _returns(self, burst: Transition, last_best: Array) -> Float[Array, " window"]:
        def back(later: tuple[Array, Array], step: Transition) -> tuple[Any, Array]:
            later_return, later_best = later
            ahead = later_best + self.trace_decay * (later_return - later_best)
            total = jnp.where(step.done, 0, self.discount * ahead) - step.cost
            return select(step.live, (total, step.note.best), later), total

        return jax.lax.scan(back, (last_best, last_best), burst, reverse=True)[1]

    def taken_values(self, weights: Weights, notes: Note) -> Float[Array, " window"]:
        apply = functools.partial(self.network.apply, weights)

        def forward(context: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            return apply("__call__", apply("recall", step[0], context), step[1])

        steps = apply("drive", notes.features), notes.code
        if self.through_time:
            return jax.lax.scan(forward, notes.context[0], steps)[1]
        return forward(notes.context, steps)[1]
