"""The default searches, LQR, value iteration and `solve`, against answers from elsewhere."""

import cmaes
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.stats

import jaxctl
from benchmarks import references
from benchmarks.suite_plants import (
    DoubleIntegrator,
    Inventory,
    Linear,
    Maze,
    Quadrotor,
    RescaledQuadrotor,
)
from jaxctl.learners.search.ranks import ranks_of, weights_at
from jaxctl.sweeps.study import Study


def over_riccati(plant, policy, horizon=200):
    starts = np.asarray(jaxctl.draw_starts(plant, 256, seed=7))
    return jaxctl.evaluate(plant, policy, starts, horizon).cost.mean() / references.riccati(
        plant, starts
    )


@pytest.mark.parametrize("count", [7, 300])
def test_ranks_are_scipys_and_equals_share_their_weight(count):
    rng = np.random.default_rng(count)
    costs, steps = rng.integers(4, size=(2, count))
    ranks = ranks_of(np.where(costs == 3, np.nan, costs).astype(np.float32), steps)
    np.testing.assert_array_equal(ranks, scipy.stats.rankdata(4 * costs + steps) - 1)
    np.testing.assert_allclose(weights_at(np.arange(count), ranks), ranks, 1e-5)


def test_one_update_of_cmaes_is_the_cmaes_packages(float64):
    ours, theirs = jaxctl.CMAES(0.7, population=12), cmaes.CMA(np.ones(5), 0.7, population_size=12)
    state = ours.init(jaxctl.core.randomness.to_key(np.uint32([1, 2])), jnp.ones(5))
    thetas = ours.ask(state)
    # Centred, so that the first move is short: the two judge a long one differently.
    costs = (np.arange(1, 6) * (thetas - 1) ** 2).sum(1)
    now = ours.tell(state, costs, thetas).now
    theirs.tell(list(zip(np.asarray(thetas), np.asarray(costs), strict=True)))
    np.testing.assert_allclose(now.mean, theirs.mean, 1e-10)
    np.testing.assert_allclose(now.step, theirs._sigma, 1e-8)
    np.testing.assert_allclose(now.covariance, theirs._C, 1e-6)


def ellipsoid(theta):
    return jnp.sum((10 ** jnp.linspace(0, 2, len(theta)) * (theta - 1)) ** 2)


@pytest.mark.parametrize(
    ("learner", "size", "iterations"),
    [(jaxctl.CMAES(1.0, 10), 8, 450), (jaxctl.CMAES(1.0, 32), 300, 2500), ("qsgd", 8, 300)],
)
def test_an_ill_conditioned_bowl_is_solved(learner, size, iterations):
    found = jaxctl.search(jaxctl.function_cost(ellipsoid, np.zeros(size)), learner, 3, iterations)
    np.testing.assert_allclose(found.theta, 1, atol=0.01)


def test_cmaes_keeps_to_its_bounds_and_restarts_out_of_a_local_minimum():
    def wavy(theta):
        return jnp.sum((theta - 3) ** 2 / 20 - jnp.cos(2 * np.pi * theta))

    def best(**changes):
        learner = jaxctl.CMAES(1.0, 6, high=2.0, **changes)
        return jaxctl.search(jaxctl.function_cost(wavy, np.zeros(1)), learner, 32, 1500).theta

    assert np.allclose(best(), 2, atol=0.01) and not np.allclose(best(restart=False), 2, atol=0.01)


@pytest.mark.parametrize("learner", ["qsgd", "cmaes", "backprop"])
def test_a_default_search_reaches_riccati_in_any_unit(learner):
    for plant in (DoubleIntegrator(), DoubleIntegrator(unit=1e3, price=1e-6)):
        found = jaxctl.search(jaxctl.rollout_cost(plant, "linear", 16, 100), learner, 1, 200)
        assert over_riccati(plant, jaxctl.LinearPolicy(found.theta[0])) < 1.02


