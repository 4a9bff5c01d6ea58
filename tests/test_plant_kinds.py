"""Plants with integers, dataclasses, differential equations, random constants and dead time."""

import dataclasses
import math

import flax.struct
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
from conftest import ROOT

import jaxctl
from jaxctl.adapters.gymnasium import Agent, PlantEnv


@dataclasses.dataclass
class Plain:
    stock: int
    open: bool
    mood: float


Flax = flax.struct.dataclass(type("Flax", (), {"__annotations__": Plain.__annotations__}))


def shop(make):
    def parts(x):
        return x if isinstance(x, dict) else vars(x)

    class Shop(jaxctl.Plant):
        """One item sells at each step. The best is to hold three."""

        bounds = make(stock=0, open=False, mood=None), make(stock=9, open=True, mood=None)
        actions = range(3)

        def reset(self, key):
            return make(stock=jax.random.randint(key, (), 0, 10), open=True, mood=0)

        def observe(self, x):
            return parts(x)["stock"], parts(x)["open"]

        def step(self, x, u):
            stock, mood = jnp.clip(parts(x)["stock"] + u - 1, 0, 9), parts(x)["mood"] + 0.5
            return make(stock=stock, open=~parts(x)["open"], mood=mood)

        def cost(self, x, u, x_next):
            return jnp.abs(jnp.arange(10.0) - 3)[parts(x_next)["stock"]]

    return Shop()


@pytest.mark.parametrize("make", [dict, Plain, Flax])
def test_integers_and_booleans_stay_so_in_any_container(make):
    plant = shop(make)
    assert dict(zip(plant.variable_names, plant.whole_numbers, strict=True)) == {
        "stock": True,
        "open": True,
        "mood": False,
    }
    start = [{"stock": 7, "open": 1, "mood": 0}[name] for name in plant.variable_names]
    assert jaxctl.evaluate(plant, jaxctl.LinearPolicy([-1, 0, 0]), [start], 3).cost[0] == 3 + 2 + 1
    with pytest.raises(jaxctl.InputError, match=r"stock is 7\.5, but must be a whole"):
        jaxctl.evaluate(plant, "linear", [[7.5 if v == 7 else v for v in start]], 3)


def test_an_integer_plant_passes_learns_is_saved_and_plays(tmp_path):
    plant = shop(Plain)
    assert jaxctl.check(plant) == []
    run = {"horizon": 10, "iterations": 20_000, "out": tmp_path, "plots": False}
    jaxctl.sweep(plant, "tabular", restarts=2, **run)
    _, policy, _ = jaxctl.load_policy(tmp_path, type(plant))
    assert policy.grid.shape == (10, 2)
    env, agent = PlantEnv(plant), Agent(plant, policy)
    seen, _ = env.reset(options={"state": [7, 1, 0]})
    rewards = []
    for _ in range(6):
        seen, reward, *_ = env.step(agent(seen))
        rewards.append(reward)
    assert rewards == [-3, -2, -1, 0, 0, 0]


class Wheel(jaxctl.Plant):
    bounds, actions = ({"angle": 0, "day": 1}, {"angle": 360, "day": 7}), (0, 100)
    periodic = ("angle", "day")

    def reset(self, key):
        return {"angle": 0.0, "day": 1}

    def step(self, x, u):
        return {"angle": x["angle"] + u, "day": x["day"] + 1}

    def cost(self, x, u, x_next):
        return x_next["angle"]


def test_periodic_variables_wrap():
    states = jaxctl.trajectories(Wheel(), jaxctl.LinearPolicy([1, 0, 0]), [[200, 6]], 3).states[0]
    np.testing.assert_allclose(states, [[200, 6], [300, 7], [40, 1], [140, 2]], atol=1e-4)
    with pytest.raises(jaxctl.InputError, match="did you mean angle"):
        jaxctl.evaluate(type("W", (Wheel,), {"periodic": ("angel",)})(), "linear", [[0, 1]], 1)


class Spring(jaxctl.ContinuousPlant):
    bounds, actions, positions = (-np.ones(2), np.ones(2)), jaxctl.Box(-1, 1), ("x0",)

    def derivative(self, x, u):
        return jnp.array([x[1], u - x[0]])

    def cost(self, x, u, x_next):
        return x[0] ** 2


