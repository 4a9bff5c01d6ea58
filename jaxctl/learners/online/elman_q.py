"""Q-learning with an Elman network."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxctl.core.backend import compute_once, gather, lanes_last, on_cpu
from jaxctl.core.box import Box
from jaxctl.core.choosing import pick
from jaxctl.core.fields import same_as, setting, static
from jaxctl.core.struct import Real
from jaxctl.core.trees import select
from jaxctl.learners.online.base import OnlineLearner, Transition
from jaxctl.learners.online.exploration import NO_DRAW, choose, next_draw
from jaxctl.learners.online.returns import lambda_returns
from jaxctl.learners.online.tabular_q import TabularQ
from jaxctl.learners.optimizers import OPTIMIZERS
from jaxctl.plants.base import Plant
from jaxctl.policies.elman import (
    Elman,
    ElmanPolicy,
    Features,
    Weights,
    action_codes,
    add_in_use,
    in_use,
)

# The unit of cost follows the mean size of this many steps' costs, and makes Q about this large.
_REMEMBERED_STEPS, _TYPICAL_VALUE = 100_000, 3


class Costs(NamedTuple):
    """The mean size of a step's cost, over about the last `steps`."""

    size: Float[Array, ""]
    steps: Float[Array, ""]


class ElmanState(NamedTuple):
    weights: Weights
    optimizer: optax.OptState
    context: Float[Array, " hidden"]
    costs: Costs


class Memory(NamedTuple):
    context: Float[Array, " hidden"]
    draw: Any
    costs: Costs


class Decision(NamedTuple):
    features: Features
    context: Float[Array, " hidden"]
    code: Float[Array, "*action"]
    best: Float[Array, ""]
    """The highest Q at this step."""
    hidden: Float[Array, " hidden"]
    draw: Float[Array, ""]


class Window(NamedTuple):
    """What Q is fitted to. Each array's first axis is the window's steps."""

    features: Features
    context: Float[Array, "window hidden *lanes"]
    live: Bool[Array, "window *lanes"]
    codes: list[Array]
    targets: list[Float[Array, "window *lanes"]]
    """The Q that each of the actions in `codes` should have."""