def test_the_default_qsgd_leaves_a_local_optimum_that_a_lone_search_stays_in():
    def two_wells(theta):
        return jnp.minimum(jnp.sum(theta**2), jnp.sum((theta - 1) ** 2) - 1.5)

    def ends(learner):
        return jaxctl.search(jaxctl.function_cost(two_wells, np.zeros(2)), learner, 8, 100).theta

    np.testing.assert_allclose(ends("qsgd"), 1, atol=0.01)
    # The better well lies outside this ball, and its edge is no better than the middle.
    np.testing.assert_allclose(ends(jaxctl.QSGD(radius=0.1)), 0, atol=0.01)
    np.testing.assert_allclose(ends(jaxctl.QSGD(probes_per_update=8)), 0, atol=0.01)


def test_a_default_sweep_balances_the_double_pole_from_one_start_an_update():
    arrays = jaxctl.sweep("double_pole", restarts=3, horizon=300, test_starts=8).arrays
    assert arrays["test_steps"].tolist() == [300] * 3
    assert arrays["live_steps"].max() <= 200 * 64 * 300


def test_a_sweep_begins_at_the_hover_however_wide_the_range_of_thrust():
    for plant in (Quadrotor(), RescaledQuadrotor()):
        first = Study(plant).trainer(0, np.dtype(np.float32)).objective.policy.for_plant(plant)
        np.testing.assert_allclose(first.act(np.zeros(6)), 0.5 * 9.81 / 2, rtol=1e-5)


def test_longer_survival_wins_where_every_episode_fails():
    found = jaxctl.search(jaxctl.rollout_cost("cart_pole", "linear", 2, 3000), "qsgd", 2, 30)
    assert found.cost.tolist() == [0, 0]


def test_lqr_is_scipys_and_finds_the_hover():
    plant = Linear.random(0, states=5, inputs=2, radius=1.1)
    a, b, q, r = plant.matrices()
    for found, true in zip(jaxctl.linearize(plant, np.zeros(5), [0, 0]), (a, b), strict=True):
        np.testing.assert_allclose(found, true, 1e-9)
    for policy, effort in ((jaxctl.lqr(plant), r), (jaxctl.lqr(plant, q, 5.0), 5 * r)):
        future = scipy.linalg.solve_discrete_are(a, b, q, effort)
        gain = np.linalg.solve(effort + b.T @ future @ b, b.T @ future @ a)
        np.testing.assert_allclose(policy.gain, gain, 1e-5)
        np.testing.assert_allclose(policy.act(0.1 * plant.units), -0.1 * gain @ plant.units, 1e-4)
    np.testing.assert_allclose(jaxctl.lqr(Quadrotor()).u, 0.5 * 9.81 / 2)
    with pytest.raises(jaxctl.InputError, match=r"does not show (angular_)?velocity"):
        jaxctl.lqr(jaxctl.CartPole(velocities=False))


def test_value_iteration_takes_a_box_and_grows_its_mesh():
    policy = jaxctl.value_iteration(DoubleIntegrator(), 129)
    assert over_riccati(DoubleIntegrator(), policy) < 1.02 and policy.mesh.high[0] > 1.2


def test_value_iteration_refuses_a_policy_that_leaves_every_mesh():
    class Runaway(jaxctl.Plant):
        bounds, actions = (-1.0, 1.0), (-0.1, 0.1)

        def step(self, x, u):
            return 1.2 * x + u

        def cost(self, x, u, x_next):
            return jnp.minimum(x**2, 1)

    with pytest.raises(jaxctl.InputError, match="leave the mesh along x"):
        jaxctl.value_iteration(Runaway(), 33, discount=0.9)


@pytest.mark.parametrize(("rent", "expected"), [(0.0, 0), (0.01, 8)])
def test_value_iteration_never_arrives_only_where_waiting_is_free(rent, expected):
    class Corridor(jaxctl.Plant):
        bounds, actions = (0, 8), (0, 1)

        def reset(self, key):
            return 0

        def step(self, x, u):
            return jnp.minimum(x + u, 8)

        def cost(self, x, u, x_next):
            return jnp.maximum(u, rent)

        def done(self, x):
            return x == 8

    assert jaxctl.value_iteration(Corridor()).cost_to_go(0) == pytest.approx(expected)


def test_value_iteration_is_exact_on_integers_and_averages_noise():
    assert jaxctl.value_iteration(Maze()).cost_to_go((0, 0)) == 4 * 9
    policy, stocks = jaxctl.value_iteration(Inventory()), np.arange(21.0)
    orders = jaxctl.trajectories(Inventory(), policy, stocks, 1).inputs[:, 0]
    assert references.inventory(100, np.asarray(orders)) < 1.01 * references.inventory(100)


