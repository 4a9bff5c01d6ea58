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

from jaxctl.core.box import Box
from jaxctl.core.choosing import pick
from jaxctl.core.fields import same_as, setting, static
from jaxctl.core.struct import Real
from jaxctl.core.trees import select
from jaxctl.learners.online.base import OnlineLearner, Transition
from jaxctl.learners.online.exploration import choose
from jaxctl.learners.online.tabular_q import TabularQ
from jaxctl.learners.optimizers import OPTIMIZERS
from jaxctl.plants.base import Plant
from jaxctl.policies.elman import Elman, ElmanPolicy, Weights, action_codes


class ElmanState(NamedTuple):
    weights: Weights
    optimizer: optax.OptState
    context: Float[Array, " hidden"]


class Decision(NamedTuple):
    features: Array
    context: Float[Array, " hidden"]
    code: Float[Array, "*action"]
    best: Float[Array, ""]
    """The highest Q at this step."""
    hidden: Float[Array, " hidden"]


class ElmanQ(OnlineLearner, name="elman"):
    """Every `window` steps, one step of `optimizer` on the mean of (Q - return)^2 / 2.

    The return is Peng's lambda-return of minus the cost.
    """

    network: Elman = setting(Elman(), "the network's shape and inputs")
    learning_rate: Real = same_as(TabularQ, "learning_rate", 0.02)
    discount: Real = same_as(TabularQ, "discount", 0.97)
    trace_decay: Real = same_as(TabularQ, "trace_decay", 0.9)
    exploration: Real | None = same_as(TabularQ, "exploration", 0.2)
    window: int = static(64, "steps between two updates", most=1024)
    through_time: bool = static(False, "carry the error back through the window's contexts")
    optimizer: Callable = static(optax.adam, "makes the update, given the rate", names=OPTIMIZERS)

    def for_plant(self, plant: Plant) -> "ElmanQ":
        network = self.network.replace(action_shape=np.shape(plant.choices[0]))
        if network.inputs is None:
            network = network.replace(inputs=Box(*plant.observation_bounds))
        return self.replace(network=network)

    @property
    def burst(self) -> int:
        return self.window

    def init(self, plant: Plant, key: Array, dtype: DTypeLike) -> ElmanState:
        weights = self.network.init(key, dtype)
        optimizer = self.optimizer(self.learning_rate).init(weights)
        return ElmanState(weights, optimizer, self.network.blank_context(weights))

    def begin(self, plant: Plant, state: ElmanState, observation: Any, new_trial: Array) -> Array:
        return jnp.where(new_trial, 0, state.context)

    def act(
        self, plant: Plant, state: ElmanState, memory: Array, observation: Any, key: Array
    ) -> tuple[Array, Decision]:
        features, choices = self.network.features(observation), plant.choices
        hidden, values = self.network.consider(state.weights, features, memory, choices)
        action = choose(self.preferences(features, values), self.exploration, key)
        code = pick(action_codes(choices), action).astype(memory.dtype)
        best = functools.reduce(jnp.maximum, values)
        return pick(choices, action), Decision(features, memory, code, best, pick(hidden, action))

    def preferences(self, features: Array, values: Sequence[Array]) -> Sequence[Array]:
        """The values that the agent acts on while it learns."""
        return values

    def update(
        self, plant: Plant, state: ElmanState, memory: Array, transition: Transition
    ) -> tuple[ElmanState, Array]:
        return state, jnp.where(transition.live, transition.decision.hidden, memory)

    def end_burst(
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
        errors = jnp.where(burst.live, self.taken_values(weights, burst.decision) - returns, 0)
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
            return select(step.live, (total, step.decision.best), later), total

        return jax.lax.scan(back, (last_best, last_best), burst, reverse=True)[1]

    def taken_values(self, weights: Weights, decisions: Decision) -> Float[Array, " window"]:
        apply = functools.partial(self.network.apply, weights)

        def forward(context: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            return apply("__call__", apply("recall", step[0], context), step[1])

        steps = apply("drive", decisions.features), decisions.code
        if self.through_time:
            return jax.lax.scan(forward, decisions.context[0], steps)[1]
        return forward(decisions.context, steps)[1]
