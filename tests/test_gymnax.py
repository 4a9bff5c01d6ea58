"""The gymnax adapter, against gymnax itself. That needs an older JAX, as CI's second run has."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxctl
from jaxctl.adapters.gymnax import as_plant
from jaxctl.core.randomness import to_key
from jaxctl.plants.random_walks import any_input
from jaxctl.plants.stepping import draw_start, step_plant

gymnax = pytest.importorskip("gymnax")
CLASSIC = ["CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Acrobot-v1", "Pendulum-v1"]
SMALL = ["BernoulliBandit", "GaussianBandit", "FourRooms", "MetaMaze", "PointRobot", "Reacher"]


@pytest.mark.parametrize("name", CLASSIC + [f"{name}-misc" for name in SMALL])
def test_each_step_is_gymnaxs_own(name):
    env, params = gymnax.make(name)
    plant, key = as_plant(env, params), to_key(np.array([1, 2], np.uint32))

    @jax.jit
    def both(x, state, key):
        u = any_input(plant, key)
        ours = step_plant(plant, x, u, lambda: jax.random.split(key)[0])
        return ours, env.step(key, state, u, params)

    x, state = draw_start(plant, key, np.float32), env.reset(key, params)[1]
    for time in range(60):
        ours, (_, state, reward, terminated, _, info) = both(
            x, state, jax.random.fold_in(key, time)
        )
        np.testing.assert_allclose(
            plant.observe(x := ours.x), info["final_observation"], 1e-4, 1e-5
        )
        assert (ours.cost, ours.done) == (pytest.approx(-reward.item(), abs=1e-4), terminated)
        if terminated:
            break


def test_the_time_limit_is_no_end_and_a_sweep_varies_a_parameter(tmp_path):
    env, params = gymnax.make("CartPole-v1")
    plant = as_plant(env, params.replace(max_steps_in_episode=20))
    assert (plant.time_limit, plant.done_is_goal) == (20, False)
    assert [finding for finding in jaxctl.check(plant) if finding.kind != "speed"] == []
    axes, run = {"plant.gravity": [9.8, 1e4]}, {"horizon": 100, "iterations": 30, "plots": False}
    costs = jaxctl.sweep(plant, "qsgd", axes, 2, out=tmp_path, **run).arrays["test_cost"]
    assert costs[0].max() < -99 < -50 < costs[1].min()
    loaded, policy, _ = jaxctl.load_policy(tmp_path, plant)
    episodes = jaxctl.evaluate(loaded, policy, jaxctl.draw_starts(loaded, 8), 100)
    assert jnp.all(episodes.steps == 100) and not episodes.done.any()
