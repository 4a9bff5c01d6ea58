"""The engine, on a plant with a closed form and on Mountain Car against the reference."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from plants import with_nan

import jaxctl
from jaxctl.core.jaxprs import equations
from jaxctl.engine.objectives import StartSets
from jaxctl.engine.trainer import Rows

CAR, SIGN_V = jaxctl.MountainCar(), jaxctl.EnergyPolicy((1, 0))


class Walk(jaxctl.Plant):
    """A vector state whose first entry walks to the goal, at a cost of u^2 a step."""

    goal: float = 20.0

    @property
    def bounds(self):
        return np.zeros(2), np.full(2, 20.0)

    def step(self, x, u):
        return x + u

    def cost(self, x, u, x_next):
        return u * u

    def done(self, x):
        return x[0] >= self.goal


class Stride(jaxctl.Policy):
    def act(self, observation):
        return self.theta[0]


@settings(max_examples=8)
@given(st.sampled_from([1, 3, 64, 130]), st.sampled_from([1, 77, 2100]), st.integers(1, 25))
def test_any_shape_of_job_gives_the_closed_form(policies, count, horizon):
    check_closed_form(policies, count, horizon)


def test_both_tile_shapes_give_the_closed_form(tile_shape):
    check_closed_form(5, 300, 13)
    check_closed_form(70, 7, 23)


def check_closed_form(policies, count, horizon):
    rng = np.random.default_rng(count)
    strides, starts = rng.integers(1, 5, (policies, 1)), rng.integers(0, 22, (count, 2))
    needed = np.maximum(np.ceil((20 - starts[:, 0]) / strides), 0)
    steps = np.minimum(needed, horizon)
    episodes = jaxctl.evaluate(Walk(), Stride([1]), starts, horizon, strides)
    np.testing.assert_array_equal(episodes.steps, steps)
    np.testing.assert_array_equal(episodes.cost, steps * strides**2)
    np.testing.assert_array_equal(episodes.done, needed <= horizon)
    means = jaxctl.score(jaxctl.rollout_cost(Walk(), Stride([1]), starts, horizon), strides)
    np.testing.assert_allclose(means, (steps * strides**2).mean(1), rtol=1e-6)


@jax.jit
def as_a_search_scores(objective, thetas, start_sets):
    rows, keys = (
        Rows.of(np.zeros(len(thetas)), start_sets),
        jax.random.split(jax.random.key(0), 130),
    )
    return objective.for_block(rows, 1, exploring=True)(thetas[:, None], keys).mean[:, 0]


@settings(max_examples=25)
@given(st.integers(0, 999), st.floats(0, 1))
def test_slow_policies_among_fast_ones_give_the_closed_form(seed, slow_share):
    rng = np.random.default_rng(seed)
    strides = np.where(rng.random((130, 1)) < slow_share, 2.0 ** -rng.integers(1, 6, (130, 1)), 4)
    sets, chosen = [rng.integers(0, 22, (count, 2)) for count in (9, 20)], rng.integers(0, 2, 130)
    objective = jaxctl.rollout_cost(Walk(), Stride([1]), StartSets.of(*map(np.float32, sets)), 305)
    means = [np.clip(np.ceil((20 - rows[:, 0]) / strides), 0, 305).mean(1) for rows in sets]
    expected = np.choose(chosen, means) * strides[:, 0] ** 2
    np.testing.assert_allclose(as_a_search_scores(objective, strides, chosen), expected, rtol=1e-6)


def test_packing_stragglers_changes_no_result(monkeypatch, float64):
    objective = jaxctl.rollout_cost(CAR, jaxctl.EnergyPolicy(np.zeros(2)), 12, 300)
    learner = jaxctl.energy_qsgd()

    def search():
        return jax.jit(lambda: jaxctl.search(objective, learner, 70, 6))()

    packed = search()
    monkeypatch.setattr("jaxctl.engine.objectives.packing_pays", lambda *_: False)
    jaxctl.engine.search.search_rows.clear_cache()
    jax.tree.map(np.testing.assert_array_equal, packed, search())


def test_sets_of_unequal_size_are_each_averaged_alone(tile_shape, float64):
    sets = [reference.spec_starts(count, count) for count in (3, 20, 11)]
    objective = jaxctl.rollout_cost(CAR, SIGN_V, StartSets.of(*sets), 500)
    costs = jaxctl.score(objective, [[1, -1]] * 3, np.arange(3))
    np.testing.assert_allclose(costs, [reference.energy_cost((1, -1), rows) for rows in sets])


def test_trajectories_agree_with_evaluate_and_rest_at_the_end():
    starts = reference.spec_starts(9)
    paths, episodes = (
        run(CAR, SIGN_V, starts, 60) for run in (jaxctl.trajectories, jaxctl.evaluate)
    )
    np.testing.assert_array_equal(paths.episodes, episodes)
    np.testing.assert_array_equal(np.abs(paths.inputs).sum(1), episodes.steps)
    np.testing.assert_array_equal(paths.states[:, -1, 0] >= 0.5, episodes.done)
    assert 0 < episodes.done.sum() < 9
    np.testing.assert_array_equal(paths.states[:, -1], paths.states[np.arange(9), episodes.steps])


@pytest.mark.parametrize(
    ("car", "theta", "start"),
    [
        (CAR, (np.nan, 0), (0.4, 0.07)),
        (CAR, (np.inf, 0), (0.4, 0.07)),
        (CAR, (1, 0), (0.4, np.nan)),
        (CAR, (1, 0), (np.inf, 0.07)),
        (with_nan(CAR, "gravity"), (1, 0), (0.49, 0.07)),
        (with_nan(CAR, "max_speed"), (1, 0), (0.4, 0.07)),
    ],
)
def test_nan_is_never_a_success(car, theta, start):
    policy = jaxctl.EnergyPolicy(theta)
    for episodes in (
        jaxctl.evaluate(car, policy, [start], 50),
        jaxctl.trajectories(car, policy, [start], 50).episodes,
    ):
        assert np.isnan(episodes.cost) and not episodes.done
    assert np.isnan(jaxctl.score(jaxctl.rollout_cost(car, policy, [start], 50), [theta]))


def test_a_state_that_turns_nan_on_the_way_is_flagged():
    class Sink(Walk):
        def step(self, x, u):
            return jnp.sqrt(x - u)

    episodes = jaxctl.evaluate(Sink(), Stride([1]), [[4, 4], [20, 4]], 30)
    np.testing.assert_array_equal(episodes.cost, [np.nan, 0])


def test_evaluate_composes_with_jit_vmap_scan_and_shard_map():
    starts, forces = np.float32(reference.spec_starts(40)), np.float32([0.001, 0.002])

    def cost(force):
        return jaxctl.evaluate(CAR.replace(force=force), SIGN_V, starts, 200).cost

    expected = np.stack([cost(force) for force in forces])
    assert expected[1].mean() < expected[0].mean()
    np.testing.assert_array_equal(jax.jit(jax.vmap(cost))(forces), expected)
    np.testing.assert_array_equal(jax.lax.map(cost, forces), expected)
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("mine",))
    split = jax.sharding.PartitionSpec("mine")
    own = jax.shard_map(jax.vmap(cost), mesh=mesh, in_specs=split, out_specs=split, check_vma=False)
    np.testing.assert_array_equal(jax.jit(own)(forces), expected)


def test_starts_that_sit_on_one_device_are_accepted():
    starts = jax.device_put(np.float32([[0.4, 0.07]]), jax.devices()[-1])
    assert jaxctl.evaluate(CAR, SIGN_V, starts, 10).steps == 2


def test_float32_starts_keep_float32_in_64_bit_mode(float64):
    found = jaxctl.train_histograms(jaxctl.energy_qsgd(), np.float32(jaxctl.region_starts(2)), 4)
    assert found.uniform_theta.dtype == found.uniform_cost.dtype == np.float32


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: jaxctl.evaluate(CAR, SIGN_V, np.zeros((3, 3)), 5), "starts must have shape"),
        (lambda: jaxctl.evaluate(CAR, SIGN_V, np.zeros((0, 2)), 5), "starts must have shape"),
        (lambda: jaxctl.evaluate(CAR, SIGN_V, np.zeros((1, 2)), 0), "horizon"),
        (lambda: jaxctl.evaluate(CAR, SIGN_V, np.zeros((1, 2)), 5, np.ones((4, 3))), "thetas"),
        (lambda: jaxctl.evaluate(CAR, jaxctl.EnergyPolicy([1]), np.zeros((1, 2)), 5), "theta"),
        (lambda: jaxctl.train_histograms(jaxctl.energy_qsgd(), np.zeros((4, 2))), "each region"),
        (
            lambda: jaxctl.train_histograms(jaxctl.energy_qsgd(), jaxctl.region_starts(), seed=-1),
            "seed",
        ),
    ],
)
def test_bad_arguments_name_their_cause(call, cause):
    with pytest.raises(jaxctl.InputError, match=cause):
        call()


def test_an_accelerators_search_never_asks_the_host_and_never_adds_by_scatter(monkeypatch):
    """A GPU copies a loop's predicate to the host at every turn, unless its length is known."""

    def open_loops():
        jax.clear_caches()
        train = jax.make_jaxpr(lambda starts: jaxctl.train_histograms(jaxctl.energy_qsgd(), starts))
        used = [each.primitive.name for each, _ in equations(train(jaxctl.region_starts()).jaxpr)]
        assert "scatter-add" not in used
        return used.count("while")

    assert open_loops() > 0
    with monkeypatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        assert open_loops() == 0
        found = jaxctl.train_histograms(
            jaxctl.energy_qsgd(), jaxctl.region_starts(), iterations=8, horizon=100
        )
    jax.clear_caches()
    assert np.median(found.uniform_cost) < 55
