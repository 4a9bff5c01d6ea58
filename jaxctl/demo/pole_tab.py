"""The cart-pole tab's settings, its pace and its pushes."""

import math
import time
from pathlib import Path
from typing import Any

from jaxctl.demo.pole_run import LearningRun, PoleRun, SavedRun, configure
from jaxctl.demo.tab import Settings, Tab

SPEEDS = {1: "1x", 3: "3x", 10: "10x", 100: "100x", 1000: "1000x", math.inf: "max"}
_TUNED = ("learning_rate", "discount")
_WORK_SECONDS, _PAUSE_SECONDS, _LEAST_STEPS = 0.1, 0.5, 1000


def _preset(learner: str) -> Settings:
    return {name: getattr(configure(learner), name) for name in _TUNED}


def _config(settings: Settings) -> Any:
    return configure(settings["learner"], **{n: settings[n] for n in (*_TUNED, "start", "seed")})


class PoleTab(Tab):
    defining = frozenset({"learner", "start", "seed"})

    def __init__(self) -> None:
        super().__init__(
            learner="table", start="random", seed=0, speed=1, agent=0, **_preset("table")
        )
        self._last_step = self._owed = 0.0
        self._affordable = _LEAST_STEPS

    def _check(self, changes: Settings) -> Settings:
        if "learner" in changes:
            changes = changes | _preset(changes["learner"]) | {"agent": 0}
        config = _config(self.settings | changes)
        if "agent" in changes:
            # The choice may have been made from the list of the learner before.
            return changes | {"agent": min(changes["agent"], config.restarts - 1)}
        return changes

    def _new_run(self) -> PoleRun:
        return LearningRun(self.settings["learner"], _config(self.settings))

    def _open_run(self, folder: Path) -> PoleRun:
        return SavedRun(folder)

    def _tune(self) -> None:
        # Another learner's pace could make one piece of work last for seconds.
        self._affordable = _LEAST_STEPS
        if not self.opened:
            self.run.retune(_config(self.settings))
            self.run.watch(self.settings["agent"])

    def push(self, side: int) -> None:
        """Push the pole, and set a paused one going so that the push shows."""
        self.run.push(side)
        self.resume()

    def _advance(self) -> None:
        now = time.monotonic()
        elapsed, self._last_step = now - self._last_step, now
        # The time of a pause is not made up for. Zero would give NaN at the greatest speed.
        elapsed = elapsed if 0 < elapsed < _PAUSE_SECONDS else 1e-9
        wanted = self.settings["speed"] * elapsed / self.run.learning.plant.time_step
        self._owed, steps = math.modf(min(self._owed + wanted, self._affordable))
        self.run.advance(int(steps))
        if steps == self._affordable:
            pace = _WORK_SECONDS / (time.monotonic() - now)
            self._affordable = max(_LEAST_STEPS, int(steps * min(pace, 2)))
