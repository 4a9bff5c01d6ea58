"""Cart-pole agents that learn a little at a time, with the first one on show."""

import collections
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxctl.core.errors import InputError
from jaxctl.core.trees import cast_reals, select
from jaxctl.engine.agents import Agents, Learning, Trials
from jaxctl.engine.checkpoints import Checkpoints
from jaxctl.engine.devices import replicate
from jaxctl.engine.online import as_learning, learn, new_agents
from jaxctl.engine.training import train
from jaxctl.learners.online.base import OnlineLearner, Transition
from jaxctl.papers.cart_pole import elman, tabular
from jaxctl.plants.base import Plant
from jaxctl.plants.cart_pole import CartPole
from jaxctl.policies.base import Policy
from jaxctl.results import runner
from jaxctl.results.loading import load_policy
from jaxctl.results.result import Result, load

# The experiment behind each learner, and its settings here.
KINDS: dict[str, tuple[Any, dict[str, int]]] = {
    "table": (tabular, {"restarts": 32, "max_trials": 2000, "map_restarts": 0}),
    "Elman": (elman, {"restarts": 8, "max_trials": 10_000}),
}
PUSH = 0.4
"""What a push adds to the pole's angular velocity, in rad/s."""
_TRAIL = 600


def configure(kind: str, **settings: Any) -> Any:
    module, fixed = KINDS[kind]
    return module.Config(**fixed, **settings)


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
def _watch(learning: Learning, agents: Agents, kicks: Array) -> Any:
    """One burst, with the first agent's states and which of them are live."""
    first = jnp.arange(len(agents.trial)) == 0
    pushed = agents._replace(
        x=(agents.x, jnp.zeros(len(first))), settings={"plant.kicks": kicks * first[:, None]}
    )
    learning = learning.replace(plant=_Pushed(learning.plant, kicks))  # type: ignore[arg-type]
    after, burst, states = learning.run_burst(pushed, learning.can_learn(agents))
    return (
        after._replace(x=after.x[0], settings={}),
        jnp.stack(states[0], -1)[:, 0],
        burst.live[:, 0],
    )


class PoleRun:
    """Agents learn in bursts, so the first one's steps are computed ahead and shown in turn."""

    def __init__(
        self, plant: Plant, learner: OnlineLearner, restarts: int, seed: int, trials: Trials
    ) -> None:
        self.learning, self.trials = as_learning(plant, learner, trials, np.float32), trials
        self.agents = self._before = new_agents(plant, learner, restarts, seed, trials)
        self.trail = collections.deque([np.stack(self.agents.x, -1)[0]], _TRAIL)
        self.trail_trials = collections.deque([0], _TRAIL)
        self.steps, self.seconds = np.zeros(restarts, np.int64), 0.0
        self._kicks = np.zeros(learner.burst, np.float32)
        self._ahead, self._shown = np.zeros((0, 4), np.float32), 0
        self._pushes: collections.deque[float] = collections.deque()

    @property
    def finished(self) -> bool:
        trials, diverged = jax.device_get((self.agents.trial, self.agents.diverged))
        return bool(trials[0] >= self.trials.count or diverged[0])

    @property
    def position(self) -> tuple[int, int]:
        """The trial on show, counted from 1, and its steps so far."""
        trials, steps = jax.device_get((self._before.trial, self._before.step))
        return int(trials[0]) + 1, int(steps[0]) + self._shown

    @property
    def curves(self) -> np.ndarray:
        """Each agent's trial lengths, with those still going; 0 for trials to come."""
        agents = jax.device_get(self._before)
        curves, going = np.array(agents.curve), np.flatnonzero(agents.trial < self.trials.count)
        curves[going, agents.trial[going]] = agents.step[going]
        return curves

    def push(self, direction: float) -> None:
        """Takes effect at the next step shown. It may be called while `advance` runs."""
        self._pushes.append(direction * PUSH)

    def advance(self, steps: int) -> None:
        """Go on by `steps` of the first agent. A stretch too long to show is skipped through."""
        began, counted = time.perf_counter(), np.asarray(self.agents.live_steps)
        learning = replicate(self.learning)
        if steps > _TRAIL:
            self.agents = learn(
                learning.plant, learning.learner, self.agents, steps - _TRAIL, self.trials
            )
            self._shown, steps = len(self._ahead), _TRAIL
            self._note(np.stack(self.agents.x, -1)[:1], self.agents)
        while steps > 0 and not (self.finished and self._shown == len(self._ahead)):
            spent = self._shown == len(self._ahead)
            if spent:
                self._before, self._kicks, self._shown = self.agents, 0 * self._kicks, 0
            if spent or self._pushes:
                # A push repeats the burst, which is the same up to the push.
                self._kicks[self._shown] += sum(self._pushes.popleft() for _ in list(self._pushes))
                self.agents, states, live = _watch(learning, replicate(self._before), self._kicks)
                self._ahead = np.asarray(states)[np.asarray(live)]
            shown = self._ahead[self._shown : self._shown + steps]
            self._note(shown, self._before)
            self._shown, steps = self._shown + len(shown), steps - len(shown)
        self.steps += (np.asarray(self.agents.live_steps) - counted).astype(np.int32)
        self.seconds += time.perf_counter() - began

    def _note(self, states: np.ndarray, agents: Agents) -> None:
        self.trail.extend(states)
        self.trail_trials.extend([np.asarray(agents.trial)[0]] * len(states))


