"""What an online learner is: a few pure functions for one agent."""

from typing import Any, ClassVar, NamedTuple

from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from jaxctl.core.errors import InputError
from jaxctl.core.fields import setting
from jaxctl.core.struct import Struct
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy


class Transition(NamedTuple):
    step: Int[Array, ""]
    """Steps taken earlier in this trial."""
    decision: Any
    """What `act` wanted kept."""
    cost: Float[Array, ""]
    next_observation: Any
    done: Bool[Array, ""]
    """True only if the plant ended the trial: a learner bootstraps through a time-out."""
    live: Bool[Array, ""]
    """False while the agent waits. Such a step must teach nothing."""


class OnlineLearner(Struct):
    """A learner that acts and updates step by step, written for one agent.

    An agent takes its steps in bursts, and waits for the burst's end once its trial is over. Its
    state lasts for its life, and its memory for one burst. Only `end_burst` may change a waiting
    agent, and then only if it took a live step. Write `init`, `act`, `update`, `theta` and
    `policy`.
    """

    lanes_last: ClassVar[bool] = False
    """Whether agents lie on the last axis of the state while they learn, which suits a network."""

    def _check_together(self) -> None:
        if hasattr(self, "settle"):
            raise InputError(f"{type(self).__name__}.settle is never called: name it end_burst")

    @property
    def burst(self) -> int:
        """Steps between two calls of `end_burst`."""
        return 16

    def for_plant(self, plant: Plant) -> "OnlineLearner":
        """The learner for `plant`. One that takes its ranges from the plant does so here."""
        return self

    def require_fit(self, plant: Plant) -> None:
        """Refuse a plant that this learner would get wrong."""

    def init(self, plant: Plant, key: Array, dtype: DTypeLike) -> Any:
        """The state of an agent that knows nothing yet."""
        raise NotImplementedError

    def begin(self, plant: Plant, state: Any, observation: Any, new_trial: Array) -> Any:
        """The memory at the start of a burst."""
        return ()

    def ready(self, state: Any) -> Any:
        """False makes the agent wait for `end_burst`."""
        return True

    def act(
        self, plant: Plant, state: Any, memory: Any, observation: Any, key: Array
    ) -> tuple[Array, Any]:
        """The plant's input, and a record of the decision for `update` and `end_burst`."""
        raise NotImplementedError

    def update(
        self, plant: Plant, state: Any, memory: Any, transition: Transition
    ) -> tuple[Any, Any]:
        """Learn from one step. Gives the next state and memory."""
        return state, memory

    def end_burst(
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
        """What the agent has learned so far, as the parameters of a policy."""
        raise NotImplementedError

    def policy(self, plant: Plant, theta: Any) -> Policy:
        """The policy that acts greedily on such parameters."""
        raise NotImplementedError


class GreedyPolicy(Policy, name="greedy"):
    """The policy that an online learner makes of a theta."""

    learner: OnlineLearner = setting(help="the learner")

    def for_plant(self, plant: Plant) -> Policy:
        return self.learner.for_plant(plant).policy(plant, self.theta)
