"""Cart-pole agents that learn a little at a time, with one of them on show."""

import collections
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxctl.core.errors import InputError
from jaxctl.core.trees import cast_reals
from jaxctl.demo.pole_parts import Playback, watch_burst
from jaxctl.engine.agents import Trials
from jaxctl.engine.checkpoints import Checkpoints
from jaxctl.engine.devices import replicate
from jaxctl.engine.online import as_learning, learn, new_agents
from jaxctl.engine.progress import Stopwatch
from jaxctl.engine.training import train
from jaxctl.learners.online.base import OnlineLearner
from jaxctl.papers.cart_pole import elman, tabular
from jaxctl.plants.base import Plant
from jaxctl.plants.cart_pole import CartPole
from jaxctl.results import runner
from jaxctl.results.loading import load_policy
from jaxctl.results.result import Result, load

# The experiment behind each learner, and its settings here.
KINDS: dict[str, tuple[Any, dict[str, int]]] = {
    "table": (tabular, {"restarts": 32, "max_trials": 2000, "map_restarts": 0}),
    "network": (elman, {"restarts": 8, "max_trials": 10_000}),
}
PUSH = 0.4
"""What a push adds to the pole's angular velocity, in rad/s."""
_TRAIL, _ARROW_FRAMES = 600, 12


def configure(kind: str, **settings: Any) -> Any:
    module, fixed = KINDS[kind]
    return module.Config(**fixed | settings)


class Record(NamedTuple):
    """How a run's agents have learned."""

    curves: np.ndarray
    """Each agent's trial lengths, with those still going; 0 for trials to come."""
    trials_per_point: int
    succeeded: np.ndarray
    agent: int
    """The one on show."""


class PoleFrame(NamedTuple):
    plant: Plant
    trail: np.ndarray
    """The last states of the agent on show, with a row of NaN before each new trial."""
    trial: int
    """The trial on show, counted from 1."""
    step: int
    stopped: bool
    """Whether the agent on show will begin no more trials."""
    pushed: int
    """The side of a recent push, or 0."""
    record: Record | None