class ElmanQ(OnlineLearner, name="elman"):
    """Every `window` steps, one step of `optimizer` on the mean of (Q - return)^2 / 2.

    The return is Peng's lambda-return of minus the cost, in units of `cost_unit`.
    """

    lanes_last = True

    network: Elman = setting(Elman(), "the network's shape and inputs")
    learning_rate: Real = same_as(TabularQ, "learning_rate", 0.01)
    discount: Real = same_as(TabularQ, "discount")
    trace_decay: Real = same_as(TabularQ, "trace_decay", 0.8)
    exploration: Real | None = same_as(TabularQ, "exploration")
    window: int = static(64, "steps between two updates", most=1024)
    through_time: bool = static(False, "carry the error back through the window's contexts")
    optimizer: Callable = static(optax.adam, "makes the update, given the rate", names=OPTIMIZERS)
    persistence: Real | None = same_as(TabularQ, "persistence")
    cost_unit: Real | None = setting(
        None, "the cost that Q counts as 1; by default it follows the costs", above=0
    )

    def for_plant(self, plant: Plant) -> "ElmanQ":
        network = self.network.replace(action_shape=np.shape(plant.choices[0]))
        if network.inputs is None:
            network = network.replace(inputs=Box(*plant.observation_bounds))
        return self.replace(network=network)

    @property
    def burst(self) -> int:
        return self.window

    def init(self, plant: Plant, key: Array, dtype: DTypeLike) -> ElmanState:
        weights, zero = self.network.init(key, dtype), jnp.zeros((), dtype)
        optimizer = self.optimizer(self.learning_rate).init(weights)
        return ElmanState(
            weights, optimizer, self.network.blank_context(weights), Costs(zero, zero)
        )

    def begin(self, plant: Plant, state: ElmanState, observation: Any, new_trial: Array) -> Memory:
        return Memory(jnp.where(new_trial, 0, state.context), NO_DRAW, state.costs)

    def act(
        self, plant: Plant, state: ElmanState, memory: Memory, observation: Any, key: Array
    ) -> tuple[Array, Decision]:
        features, choices = self.network.features(observation), plant.choices
        hidden, values = self.network.consider(state.weights, features, memory.context, choices)
        draw = next_draw(memory.draw, self.persistence, key)
        action = compute_once(choose(self.preferences(features, values), self.exploration, draw))
        code = pick(action_codes(choices, memory.context.dtype), action)
        best = functools.reduce(jnp.maximum, values) * self._unit(state.costs)
        return pick(choices, action), Decision(
            features, memory.context, code, best, pick(hidden, action), draw
        )

    def preferences(self, features: Features, values: Sequence[Array]) -> Sequence[Array]:
        """The values that the agent acts on while it learns."""
        return values

    def update(
        self, plant: Plant, state: ElmanState, memory: Memory, transition: Transition
    ) -> tuple[ElmanState, Memory]:
        costs, decision = memory.costs, transition.decision
        if self.cost_unit is None:
            steps = jnp.minimum(costs.steps + 1, _REMEMBERED_STEPS)
            costs = Costs(costs.size + (jnp.abs(transition.cost) - costs.size) / steps, steps)
        return state, select(transition.live, Memory(decision.hidden, decision.draw, costs), memory)

    def end_burst(
        self,
        plant: Plant,
        state: ElmanState,
        memory: Memory,
        burst: Transition,
        observation: Any,
        over: Array,
    ) -> ElmanState:
        examples = self.examples(plant, state, memory.context, burst, observation)
        window = Window(burst.decision.features, burst.decision.context, burst.live, *examples)
        unit = jnp.asarray(self._unit(memory.costs), memory.context.dtype)
        gradient = lanes_last(self._gradient)(state.weights, window, jnp.where(unit > 0, unit, 1))
        # The named optimisers treat each number alone, so they can take all lanes at once. Under
        # `vmap`, XLA would transpose the weights twice in every update.
        descend = (
            lanes_last(self._descend) if self.optimizer in OPTIMIZERS.values() else self._descend
        )
        rate, live = jnp.asarray(self.learning_rate, unit.dtype), burst.live[0]
        weights, moments = descend(state.weights, state.optimizer, gradient, rate, live)
        kept = select(live, (memory.context, memory.costs), (state.context, state.costs))
        return ElmanState(weights, moments, *kept)

    def _descend(
        self, weights: Weights, moments: Any, gradient: Weights, rate: Array, live: Array
    ) -> tuple[Weights, optax.OptState]:
        change, after = self.optimizer(rate).update(gradient, moments, weights)
        return select(live, (optax.apply_updates(weights, change), after), (weights, moments))

    def examples(
        self, plant: Plant, state: ElmanState, context: Array, burst: Transition, observation: Any
    ) -> tuple[list[Array], list[Array]]:
        """A `Window`'s codes and targets. The burst ended with `context` and `observation`."""
        features = self.network.features(observation)
        _, ahead = self.network.consider(state.weights, features, context, plant.choices)
        last_best = functools.reduce(jnp.maximum, ahead) * self._unit(state.costs)
        returns = lambda_returns(burst, last_best, self.discount, self.trace_decay)
        return [burst.decision.code], [returns]

    def theta(self, plant: Plant, state: ElmanState) -> Weights:
        return state.weights

    def policy(self, plant: Plant, theta: Weights) -> ElmanPolicy:
        return ElmanPolicy(theta, self.for_plant(plant).network, plant.choices)

    def _unit(self, costs: Costs) -> Real:
        """The cost that Q counts as 1. It is 0 until the agent has met with any."""
        if self.cost_unit is not None:
            return self.cost_unit
        return costs.size / (_TYPICAL_VALUE * jnp.maximum(1 - self.discount, 1e-3))

    def _gradient(self, weights: Weights, window: Window, unit: Float[Array, "*lanes"]) -> Weights:
        """Each lane's gradient. It is summed step by step, so it is the same in every run."""

        def back(taken: Array, carry: tuple[Weights, Array]) -> tuple[Weights, Array]:
            total, later = carry
            step = jax.tree.map(lambda leaf: gather(leaf, steps - 1 - taken), window)
            used, inputs = in_use(weights, step.features)

            def loss(used: Weights, context: Array) -> Real:
                hidden, values = self.network.apply(used, inputs, context, step.codes)
                pairs = zip(values, step.targets, strict=True)
                squares = sum(jnp.sum((value - target / unit) ** 2) for value, target in pairs)
                own = squares / (2 * len(values) * self.window)
                # `later` is the later steps' gradient by the context that this step leaves them.
                return own + jnp.sum(hidden[0] * later) if self.through_time else own

            by_weights, by_context = jax.grad(loss, (0, 1))(used, step.context)
            total = add_in_use(total, by_weights, step.features, step.live)
            return total, jnp.where(step.live, by_context, 0) if self.through_time else later

        # On an accelerator, a loop of unknown length would ask the host at every step.
        steps = window.live.sum(0).max() if on_cpu() else self.window
        zeros = jax.tree.map(jnp.zeros_like, (weights, window.context[0]))
        return jax.lax.fori_loop(0, steps, back, zeros)[0]