@pytest.mark.parametrize(("integrator", "order"), [("rk4", 4), ("euler", 1), ("semi_implicit", 1)])
def test_each_integrator_has_its_order(integrator, order, float64):
    def error(substeps):
        plant = Spring(time_step=1.0, substeps=substeps, integrator=integrator)
        return np.linalg.norm(
            plant.step(np.array([1.0, 0]), 0.0) - np.array([math.cos(1), -math.sin(1)])
        )

    assert math.log2(error(32) / error(64)) == pytest.approx(order, abs=0.05)


def test_semi_implicit_euler_keeps_a_springs_energy_and_euler_does_not():
    def radius(integrator):
        plant = Spring(time_step=100.0, substeps=1000, integrator=integrator)
        return jnp.linalg.norm(plant.step(jnp.array([1.0, 0]), 0.0))

    assert 0.94 < radius("semi_implicit") < 1.06 < 100 < radius("euler")


def test_a_start_on_which_diffrax_gives_up_costs_only_its_own_episode():
    diffrax = pytest.importorskip("diffrax")
    solver = diffrax.Heun()

    class Decay(jaxctl.Plant):
        bounds, actions = ((0.0, 0.0), (1.0, 1e9)), (0.0,)

        def step(self, x, u):
            term, control = (
                diffrax.ODETerm(lambda t, y, k: -k * y),
                diffrax.PIDController(1e-5, 1e-7),
            )
            solved = diffrax.diffeqsolve(
                term, solver, 0, 0.1, None, x[0], x[1], stepsize_controller=control
            )
            return solved.ys[0], x[1]

        def cost(self, x, u, x_next):
            return x_next[0]

    costs = jaxctl.evaluate(Decay(), "linear", [[1, 1], [1, 1e9], [1, 2]], 2).cost
    expected = [math.exp(-0.1) + math.exp(-0.2), np.nan, math.exp(-0.2) + math.exp(-0.4)]
    np.testing.assert_allclose(costs, expected, 1e-4)
    solver = diffrax.Kvaerno3()
    jax.clear_caches()
    costs = jaxctl.evaluate(Decay(), "linear", [[1, 1], [1, 1e4]], 2).cost
    np.testing.assert_allclose(costs, [expected[0], 0], atol=1e-3)


class Tank(jaxctl.Plant):
    gain: float = 1.0
    bounds, actions = (-9.0, 9.0), jaxctl.Box(0.25, 1.0)

    def step(self, x, u):
        return x + self.gain * u

    def cost(self, x, u, x_next):
        return u


FULL = jaxctl.LinearPolicy([1, 0])


@pytest.mark.parametrize("steps", [0, 2, 40])
def test_a_delayed_input_acts_and_costs_later(steps):
    paths = jaxctl.trajectories(jaxctl.Delayed(Tank(), steps), FULL, [[0.0]], 45)
    applied = np.where(np.arange(45) < steps, 0.25, 1)
    np.testing.assert_allclose(np.diff(paths.states[0, :, 0]), applied)
    assert paths.episodes.cost[0] == applied.sum()


@pytest.mark.parametrize("outer", ["randomized", "delayed"])
def test_a_random_constant_is_uniform_fixed_for_an_episode_and_unseen(outer):
    ranges = {"gain": (1, 3)}
    plant = jaxctl.Randomized(jaxctl.Delayed(Tank(), 1), ranges)
    if outer == "delayed":
        plant = jaxctl.Delayed(jaxctl.Randomized(Tank(), ranges), 1)
    assert jaxctl.Box(*plant.observation_bounds).size == 1
    for starts in (np.zeros((4000, 1)), jaxctl.draw_starts(plant, 4000)):
        gains = np.diff(jaxctl.trajectories(plant, FULL, starts, 3).states[:, 1:, 0])
        np.testing.assert_allclose(gains[:, 0], gains[:, 1], atol=1e-5)
        np.testing.assert_allclose(np.quantile(gains, [0, 0.25, 0.5, 1]), [1, 1.5, 2, 3], atol=0.06)