class PoleRun:
    """Agents learn in bursts, so the steps of the one on show are computed ahead."""

    def __init__(
        self, plant: Plant, learner: OnlineLearner, restarts: int, seed: int, trials: Trials
    ) -> None:
        self.learning, self.trials = as_learning(plant, learner, trials, np.float32), trials
        self.agents = new_agents(plant, learner, restarts, seed, trials)
        self._steps, self._learning_time = np.zeros(restarts, np.int64), Stopwatch()
        self._agent = self._arrow = self._arrow_frames = 0
        self._push = 0.0
        self._trail: collections.deque[np.ndarray] = collections.deque(maxlen=_TRAIL)
        # Nothing is learned here, but compiling both ways to learn is part of preparing.
        self._skip(0)
        watch_burst(*self._burst, self._agent, self._kicks)

    @property
    def finished(self) -> bool:
        return not self._ahead and not self._can_learn().any()

    def _can_learn(self) -> np.ndarray:
        return np.asarray(self.learning.can_learn(jax.device_get(self.agents)))

    def frame(self) -> PoleFrame:
        agents = jax.device_get(self._burst[1] if self._ahead else self.agents)
        stopped = not self._ahead and not self._can_learn()[self._agent]
        trial = int(agents.trial[self._agent]) + (not stopped)
        step = int(agents.step[self._agent]) + (self._shown if self._ahead else 0)
        arrow = self._arrow if self._arrow_frames > 0 else 0
        shown = self.learning.plant, np.array(self._trail), trial, step, stopped, arrow
        return PoleFrame(*shown, self._record(agents))

    def _record(self, agents: Any) -> Record | None:
        curves, going = np.array(agents.curve), np.flatnonzero(agents.trial < self.trials.count)
        curves[going, agents.trial[going]] = agents.step[going]
        return Record(curves, 1, agents.success > 0, self._agent)

    def watch(self, agent: int) -> None:
        if agent != self._agent:
            self._agent, self._push, self._arrow = agent, 0.0, 0
            self._skip(0)

    def push(self, side: int) -> None:
        """The push takes effect at the next step shown."""
        self._push, self._arrow, self._arrow_frames = self._push + side * PUSH, side, _ARROW_FRAMES

    def advance(self, steps: int) -> None:
        """Go on by `steps` of the agent on show. A stretch too long to show is skipped through."""
        counted, self._arrow_frames = np.asarray(self.agents.live_steps), self._arrow_frames - 1
        with self._learning_time:
            if steps > _TRAIL:
                self._skip(steps - _TRAIL)
            left = min(steps, _TRAIL)
            while left > 0:
                # A burst with nothing to show counts in full, so this loop always ends.
                left -= self._play(left) or self.learning.learner.burst
        self._steps += (np.asarray(self.agents.live_steps) - counted).astype(np.int32)

    def _skip(self, steps: int) -> None:
        plant, learner = self.learning.plant, self.learning.learner
        self.agents = learn(plant, learner, self.agents, steps, self.trials)
        self._trail.clear()
        self._begin_burst()

    def _begin_burst(self) -> None:
        # A push repeats the burst, which must be the same up to the push. So the burst keeps the
        # settings that it began with.
        self._burst = replicate((self.learning, self.agents))
        self._kicks = np.zeros(self.learning.learner.burst, np.float32)
        self._ahead: list[np.ndarray] = []
        self._shown = 0
        state = np.stack(self.agents.x, -1)[self._agent]
        if not self._trail:
            self._trail.append(state)
        elif not np.array_equal(state, self._trail[-1]):
            self._trail.extend([np.full_like(state, np.nan), state])

    def _play(self, most: int) -> int:
        """Show at most so many steps of one burst, and say how many there were."""
        if not self._ahead:
            self._begin_burst()
        if self._push or not self._ahead:
            self._kicks[self._shown] += self._push
            self.agents, states, live = watch_burst(*self._burst, self._agent, self._kicks)
            self._push, self._ahead = 0.0, list(np.asarray(states)[np.asarray(live)][self._shown :])
        shown, self._ahead = self._ahead[:most], self._ahead[most:]
        self._trail.extend(shown)
        self._shown += len(shown)
        return len(shown)


class LearningRun(PoleRun):
    def __init__(self, kind: str, config: Any) -> None:
        self.kind, self.config = kind, config
        self.name = f"{config.restarts} {kind}s, {config.start} start, seed {config.seed}"
        trials = Trials(config.success_steps, config.max_trials, config.max_trials)
        super().__init__(
            config.training_plant, config.learner, config.restarts, config.seed, trials
        )

    @property
    def progress(self) -> str:
        return f"{self._steps.sum():,} steps of learning in all"

    def retune(self, config: Any) -> None:
        """Take another learning rate and discount, which compiles nothing."""
        self.config = config
        self.learning = cast_reals(self.learning.replace(learner=config.learner), np.float32)

    def save(self, folder: Path | None) -> Result:
        """Validate and test the agents as they stand, and save them as their command would."""
        module, config = KINDS[self.kind][0], self.config.replace(out=folder)
        agents, steps, seconds = (
            jax.device_get(self.agents),
            self._steps,
            self._learning_time.seconds,
        )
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


class SavedRun(PoleRun):
    """A result folder's best policy, beside the record of the agents that it was chosen from."""

    def __init__(self, folder: Path) -> None:
        plant, policy, _ = load_policy(folder)
        if not isinstance(plant, CartPole):
            raise InputError(f"the folder {folder} holds no run of the cart-pole")
        summary, arrays = load(folder)
        self.name, self._saved = f"The best policy from `jaxctl {summary['command']}`", None
        if "trial_steps" in arrays:
            self._saved = Record(
                arrays["trial_steps"],
                summary["findings"]["agents"]["trials_per_point"],
                arrays["trials_to_success"] > 0,
                int(np.argmax(arrays["validation_score"])),
            )
        super().__init__(plant, Playback(policy), 1, 0, Trials(count=2**30))

    def _record(self, agents: Any) -> Record | None:
        return self._saved
