"""An episode means the same through every interface, for any plant, horizon and tile."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from plants import Walk

import jaxctl
from jaxctl.adapters.gymnasium import Agent, PlantEnv


def leaky_step(xp, x, u, leak):
    """The level turns NaN once it has run dry, and `done` reads only the place."""
    return x[0] + u, x[1] - leak * xp.sqrt(x[1])


class Leaky(jaxctl.Plant):
    leak: float = 0.1
    edge: float = 9.0
    low: float = -0.5
    high: float = 1.0
    bounds = (-10.0, 0.0), (10.0, 2.0)

    @property
    def actions(self):
        return jaxctl.Box(self.low, self.high)

    def step(self, x, u):
        return leaky_step(jnp, x, u, self.leak)

    def cost(self, x, u, x_next):
        return x[1] + u * u

    def done(self, x):
        return abs(x[0]) > self.edge


class FailingSet(Leaky):
    done_is_goal = False

    @property
    def actions(self):
        return self.high, self.low, 0.125


class Eager(jaxctl.Policy):
    def act(self, observation):
        return self.theta[0] + self.theta[1] * observation[0]


@pytest.mark.parametrize(("kind", "horizon"), [(Leaky, 11), (FailingSet, 23)])
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 2**31))
def test_every_interface_agrees_with_the_reference(kind, horizon, tile_shape, seed):
    rng = np.random.default_rng(seed)
    # Eighths are exact in float32, so no rounding decides whether an episode ends.
    low, high = -rng.integers(1, 8) / 8, rng.integers(2, 12) / 8
    plant = kind(rng.choice([0, 0.1, 0.3]), rng.integers(1, 9) + 1 / 1024, low, high)
    theta = np.array([rng.integers(-40, 40) / 8 + 1 / 32, rng.choice([0, 1])])
    starts = np.stack([rng.integers(-24, 24, 5) / 8, rng.uniform(0.2, 2, 5)], 1)
    actions = (low, high) if kind is Leaky else list(plant.actions)
    physics = (lambda x, u: np.array(leaky_step(np, x, u, plant.leak)), plant.cost, plant.done)
    rule = plant.done_is_goal, actions, lambda x: theta[0] + theta[1] * x[0]
    expected = np.array([reference.episode(*physics, *rule, start, horizon) for start in starts]).T
    policy = Eager(theta)
    many = jaxctl.evaluate(plant, policy, starts, horizon, np.tile(theta, (64, 1)))
    found = [
        jaxctl.evaluate(plant, policy, starts, horizon),
        [column[-1] for column in many],
        jaxctl.trajectories(plant, policy, starts, horizon).episodes,
        jax.jvp(
            lambda t: jaxctl.evaluate(plant, Eager(t), starts, horizon),
            [jnp.asarray(theta)],
            [jnp.ones(2)],
        )[0],
    ]
    for episodes in found:
        np.testing.assert_allclose(np.array(episodes, float), expected, rtol=1e-4)
    mean = jaxctl.score(jaxctl.rollout_cost(plant, policy, starts, horizon), [theta])
    np.testing.assert_allclose(mean, expected[0].mean(), rtol=1e-4)
    for start, totals in zip(starts[:2], expected.T, strict=False):
        if totals[1]:
            np.testing.assert_allclose(
                in_gymnasium(plant, policy, start, horizon), totals, rtol=1e-4
            )


def in_gymnasium(plant, policy, start, horizon):
    env, agent, cost = PlantEnv(plant, horizon), Agent(plant, policy), 0
    observation = env.reset(options={"state": start})[0]
    for steps in itertools.count(1):
        observation, reward, terminated, truncated, _ = env.step(agent(observation))
        cost -= reward
        if terminated or truncated:
            return cost, steps, terminated


class Tank(jaxctl.Plant):
    """Finite for 18 steps."""

    bounds, actions = (0.0, 1.0), (0.0,)

    def reset(self, key):
        return 1.0

    def step(self, x, u):
        return x - 0.1 * jnp.sqrt(x)

    def cost(self, x, u, x_next):
        return x


@pytest.mark.parametrize(("horizon", "cost"), [(11, 6.35), (15, 6.85)])
def test_validation_ignores_what_happens_past_the_horizon(horizon, cost):
    swept = jaxctl.sweep(Tank(), restarts=1, horizon=horizon, iterations=1)
    plan = jaxctl.Plan(jaxctl.Trials(horizon), 50, 50, 2, horizon, test_steps=horizon)
    trained = jaxctl.train(Tank(), "tabular", 1, plan=plan)
    found = swept.arrays["test_cost"], trained.test_cost, -trained.validation_score
    np.testing.assert_allclose(found, cost, atol=0.005)


class Meter(Tank):
    def step(self, x, u):
        return x

    def cost(self, x, u, x_next):
        return 0.1


def test_long_totals_are_right_to_a_hundredth_of_a_percent(tile_shape):
    horizon = 10**7 if tile_shape == "cpu" else 10**5
    plan = jaxctl.Plan(max_steps=0, validation_starts=0, test_steps=10**6)
    totals = [
        jaxctl.evaluate(Meter(), "linear", [[1.0]], horizon).cost[0] / horizon,
        jaxctl.trajectories(Meter(), "linear", [[1.0]], 10**6).episodes.cost[0] / 10**6,
        jaxctl.train(Meter(), "tabular", 1, plan=plan).test_cost[0] / 10**6,
        jaxctl.score(jaxctl.rollout_cost(Meter(), "linear", 2**22, 1), [[0, 0]])[0],
    ]
    np.testing.assert_allclose(totals, 0.1, rtol=1e-4)


def test_the_car_gets_only_the_inputs_that_it_allows():
    steps = [
        jaxctl.evaluate("mountain_car", Eager([push, 0]), [[-1.1, 0]], 500).steps
        for push in (1, 50)
    ]
    assert steps[0] == steps[1] > 20


def test_a_policy_that_asks_for_nan_or_reads_past_its_theta_is_caught():
    class Root(Eager):
        def act(self, observation):
            return jnp.sqrt(self.theta[2])

    assert np.isnan(jaxctl.evaluate("mountain_car", Root([0, 0, -1]), [[0, 0]], 5).cost)
    assert "past the end" in jaxctl.check("mountain_car", policy=Root([0, 0]))[0].message
    with pytest.raises(jaxctl.InputError, match=r"Root indexes past the end.*\(2,\)"):
        jaxctl.sweep("mountain_car", policy=Root([0, 0]))


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_value_iteration_and_the_checker_do_not_depend_on_units(unit):
    class Rescaled(jaxctl.MountainCar):
        @property
        def bounds(self):
            return jax.tree.map(lambda end: unit * end, super().bounds)

        def reset(self, key):
            return self.uniform(key, *self.bounds)

        def step(self, x, u):
            return jax.tree.map(
                lambda v: unit * v, super().step(jax.tree.map(lambda v: v / unit, x), u)
            )

        def cost(self, x, u, x_next):
            return unit

        def done(self, x):
            return x.position >= self.goal * unit

    starts = reference.spec_starts(500)
    steps = [
        jaxctl.evaluate(car, jaxctl.value_iteration(car, 128), scale * starts, 500)
        .steps.mean()
        .item()
        for car, scale in ((jaxctl.MountainCar(), 1), (Rescaled(), unit))
    ]
    assert steps[1] == pytest.approx(steps[0], rel=0.002) and jaxctl.check(Rescaled()) == []


SAMPLERS = {
    "poisson": (lambda key: jax.random.poisson(key, 3.0), 3),
    "gamma": (lambda key: jax.random.gamma(key, 2.5), 2.5),
    "beta": (lambda key: jax.random.beta(key, 1.0, 3.0), 0.25),
    "binomial": (lambda key: jax.random.binomial(key, 40, 0.5), 20),
    "categorical": (lambda key: jax.random.categorical(key, jnp.zeros(5)), 2),
    "permutation": (lambda key: jax.random.permutation(key, 5)[0], 2),
    "randint": (lambda key: jax.random.randint(key, (), 0, 7), 3),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_any_sampler_works_in_noise_and_in_reset(name):
    sampler, mean = SAMPLERS[name]

    class Drawn(Meter):
        def reset(self, key):
            return 1.0 * sampler(key)

        def noise(self, key):
            return sampler(key)

        def step(self, x, u, noise):
            return 0 * x + noise

        def cost(self, x, u, x_next):
            return x

    costs = jaxctl.evaluate(Drawn(), "linear", jaxctl.draw_starts(Drawn(), 4000), 2).cost
    assert np.mean(costs) == pytest.approx(2 * mean, rel=0.04)


def test_a_key_is_a_seed_and_a_callers_mesh_is_used():
    def costs(seed):
        return jaxctl.evaluate(Walk(), "linear", np.zeros((130, 2)), 3, seed=seed).cost

    np.testing.assert_array_equal(costs(jax.random.key(7)), expected := np.array(costs(7)))
    assert not np.allclose(*map(costs, jax.random.split(jax.random.key(7))))
    for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
        with jax.set_mesh(jax.make_mesh((len(jax.devices()),), ("mine",), (kind,))):
            np.testing.assert_allclose([costs(7), jax.jit(costs)(7)], [expected] * 2, rtol=1e-6)


def test_the_command_gives_a_noisy_plants_rows_whatever_its_chunks(command, tmp_path, monkeypatch):
    jaxctl.sweep(Walk(), restarts=1, horizon=3, iterations=1, out="run", plots=False)
    np.save("starts.npy", np.zeros((300, 2)))
    arguments = "evaluate", "run", "--starts", "starts.npy", "--classes", "plants:Walk"
    whole = command(*arguments)[1]
    monkeypatch.setattr("jaxctl.cli.evaluate._CHUNK_STEPS", 1)
    assert command(*arguments)[1] == whole and len(set(whole.splitlines())) == 301


def test_a_car_with_a_cost_of_its_own_gets_a_cost_column(command, tmp_path):
    (tmp_path / "toll.py").write_text(
        "import jaxctl\nclass Toll(jaxctl.MountainCar):\n def cost(self, x, u, y): return 2.0"
    )
    jaxctl.sweep("toll.py:Toll", restarts=1, horizon=3, iterations=1, out="run", plots=False)
    np.save("starts.npy", np.zeros((1, 2)))
    out = command("evaluate", "run", "--starts", "starts.npy", "--classes", "toll.py:Toll")[1]
    assert out == "position,velocity,steps,done,cost\n0.0,0.0,3,0,6.0\n"