@pytest.mark.parametrize("name", ["mlp", "recurrent", "pid"])
@pytest.mark.lengthy
def test_a_saved_policy_learns_and_is_the_same_controller_on_other_ranges(name, tmp_path):
    run = {"policy": name, "horizon": 50, "iterations": 100, "starts": 8, "plots": False}
    jaxctl.sweep(DoubleIntegrator(), "cmaes", restarts=1, out=tmp_path, **run)
    plant, policy, _ = jaxctl.load_policy(tmp_path, DoubleIntegrator)
    assert over_riccati(plant, policy, 50) < 1.1
    wider = type(
        "Wider", (DoubleIntegrator,), {"bounds": jax.tree.map(lambda v: 3 * v, plant.bounds)}
    )
    here, there = (jaxctl.trajectories(p, policy, [[1, 1]], 9) for p in (plant, wider(limit=99)))
    np.testing.assert_allclose(here.inputs, there.inputs, 1e-5)


def test_a_pid_policy_is_the_textbooks():
    gains = {"bias": [0.0], "proportional": [[0.2]], "integral": [[0.4]], "derivative": [[0.01]]}
    ranges = {"observation_range": jaxctl.Box(-1.0, 3.0), "actions": jaxctl.Box(-5.0, 5.0)}
    policy, errors = (
        jaxctl.PIDPolicy(
            jax.tree.map(np.array, gains, is_leaf=lambda v: type(v) is list), **ranges
        ),
        [1.0, 2.0, -1.0],
    )
    inputs = jax.lax.scan(policy.step, policy.begin(errors[0]), jnp.array(errors))[1]
    terms = 0.2 * np.array(errors) + 0.02 * np.cumsum(errors) + 0.1 * np.diff(errors, prepend=1)
    np.testing.assert_allclose(inputs, 5 * terms / 2, 1e-5)


def test_solve_proves_lqr_best_on_a_linear_plant_and_repeats_without_compiling(compiles):
    plant = Linear.random(1, states=3, inputs=1, radius=0.98)
    solution = jaxctl.solve(plant, 200)
    assert over_riccati(plant, solution.policy) < 1.001 and "LQR *" in repr(solution)
    assert len(solution.result.summary["findings"]["candidates"]) == 2
    compiles.clear()
    assert repr(jaxctl.solve(plant, 200)) == repr(solution) and compiles == []


@pytest.mark.lengthy
def test_solve_swings_the_pendulum_up_resumes_and_saves(command, interrupt):
    words = "solve", "pendulum", "--horizon", 200, "--effort", 0.05, "--out"
    status, printed, _ = command(*words, "whole")
    assert status == 0 and "doing nothing" in printed and "value iteration *" in printed
    interrupt(6)
    assert command(*words, "resumed", "--no-plots")[0] == 130
    assert command(*words, "resumed", "--no-plots")[0] == 0
    np.testing.assert_equal(jaxctl.load("resumed").arrays, jaxctl.load("whole").arrays)
    plant, policy, horizon = jaxctl.load_policy("whole")
    assert (
        jaxctl.evaluate(plant, policy, jaxctl.draw_starts(plant, 2000, 9), horizon).cost.mean()
        < 150
    )
    assert command("export", "whole", "--out", "swing.h")[0] == 0


@pytest.mark.slow
def test_solve_balances_the_double_pole_without_velocities():
    plant = jaxctl.DoublePole(velocities=False)
    policy = jaxctl.solve(plant, 1000).policy
    assert not jaxctl.evaluate(plant, policy, jaxctl.draw_starts(plant, 1), 100_000).done[0]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"cost": lambda self, x, u, y: 1.0}, "objective is flat"),
        ({"done": lambda self, x: x.position > 1e9}, "No policy reached the goal"),
        ({"cost": lambda self, x, u, y: u**2}, "no policy beat the first"),
    ],
)
def test_a_run_that_learned_nothing_says_why(changes, words):
    with pytest.warns(UserWarning, match=words):
        jaxctl.sweep(
            type("Dull", (DoubleIntegrator,), changes)(), restarts=2, horizon=5, iterations=10
        )