@pytest.mark.parametrize(
    ("ranges", "words"),
    [
        ({"mas": (1, 2)}, "did you mean mass"),
        ({"mass": (-1, 2)}, "mass must be above 0"),
        ({"mass": (2, 1)}, "must ascend"),
        ({"mass": 2}, r"must be \(low, high\)"),
    ],
)
def test_a_bad_range_is_refused(ranges, words):
    with pytest.raises(jaxctl.InputError, match=words):
        jaxctl.Randomized("pendulum", ranges)


@pytest.mark.lengthy
def test_wrappers_are_named_swept_and_saved_from_a_file(command, tmp_path):
    (tmp_path / "late.toml").write_text("""
        horizon = 100
        iterations = 30
        restarts = 2
        [plant]
        name = "delayed"
        plant = {name = "randomized", plant = "cart_pole", ranges = {pole_mass = [0.1, 0.5]}}
        [axes]
        plant.steps = [0, 30]
    """)
    assert command("sweep", "late.toml", "--out", "late", "--no-plots")[0] == 0
    costs = jaxctl.load("late").arrays["test_cost"]
    assert costs[0].max() < 0.01 < 0.99 < costs[1].min()
    (tmp_path / "starts.csv").write_text("position,velocity,angle,angular_velocity\n0,0,0.01,0\n")
    assert (
        command("evaluate", "late", "--starts", "starts.csv")[1]
        .splitlines()[1]
        .endswith("100,0,0.0")
    )
    assert command("animate", "late", "--horizon", 5)[0] == 0


@pytest.mark.lengthy
def test_the_pid_example_is_short_and_tracks(python):
    path = ROOT / "examples/pid_loop.py"
    assert len(list(filter(None, path.read_text().splitlines()[1:]))) <= 20
    # Dead time alone costs 5 x 1 + 2 x 5 x 1.5^2, and doing nothing costs 225.
    assert 27.5 < float(python(path).split()[-1]) < 45


def test_the_continuous_car_is_gymnasiums():
    env, policy = gymnasium.make("MountainCarContinuous-v0"), jaxctl.LinearPolicy([0.1, 0, 3])
    start, _ = env.reset(seed=0)
    paths = jaxctl.trajectories("continuous_car", policy, [start], 999)
    total = 0
    for step in range(paths.episodes.steps[0]):
        env.unwrapped.state = np.array(paths.states[0, step])
        seen, reward, terminated, *_ = env.step([float(paths.inputs[0, step])])
        np.testing.assert_allclose(seen, paths.states[0, step + 1], atol=1e-6)
        total += reward
    assert terminated and paths.episodes.cost[0] == pytest.approx(-total, rel=1e-5)


def test_the_swing_up_follows_its_published_equations(float64):
    x, v, t, w, force = 0.3, -1.0, 2.0, 3.0, 7.0
    s, c, m, total, pole = math.sin(t), math.cos(t), 0.5, 1.0, 0.6
    cart = (-2 * m * pole * w**2 * s + 3 * m * 9.82 * s * c + 4 * force - 0.4 * v) / (
        4 * total - 3 * m * c**2
    )
    spin = -3 * m * pole * w**2 * s * c + 6 * total * 9.82 * s + 6 * (force - 0.1 * v) * c
    after = np.array([x, v, t, w]) + 0.01 * np.array(
        [v, cart, w, spin / (4 * pole * total - 3 * m * pole * c**2)]
    )
    paths = jaxctl.trajectories(
        "swing_up", jaxctl.LinearPolicy([0.7, 0, 0, 0, 0, 0]), np.array([[x, v, t, w]]), 1
    )
    np.testing.assert_allclose(paths.states[0, 1], after, 1e-9)
    reward = (math.cos(after[2]) + 1) / 2 * math.cos(math.pi * after[0] / 4.8)
    assert paths.episodes.cost[0] == pytest.approx(-reward)


