"""Two adapters for the learning loop: a pole that can be pushed, and a policy that only plays."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxctl.core.trees import select
from jaxctl.engine.agents import Agents, Learning
from jaxctl.learners.online.base import OnlineLearner, Transition
from jaxctl.plants.base import Plant
from jaxctl.plants.cart_pole import CartPole
from jaxctl.policies.base import Policy


class _Pushed(Plant):
    """A cart-pole that also counts its steps, and whose pole gets `kicks[step]` in each."""

    done_is_goal = False
    pole: CartPole
    kicks: Any

    @property
    def bounds(self) -> Any:
        return tuple((end, 0.0) for end in self.pole.bounds)

    @property
    def actions(self) -> Any:
        return self.pole.actions

    @property
    def mirror_signs(self) -> Any:
        return self.pole.mirror_signs

    def reset(self, key: Array) -> Any:
        return self.pole.reset(key), 0.0

    def observe(self, x: Any) -> Any:
        return self.pole.observe(x[0])

    def step(self, x: Any, u: Array) -> Any:
        after, kick = self.pole.step(x[0], u), self.kicks[x[1].astype(int)]
        return after._replace(angular_velocity=after.angular_velocity + kick), x[1] + 1

    def cost(self, x: Any, u: Array, x_next: Any) -> Array:
        return self.pole.cost(x[0], u, x_next[0])

    def done(self, x: Any) -> Array:
        return self.pole.done(x[0])


@jax.jit
def watch_burst(learning: Learning, agents: Agents, agent: int, kicks: Array) -> Any:
    """One burst in which one `agent` gets `kicks`, with its states and which of them are live."""
    chosen = jnp.arange(len(agents.trial)) == agent
    pushed = agents._replace(
        x=(agents.x, jnp.zeros(len(chosen))), settings={"plant.kicks": kicks * chosen[:, None]}
    )
    learning = learning.replace(plant=_Pushed(learning.plant, kicks))  # type: ignore[arg-type]
    after, burst, states = learning.run_burst(pushed, learning.can_learn(agents))
    after = after._replace(x=after.x[0], settings={})
    return after, jnp.stack(states[0], -1)[:, agent], burst.live[:, agent]


class Playback(OnlineLearner):
    """Acts as a saved policy does, and learns nothing. Its state is the policy's memory."""

    saved: Policy

    def init(self, plant: Plant, key: Array, dtype: Any) -> Any:
        return self.saved.begin(plant.observe(plant.bounds[0]))

    def begin(self, plant: Plant, state: Any, observation: Any, new_trial: Array) -> Any:
        return select(new_trial, self.saved.begin(observation), state)

    def act(self, plant: Plant, state: Any, memory: Any, observation: Any, key: Array) -> Any:
        return self.saved.step(memory, observation)[::-1]

    def update(self, plant: Plant, state: Any, memory: Any, transition: Transition) -> Any:
        return select(transition.live, (transition.decision,) * 2, (state, memory))
