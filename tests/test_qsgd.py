import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference
import scipy.stats

import jaxctl
from jaxctl.core.randomness import restart_keys


@pytest.mark.parametrize("probes", ["sinusoids", "paper-separate", "paper-summed"])
def test_search_matches_a_plain_loop_update_for_update(probes, float64):
    repaired = probes == "sinusoids"
    learner = jaxctl.energy_qsgd("default" if repaired else "paper", probes=probes)
    starts = reference.spec_starts(10)
    objective = jaxctl.rollout_cost(jaxctl.MountainCar(), jaxctl.EnergyPolicy((0, 0)), starts, 500)
    found = jaxctl.search(objective, learner, 3, 12, seed=5, record=range(13))
    key = jax.random.fold_in(restart_keys(np.uint32(5), np.uint32(2)), 0)
    first = learner.init(key, np.zeros(2))
    theta, drawn, scale = np.array(first.theta), np.array(first.probes), learner.scale
    live_steps = 0
    for n in range(12):
        np.testing.assert_allclose(found.history[2, n] / scale, theta, atol=1e-9)
        if repaired:
            probe = np.sqrt(2) * np.sin(np.log([5, 13]) * n + 2 * np.pi * drawn)
        else:
            probe = drawn * np.sin(2 * np.pi * np.array([0.3, 50]) * n)
            probe = probe if probes == "paper-separate" else np.full(2, probe.sum())
        cost = reference.energy_cost(scale * (theta + probe), starts)
        live_steps += round(10 * cost)
        theta = theta - 0.08 / (1 + n) ** 0.95 * probe * cost
        theta *= min(1, learner.radius / np.linalg.norm(theta))
    np.testing.assert_allclose(found.theta[2] / scale, theta, atol=1e-9)
    assert found.cost[2] == pytest.approx(reference.energy_cost(scale * theta, starts))
    assert found.live_steps.to_numpy()[2] == live_steps + round(10 * float(found.cost[2]))


def probe_table(probes, indices, size=2):
    fixed = probes.init(jax.random.key(0), np.zeros(size, np.float32))
    return np.array(jax.vmap(probes.at, (None, 0))(fixed, np.uint32(indices))), np.float64(fixed)


def test_the_papers_fast_sinusoid_is_exactly_zero_in_float32():
    probes, _ = probe_table(jaxctl.energy_qsgd("paper").probes, np.arange(10_000))
    assert np.all(probes[:, 1] == 0) and probes[:, 0].std() > 0.01


def test_sinusoids_have_zero_mean_and_identity_covariance():
    probes, _ = probe_table(jaxctl.energy_qsgd().probes, np.arange(5000))
    np.testing.assert_allclose(probes.mean(0), 0, atol=2e-3)
    np.testing.assert_allclose(probes.T @ probes / 5000, np.eye(2), atol=2e-3)


def test_bell_shaped_sinusoids_are_normal_and_keep_the_sinusoids_signs():
    phases, signal = jnp.array([0.1, 0.6, 0.9]), jaxctl.Sinusoids()
    plain, bell = (
        each.several(phases, jnp.uint32(0), 4000) for each in (signal, signal.bell_shaped())
    )
    assert all(scipy.stats.kstest(each, "norm").statistic < 0.02 for each in np.float64(bell).T)
    assert np.all(plain * bell > -1e-6)


def test_sinusoids_keep_their_digits_in_float32_at_large_n():
    n = np.add.outer([10**7, 10**9], np.arange(100)).ravel()
    probes, phases = probe_table(jaxctl.energy_qsgd().probes, n)
    exact = np.sqrt(2) * np.sin(np.log([5, 13]) * n[:, None] + 2 * np.pi * phases)
    np.testing.assert_allclose(probes, exact, atol=1e-5)


TARGET = np.float32([0.5, -1.0, 0.25])


def bowl(theta):
    return ((theta - TARGET) ** 2).sum()


@pytest.mark.parametrize(
    "changes",
    [
        {"variant": 1},
        {"variant": 2},
        {"variant": 2, "probes_per_update": 3},
        {"variant": 3},
        {"variant": 3, "probes": jaxctl.RandomProbes(), "probes_per_update": 4},
        {"variant": 3, "optimizer": optax.adam, "gain": 1.0},
        {"variant": 1, "probes": jaxctl.RandomProbes(), "average_from": 2000},
    ],
)
def test_every_variant_finds_the_bottom_of_a_bowl(changes):
    learner = jaxctl.QSGD.paper(gain=0.1, gain_decay=0.6, probe_size=0.5, radius=3).replace(
        **changes
    )
    found = jaxctl.search(jaxctl.function_cost(bowl, np.zeros(3)), learner, 8, 20_000)
    np.testing.assert_allclose(found.theta, np.tile(TARGET, (8, 1)), atol=0.04)


def test_the_gain_matrix_the_ball_and_the_average_do_what_they_say():
    def history(**changes):
        learner = jaxctl.QSGD.paper(gain=0.1, spread=0, variant=3).replace(**changes)
        objective = jaxctl.function_cost(bowl, np.zeros(3))
        return np.array(jaxctl.search(objective, learner, 1, 10, record=range(11)).history[0])

    plain, matrix = history(), np.array([[2, 1, 0], [0, 3, 0], [0, 0, 0.5]])
    np.testing.assert_allclose(history(gain_matrix=matrix)[1], matrix @ plain[1], rtol=1e-5)
    np.testing.assert_allclose(history(average_from=4)[-1], plain[4:].mean(0), rtol=1e-5)
    lengths = np.linalg.norm(history(radius=1e-4, radius_growth=1)[1:], axis=1)
    np.testing.assert_allclose(lengths, 1e-4 * np.arange(1, 11), rtol=1e-4)


@pytest.mark.parametrize(
    "probes", [jaxctl.Sinusoids(), jaxctl.RandomProbes()], ids=["sinusoids", "random"]
)
def test_hundreds_of_probes_stay_distinct_after_ten_million_iterations(probes):
    fixed = probes.init(jax.random.key(0), np.zeros(400, np.float32))
    table = np.array(
        jax.vmap(probes.at, (None, 0))(fixed, np.arange(20_000, dtype=np.uint32) + 10**7)
    )
    np.testing.assert_allclose(table.T @ table / len(table), np.eye(400), atol=0.05)
