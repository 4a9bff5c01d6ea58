import math
import random
import re
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest
from plants import Walk

import jaxctl


def test_noise_has_its_variance_and_follows_the_seed_and_the_row():
    starts, idle = np.zeros((20_000, 2), np.float32), jaxctl.LinearPolicy()
    costs = np.asarray(jaxctl.evaluate(Walk(), idle, starts, 10).cost)
    # After t steps each of the two variables has variance t shake^2.
    assert costs.mean() == pytest.approx(2 * 0.01 * sum(range(1, 11)), rel=0.02)
    assert not np.allclose(jaxctl.evaluate(Walk(), idle, starts, 10, seed=1).cost, costs)
    np.testing.assert_allclose(
        jaxctl.trajectories(Walk(), idle, starts[:5], 10).episodes.cost, costs[:5], 1e-5
    )
    paired = jaxctl.evaluate(Walk(), idle, starts[:3], 10, np.zeros((70, 6))).cost
    np.testing.assert_allclose(paired, np.tile(costs[:3], (70, 1)), 1e-5)


def test_every_learner_learns_a_noisy_plant_with_vectors():
    learners = [
        jaxctl.TabularQ(discount=0.5, exploration=0.3, cells=5),
        jaxctl.ElmanQ(discount=0.5, window=8),
    ]
    online = jaxctl.sweep(
        Walk(), "tabular", {"learner": learners}, 4, horizon=10, iterations=30_000
    )
    searched = jaxctl.sweep(Walk(), restarts=4, horizon=10, starts=8, iterations=3000)
    idle = 10 * 2 / 3 + 2 * 0.01 * 55
    assert np.median(online.arrays["test_cost"][0]) < 0.15 * idle
    assert np.median(online.arrays["test_cost"][1]) < 0.6 * idle
    # Ten steps of noise, and what one full push leaves of a uniform start.
    assert np.median(searched.arrays["test_cost"]) == pytest.approx(
        10 * 0.02 + 2 * 0.5**3 / 3, rel=0.15
    )


def test_training_validates_and_tests_a_noisy_plant():
    plan = jaxctl.Plan(jaxctl.Trials(10, 10**6), 20_000, 5000, 4, 10, test_steps=1000)
    trained = jaxctl.train(
        Walk(), jaxctl.TabularQ(discount=0.5, exploration=0.3, cells=5), 3, plan=plan
    )
    assert np.all((trained.test_cost > 0.02 * 1000) & (trained.test_cost < 0.15 * 1000))


def test_a_linear_policy_takes_the_nearest_of_a_set_of_vectors():
    class Compass(Walk):
        actions = ((-1, 0), (0, -1), (0, 1), (1, 0))

    policy = jaxctl.LinearPolicy([0, -1, 0, 0, 0, -1])
    inputs = jaxctl.trajectories(Compass(), policy, [[0.9, 0.2], [0.1, -0.7]], 1).inputs[:, 0]
    assert inputs.tolist() == [[-1, 0], [0, 1]]


class Point(NamedTuple):
    place: float
    speed: float


class Good(jaxctl.Plant):
    push: float = 0.1
    bounds, actions = (Point(-1, -1), Point(1, 1)), (-1, 1)

    def step(self, x, u):
        return Point(x.place + x.speed, x.speed + self.push * u)

    def cost(self, x, u, x_next):
        return 1


@pytest.mark.parametrize(
    "plant", [Good(), jaxctl.MountainCar(), jaxctl.CartPole(), jaxctl.Acrobot(), jaxctl.Pendulum()]
)
def test_sound_plants_pass_the_checker(plant):
    assert jaxctl.check(plant) == []


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"step": lambda self, x, u: x._replace(speed=jnp.int32(u))}, "error: step changes.*int32"),
        ({"step": lambda self, x, u: tuple(x)}, "error: step changes"),
        (
            {"step": lambda self, x, u: x if u > 0 else Point(*x)},
            r"step uses a Python if.*test_own_plants.py, line",
        ),
        ({"cost": lambda self, x, u, y: math.sin(u)}, "error: cost uses NumPy, math"),
        ({"cost": lambda self, x, u, y: jnp.array(x)}, "error: cost must give one"),
        ({"cost": lambda self, x, u, y: jnp.sqrt(x.place)}, "error: cost gives NaN.*place = -"),
        ({"cost": lambda self, x, u, y: random.random()}, "error: .*outside JAX"),
        ({"cost": jaxctl.Plant.cost}, "error: cost is missing"),
        ({"done": lambda self, x: x.place}, "error: done must give one bool"),
        ({"done": lambda self, x: x.place < 5}, "error: every start"),
        ({"reset": lambda self, key: Point(0.0, 2.0)}, "error: .*outside the bounds: speed = 2"),
        ({"bounds": (Point(-1, 1), Point(1, 1))}, "error: bounds must be finite"),
        (
            {"observe": lambda self, x: x.place**3 - x.place / 2 + 3 * (1 - x.speed**2)},
            "error: observations fall",
        ),
        ({"cost": lambda self, x, u, y: jnp.sin(u)}, "speed: .*jaxctl.trig.sin"),
    ],
)
def test_the_checker_names_each_mistake(changes, words):
    (finding,) = jaxctl.check(type("Slip", (Good,), changes)())
    assert re.search(words, str(finding)), finding


def test_the_checker_sees_a_nan_constant_and_a_slow_state():
    assert jaxctl.check(Good(math.nan)) == [("error", "push is NaN")]
    assert [finding.kind for finding in jaxctl.check(Walk(), np.float64)] == ["speed"]
