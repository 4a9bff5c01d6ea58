import math
import random
import re
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest
from plants import Walk, with_nan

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


@pytest.mark.slow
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
        return 1 + u * 0.1


@pytest.mark.parametrize(
    "plant", [Good(), "mountain_car", "cart_pole", "acrobot", "pendulum", "swing_up", "double_pole"]
)
def test_sound_plants_pass_the_checker(plant):
    assert jaxctl.check(plant) == []


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"step": lambda self, x, u: x._replace(speed=jnp.ones(2))}, r"error: step changes.*\[2\]"),
        ({"cost": lambda self, x, u, y: 1}, "warning: no input changed the cost.*make sure"),
        (
            {"observation_bounds": (Point(-1, -1e9), Point(1, 1e9))},
            r"warning: the bounds of speed are -1e\+09.*narrow them",
        ),
        ({"step": lambda self, x, u: tuple(x)}, "error: step changes"),
        (
            {"step": lambda self, x, u: x if u > 0 else Point(*x)},
            r"step uses a Python if.*test_own_plants.py, line",
        ),
        ({"cost": lambda self, x, u, y: math.sin(u)}, "error: cost uses NumPy, math"),
        ({"cost": lambda self, x, u, y: jnp.array(x)}, "error: cost must give one"),
        ({"cost": lambda self, x, u, y: jnp.sqrt(x.place)}, "error: cost gives NaN.*place = -"),
        ({"cost": lambda self, x, u, y: random.random() * u}, "error: .*outside JAX"),
        (
            {"step": lambda self, x, u: Point(jnp.sqrt(x.place + 1) - 1.5, x.speed)},
            "warning: random inputs give NaN",
        ),
        ({"done_is_goal": False, "done": lambda self, x: x.place > 1}, "warning: failing costs"),
        (
            {"__post_init__": lambda self: object.__setattr__(self, "k", 1 / self.push)},
            "error: k .*property",
        ),
        ({"cost": jaxctl.Plant.cost}, "error: cost is missing"),
        ({"done": lambda self, x: x.place}, "error: done must give one bool"),
        ({"done": lambda self, x: x.place < 5}, "error: every start"),
        ({"reset": lambda self, key: Point(0.0, 2.0)}, "error: .*outside the bounds: speed = 2"),
        (
            {"bounds": (Point(-1, 1), Point(1, 1))},
            "error: bounds of speed are 1 to 1, but must be finite",
        ),
        (
            {"observe": lambda self, x: x.place**3 - x.place / 2 + 3 * (1 - x.speed**2)},
            "error: the observation x reaches .*write that property",
        ),
        (
            {"observation_bounds": (Point(-1, -0.5), Point(1, 0.5))},
            "error: .*speed reaches .*-0.5 to 0.5; widen",
        ),
        ({"bounds": (Point(-1, -3.4e38), Point(1, 3.4e38))}, "error: bounds of speed are -3.4e"),
        ({"cost": lambda self, x, u, y: jnp.sin(u)}, "speed: .*jaxctl.trig.sin"),
    ],
)
def test_the_checker_names_each_mistake(changes, words):
    (finding,) = jaxctl.check(type("Slip", (Good,), changes)())
    assert re.search(words, str(finding)), finding


def test_the_checker_sees_a_nan_constant_and_a_slow_state():
    assert jaxctl.check(with_nan(Good(), "push")) == [("error", "push is NaN")]
    assert [finding.kind for finding in jaxctl.check(Walk(), np.float64)] == ["speed"]


def test_a_subclass_may_change_a_default_without_annotating_it():
    class Strong(jaxctl.MountainCar):
        force, dynamics = 0.5, "gymnasium"

    assert (Strong().force, Strong().dynamics, Strong(force=2).force) == (0.5, "gymnasium", 2)
    assert jaxctl.check(Strong()) == []


def test_an_overflow_is_not_an_arrival():
    changes = {
        "step": lambda self, x, u: Point(1 / (u - u), x.speed),
        "done": lambda self, x: x.place > 1,
    }
    episodes = jaxctl.evaluate(
        type("Wild", (Good,), changes)(), jaxctl.LinearPolicy([1, 0, 0]), [[0, 0]], 5
    )
    assert np.isnan(episodes.cost[0]) and not episodes.done[0]


def test_the_optimal_policy_sees_the_state_whatever_the_plant_shows():
    class Blurred(jaxctl.MountainCar):
        def observe(self, x):
            return (x.position,)

    starts = jaxctl.region_starts()
    costs = [
        jaxctl.evaluate(car, jaxctl.value_iteration(car, 64), starts, 500).cost
        for car in (Blurred(), jaxctl.MountainCar())
    ]
    np.testing.assert_array_equal(*costs)


class Gains(NamedTuple):
    state: float
    input: float


class Rich(jaxctl.Plant):
    matrix: np.ndarray = np.array([[1.0, 0.1], [0.0, 1.0]])
    gains: Gains = Gains(1.0, 0.1)
    extras: dict = {"push": 0.1}  # noqa: RUF012
    mode: str | None = jaxctl.static(default=None)
    bounds, actions = (-np.ones(2), np.ones(2)), jaxctl.Box(-1.0, 1.0)

    def step(self, x, u):
        return 2 * self.matrix @ x / 2 + jnp.array([0, self.extras["push"]]) * u

    def cost(self, x, u, x_next):
        return self.gains.state * x @ x + self.gains.input * u**2 + (self.mode == "dear")


def test_a_plant_loads_as_it_was_swept_and_its_policy_keeps_its_ranges(tmp_path):
    plant = Rich(np.array([[0.9, 0.1], [0, 0.9]]), Gains(2.0, 0.5), {"push": 0.2}, "dear")
    jaxctl.sweep(plant, restarts=1, horizon=9, iterations=5, out=tmp_path, plots=False)
    loaded, policy, _ = jaxctl.load_policy(tmp_path, Rich)
    ours, theirs = (jaxctl.evaluate(each, policy, [[1, 0]], 9).cost for each in (loaded, plant))
    assert ours == theirs > 9
    stronger = type("Rich", (Rich,), {"actions": jaxctl.Box(-2.0, 2.0)})
    assert jaxctl.evaluate(*jaxctl.load_policy(tmp_path, stronger)[:2], [[1, 0]], 9).cost == ours
    with pytest.raises(jaxctl.InputError, match="bounds or actions"):
        jaxctl.load_policy(tmp_path, type("Rich", (Rich,), {"actions": (-1.0, 0.0, 1.0)}))
