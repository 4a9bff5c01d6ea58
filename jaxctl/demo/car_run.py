"""A Mountain Car policy that trains a little at a time, or comes from a result folder."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxctl.core.errors import InputError
from jaxctl.engine.evaluate import evaluate, trajectories
from jaxctl.engine.search import SearchTrainer
from jaxctl.engine.trainer import Rows
from jaxctl.papers.mountain_car import optimum, partitions
from jaxctl.papers.mountain_car.policies import EnergyPolicy
from jaxctl.papers.mountain_car.regions import HELD_OUT, SIGN_V, random_starts
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.policies.base import Policy
from jaxctl.results.loading import load_policy
from jaxctl.results.result import Result

ITERATIONS, _SLICE = 6000, 150
MAP_POINTS = 160
_HORIZON, _STARTS = 500, 5000

_begin = jax.jit(SearchTrainer.begin)


@jax.jit
def _advance(trainer: SearchTrainer, rows: Rows, state: Any) -> tuple[Any, Array]:
    state = trainer.advance(rows, state, jnp.full_like(rows.numbers, _SLICE))
    return state, trainer.read(rows, state).value[0]


class CarRun:
    """One policy, beside sign(v) and the optimum on the same held-out starts."""

    def __init__(self, car: MountainCar, policy: Policy) -> None:
        self.car, self.policy = car, policy
        self._starts = random_starts(car, _STARTS, 0, HELD_OUT).astype(np.float32)
        self.optimal_cost = float(
            optimum.optimal_steps(car.dynamics, self._starts, _HORIZON).mean()
        )
        self.sign_v_cost = self._cost(EnergyPolicy(SIGN_V))
        self.curve: list[tuple[int, float]] = []
        self._measure(0)

    def _cost(self, policy: Policy) -> float:
        return float(np.mean(np.asarray(evaluate(self.car, policy, self._starts, _HORIZON).cost)))

    def _measure(self, iteration: int) -> None:
        lattice = optimum.lattice(MAP_POINTS).astype(np.float32)
        inputs = np.asarray(trajectories(self.car, self.policy, lattice, 1).inputs)
        self.inputs = inputs.reshape(MAP_POINTS, MAP_POINTS)
        self.curve.append((iteration, self._cost(self.policy)))

    def race(self, start: Any) -> list[np.ndarray]:
        """The states of this policy's episode, and of the optimal one's."""
        policies = self.policy, optimum.optimal_policy(self.car.dynamics)
        runs = [
            trajectories(self.car, policy, np.array([start], np.float32), _HORIZON)
            for policy in policies
        ]
        return [run.states[0, : run.episodes.steps[0] + 1] for run in jax.device_get(runs)]


class TrainingRun(CarRun):
    """The first restart of `jaxctl partitions --cells N`."""

    def __init__(self, cells: int, seed: int) -> None:
        self.config = partitions.Config(
            cells=(cells,), restarts=1, iterations=ITERATIONS, seed=seed
        )
        objective, learner = self.config.problem(cells)
        self._job = SearchTrainer.of(objective, learner, ITERATIONS, seed), Rows.of(np.zeros(1))
        self._state = _begin(*self._job)
        super().__init__(self.config.plant, objective.policy)

    @property
    def finished(self) -> bool:
        return self.curve[-1][0] >= ITERATIONS

    def advance(self) -> None:
        self._state, theta = _advance(*self._job, self._state)
        self.policy = self.policy.replace(theta=np.asarray(theta))
        self._measure(self.curve[-1][0] + _SLICE)

    def save(self, folder: Path | None) -> Result:
        """The command trains the same restart again, and adds its own tests and figures."""
        return partitions.run(self.config.replace(out=folder))


def open_run(folder: Path) -> CarRun:
    car, policy, _ = load_policy(folder)
    if not isinstance(car, MountainCar) or car != MountainCar(car.dynamics):
        raise InputError(f"{folder} holds no run of the standard Mountain Car")
    return CarRun(car, policy)