def test_the_double_pole_follows_its_published_equations(float64):
    mass, half = np.array([0.1, 0.01]), np.array([0.5, 0.05])

    def rates(_, x):
        t, w = x[2::2], x[3::2]
        a = 2e-6 * w / (mass * half) - 9.8 * np.sin(t)
        push = (
            4
            - 5e-4 * np.sign(x[1])
            + np.sum(mass * half * w**2 * np.sin(t) + 0.75 * mass * a * np.cos(t))
        )
        cart = push / (1 + np.sum(mass * (1 - 0.75 * np.cos(t) ** 2)))
        return [x[1], cart, *np.stack([w, -0.75 * (cart * np.cos(t) + a) / half], 1).ravel()]

    start, plant = np.array([0.1, 0.5, 0.07, -0.2, -0.1, 1.0]), jaxctl.DoublePole()
    exact = scipy.integrate.solve_ivp(rates, (0, 0.02), start, rtol=1e-10, atol=1e-12).y[:, -1]
    np.testing.assert_allclose(plant.step(plant.to_state(start), 4.0), exact, atol=1e-5)


@pytest.mark.parametrize("size", [20, 100])
def test_a_linear_policy_on_a_long_vector_is_a_dot_product(size):
    class Chain(jaxctl.Plant):
        bounds, actions = (np.zeros(size), np.full(size, 2.0)), jaxctl.Box(-99.0, 99.0)

        def step(self, x, u):
            return x

        def cost(self, x, u, x_next):
            return u

    rng = np.random.default_rng(0)
    thetas, starts = rng.normal(0, 0.02, (70, size + 1)), rng.uniform(0, 2, (3, size))
    expected = 99 * (thetas[:, :1] + thetas[:, 1:] @ (starts - 1).T)
    costs = jaxctl.evaluate(Chain(), "linear", starts, 1, thetas).cost
    np.testing.assert_allclose(costs, expected, atol=1e-4)


class Filling(jaxctl.Plant):
    bounds, actions = ({"level": 0.0, "age": 0.0}, {"level": 9.0, "age": 9.0}), (1.0,)

    def step(self, x, u):
        x["level"] += u
        return x

    def cost(self, x, u, x_next):
        return x_next["level"] - x["level"]


class Day(jaxctl.ContinuousPlant):
    bounds, actions = ({"heat": 0.0, "hour": 0}, {"heat": 9.0, "hour": 23}), (1.0,)
    periodic = ("hour",)

    def reset(self, key):
        return {"heat": 0.0, "hour": 0}

    def derivative(self, x, u):
        return {"heat": u, "hour": 0}

    def after_step(self, x):
        return x | {"hour": x["hour"] + 1}

    def cost(self, x, u, x_next):
        return x_next["hour"]


def test_a_step_that_changes_its_state_in_place_leaves_the_old_one_to_the_cost():
    assert jaxctl.evaluate(Filling(), jaxctl.LinearPolicy(), [[0, 0]], 3).cost == 3


def test_a_rate_of_zero_keeps_an_integer_whole():
    assert jaxctl.evaluate(Day(), jaxctl.LinearPolicy(), [[0, 22]], 2).cost == 23 + 0


@pytest.mark.parametrize(
    ("base", "members", "words"),
    [
        (Filling, {"reset": lambda self, key: (1.0, 0.0)}, "reset must give a dict"),
        (Day, {"derivative": lambda self, x, u: {"rise": u, "hour": 0}}, "a rate for each"),
        (Day, {"bounds": ({"heat": 0.0}, {"heat": 9.0})}, "wraps at its bounds"),
    ],
)
def test_a_dict_state_that_could_be_misread_is_refused(base, members, words):
    assert words in jaxctl.check(type("Mistaken", (base,), members)())[0].message


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"bounds": ({"angle": 0}, {"angle": 9}), "periodic": ()}, "missing or infinite"),
        ({"bounds": ((1, 0), (7, 360))}, "its bounds must be dicts"),
        ({"bounds": ((0, None), (1, None)), "reset": jaxctl.Plant.reset}, "write reset"),
    ],
)
def test_bounds_that_cannot_scale_a_policy_are_refused(changes, words):
    with pytest.raises(jaxctl.InputError, match=words):
        jaxctl.evaluate(
            type("Odd", (Wheel,), changes)(), jaxctl.LinearPolicy([1, 1, 1]), [[0, 1]], 1
        )


def test_backpropagation_refuses_a_set_of_inputs():
    with pytest.raises(jaxctl.InputError, match="a set of inputs has no gradient"):
        jaxctl.sweep("mountain_car", "backprop")
