"""A Mountain Car policy that trains a little at a time, or comes from a result folder."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxctl.core.errors import InputError
from jaxctl.engine.checkpoints import Checkpoints
from jaxctl.engine.evaluate import evaluate, trajectories
from jaxctl.engine.progress import Stopwatch
from jaxctl.engine.search import SearchTrainer
from jaxctl.engine.trainer import Reading, Rows
from jaxctl.papers.mountain_car import optimum, partitions
from jaxctl.papers.mountain_car.policies import EnergyPolicy
from jaxctl.papers.mountain_car.regions import HELD_OUT, SIGN_V
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.policies.base import Policy
from jaxctl.policies.partitioned import PartitionedPolicy
from jaxctl.results import runner
from jaxctl.results.loading import load_policy
from jaxctl.results.result import Result, read_summary

UPDATES, _SLICE = 6000, 150
_MAP_POINTS = 160


def configure(cells: int, seed: int) -> partitions.Config:
    checked = partitions.HELD_OUT_STARTS
    return partitions.Config(
        cells=(cells,), restarts=1, iterations=UPDATES, seed=seed, check_starts=checked
    )


class Lap(NamedTuple):
    states: np.ndarray
    arrived: bool


class CarFrame(NamedTuple):
    car: MountainCar
    regions: Any
    """The policy's `Grid` or `Mesh`, if it has one."""
    inputs: np.ndarray
    """The policy's input over the plane, as [velocity, position]."""
    curve: tuple[tuple[int, float], ...]
    """Updates so far, and the mean steps from the held-out starts. An opened run has one point."""
    sign_v_cost: float
    optimal_cost: float
    laps: tuple[Lap, ...]
    """This policy's race, and then the optimum's."""


class CarRun:
    """One policy, beside sign(v) and the optimum, on the held-out starts of `config`."""

    def __init__(self, name: str, config: partitions.Config, policy: Policy) -> None:
        self.name, self.config, self.policy = name, config, policy
        self._starts = config.starts(partitions.HELD_OUT_STARTS, HELD_OUT)
        best = optimum.optimal_steps(config.dynamics, self._starts, config.horizon)
        self._yardsticks = self._cost(EnergyPolicy(SIGN_V)), float(best.mean())
        self._curve: list[tuple[int, float]] = []
        self._laps: tuple[Lap, ...] = ()
        self._measure(0)

    @property
    def finished(self) -> bool:
        return True

    def frame(self) -> CarFrame:
        regions = self.policy.grid if isinstance(self.policy, PartitionedPolicy) else None
        shown = self.config.plant, regions, self._inputs, tuple(self._curve)
        return CarFrame(*shown, *self._yardsticks, self._laps)

    def race(self, start: Any) -> None:
        policies = self.policy, optimum.optimal_policy(self.config.dynamics)
        self._laps = tuple(self._lap(policy, start) for policy in policies)

    def _lap(self, policy: Policy, start: Any) -> Lap:
        starts = np.array([start], np.float32)
        run = jax.device_get(trajectories(self.config.plant, policy, starts, self.config.horizon))
        return Lap(run.states[0, : run.episodes.steps[0] + 1], bool(run.episodes.done[0]))

    def _cost(self, policy: Policy) -> float:
        episodes = evaluate(self.config.plant, policy, self._starts, self.config.horizon)
        return float(np.asarray(episodes.cost).mean(dtype=np.float64))

    def _measure(self, updates: int) -> None:
        """Bring all that is shown up to date with the policy."""
        lattice = optimum.lattice(_MAP_POINTS).astype(np.float32)
        inputs = np.asarray(trajectories(self.config.plant, self.policy, lattice, 1).inputs)
        self._inputs = inputs.reshape(_MAP_POINTS, _MAP_POINTS)
        self._curve.append((updates, self._cost(self.policy)))
        if self._laps:
            self.race(self._laps[0].states[0])


_begin = jax.jit(SearchTrainer.begin)


@jax.jit
def _advance(trainer: SearchTrainer, rows: Rows, state: Any, updates: int) -> tuple[Any, Reading]:
    state = trainer.advance(rows, state, jnp.full_like(rows.numbers, updates))
    return state, trainer.read(rows, state)


class TrainingRun(CarRun):
    """The first restart of `jaxctl partitions` with these settings."""

    def __init__(self, config: partitions.Config) -> None:
        (cells,), self._training = config.cells, Stopwatch()
        objective, learner = config.problem(cells)
        self._job = SearchTrainer.of(objective, learner, UPDATES, config.seed), Rows.of(np.zeros(1))
        # No updates are made here, but compiling for them is part of preparing.
        self._state, self._reading = _advance(*self._job, _begin(*self._job), 0)
        regions = "One region" if cells == 1 else f"{cells} x {cells} regions"
        super().__init__(f"{regions}, seed {config.seed}", config, objective.policy)

    @property
    def updates(self) -> int:
        return self._curve[-1][0]

    @property
    def progress(self) -> str:
        return f"{self.updates:,} updates"

    @property
    def finished(self) -> bool:
        return self.updates >= UPDATES

    def advance(self) -> None:
        with self._training:
            self._state, self._reading = _advance(*self._job, self._state, _SLICE)
            self.policy = self.policy.replace(theta=np.asarray(self._reading.value)[0])
        self._measure(self.updates + _SLICE)

    def save(self, folder: Path | None) -> Result:
        """Test the policy as it stands, and save it as its command would."""
        config, theta = self.config.replace(out=folder), np.asarray(self._reading.value)

        def compute(_: Checkpoints) -> Result:
            costs = partitions.mean_costs(config, [self.policy])
            arrays = {name: cost[None] for name, cost in costs.items()}
            arrays |= {"cells": np.array(config.cells), f"theta_{config.cells[0]}": theta}
            summary = {
                "origin": "demo",
                "updates": self.updates,
                "timing": {"run_s": self._training.seconds},
                "steps": {"live": self._reading.live_steps.to_numpy().sum()},
                "findings": partitions.assess(config, arrays),
            }
            return Result(summary, arrays)

        return runner.run_experiment("partitions", config, compute, partitions.FIGURES, [theta])


def open_run(folder: Path) -> CarRun:
    car, policy, _ = load_policy(folder)
    if not isinstance(car, MountainCar) or car != MountainCar(car.dynamics):
        raise InputError(f"the folder {folder} holds no run of the standard Mountain Car")
    summary = read_summary(folder)
    name = f"The best policy from `jaxctl {summary['command']}`"
    if summary["command"] != "partitions":
        name += ", measured on other starts than its summary"
        return CarRun(name, partitions.Config(dynamics=car.dynamics), policy)
    config = partitions.Config.from_summary(summary)
    return CarRun(name, config.replace(dtype="float32"), policy)
