"""A Mountain Car policy that trains a little at a time, or comes from a result folder."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxctl.engine import search
from jaxctl.engine.devices import replicate
from jaxctl.engine.evaluate import evaluate, trajectories
from jaxctl.errors import InputError
from jaxctl.experiments import optimum, partitions
from jaxctl.experiments.controller import load_policy
from jaxctl.experiments.regions import HELD_OUT, SIGN_V, random_starts
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.policies.base import Policy
from jaxctl.policies.energy import EnergyPolicy
from jaxctl.results.result import Result
from jaxctl.struct import cast_reals

ITERATIONS, _SLICE = 6000, 150
MAP_POINTS = 160
_HORIZON, _STARTS = 500, 5000

_begin, _continue = jax.jit(search.begin_searches), jax.jit(search.continue_searches)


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
        objective, learner = self._problem = replicate(
            cast_reals(self.config.problem(cells), np.float32)
        )
        rows = search.Rows(np.zeros(1, np.uint32), np.zeros(1, np.int32), {})
        self._searches = _begin(objective, learner, np.uint32(seed), rows)
        super().__init__(self.config.plant, objective.policy)

    @property
    def finished(self) -> bool:
        return self.curve[-1][0] >= ITERATIONS

    def advance(self) -> None:
        first, last = np.array([0, _SLICE], np.int32) + self.curve[-1][0]
        self._searches, theta = _continue(*self._problem, replicate(self._searches), first, last)
        self.policy = self.policy.replace(theta=np.asarray(theta)[0])
        self._measure(int(last))

    def save(self, folder: Path | None) -> Result:
        """The command trains the same restart again, and adds its own tests and figures."""
        return partitions.run(dataclasses.replace(self.config, out=folder))


def open_run(folder: Path) -> CarRun:
    car, policy, _ = load_policy(folder)
    if not isinstance(car, MountainCar) or car != MountainCar(car.dynamics):
        raise InputError(f"{folder} holds no run of the standard Mountain Car")
    return CarRun(car, policy)