class LearningRun(PoleRun):
    def __init__(self, kind: str, config: Any) -> None:
        self.kind, self.config = kind, config
        trials = Trials(config.success_steps, config.max_trials, config.max_trials)
        super().__init__(
            config.training_plant,
            config.learner,
            config.restarts,
            config.seed,
            trials,
        )

    def retune(self, config: Any) -> None:
        """Take another learning rate and discount, which compiles nothing."""
        self.config = config
        self.learning = cast_reals(self.learning.replace(learner=config.learner), np.float32)

    def save(self, folder: Path | None) -> Result:
        """Validate and test the agents as they stand, and save them as their command would."""
        module, config = KINDS[self.kind][0], self.config.replace(out=folder)
        agents, steps, seconds = jax.device_get(self.agents), self.steps.copy(), self.seconds
        plan = config.plan(1, validations=1, trials=self.trials, max_steps=0)

        def compute(_: Checkpoints) -> Result:
            trained = train(
                config.training_plant,
                config.learner,
                config.restarts,
                config.seed,
                plan,
                check_plant=config.plant,
                agents=agents,
            )
            timing = trained.timing | {"run_s": seconds}
            trained = trained._replace(learning_steps=steps, steps_to_best=steps, timing=timing)
            result = module.result_of(config, config.plan(1, 1, trials=self.trials), trained)
            return result._replace(summary=result.summary | {"origin": "demo"})

        command = module.__name__.rpartition(".")[2]
        # Sliders and pushes are not in the config, so the agents themselves identify the run.
        return runner.run_experiment(
            command, config, compute, module.FIGURES, jax.tree.leaves(agents)
        )


class _Playback(OnlineLearner):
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


class SavedRun(PoleRun):
    """A result folder's best policy, beside the curves of the agents that it was chosen from."""

    def __init__(self, folder: Path) -> None:
        plant, policy, _ = load_policy(folder)
        if not isinstance(plant, CartPole):
            raise InputError(
                f"{folder} holds a run of {type(plant).__name__}, not of the cart-pole"
            )
        summary, arrays = load(folder)
        self._curves = arrays.get("trial_steps", np.zeros((1, 1), np.int32))
        self.per_point = summary["findings"].get("agents", {}).get("trials_per_point", 1)
        super().__init__(plant, _Playback(policy), 1, 0, Trials(count=2**30))

    @property
    def curves(self) -> np.ndarray:
        return self._curves
