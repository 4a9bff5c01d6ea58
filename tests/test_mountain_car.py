import gymnasium
import jax
import numpy as np
import pytest
import reference

import jaxctl
from jaxctl.plants.mountain_car import CarState


def test_gymnasium_order_matches_gymnasium_step_by_step(float64):
    env = gymnasium.make("MountainCar-v0").unwrapped
    car, rng = jaxctl.MountainCar("gymnasium"), np.random.default_rng(0)
    step = jax.jit(lambda x, u: (y := car.step(x, u), car.done(y)))
    seen = set()
    for start in [*reference.spec_starts(30), (0.58, 0.07), (0.55, -0.01)]:
        env.reset()
        env.state, x = tuple(start), CarState(*np.float64(start))
        for _ in range(200):
            action = int(rng.integers(3)) if rng.random() < 0.3 else 2 * int(x.velocity >= 0)
            _, reward, terminated, _, _ = env.step(action)
            x, done = step(x, car.actions[action])
            np.testing.assert_allclose(x, env.state, atol=1e-12, rtol=0)
            assert (done, car.cost(x, action, x)) == (terminated, -reward)
            seen |= {env.state[0], abs(env.state[1]), terminated}
            if terminated:
                break
    assert {-1.2, 0.6, 0.07, True} <= seen


@pytest.mark.parametrize(
    ("theta", "dynamics", "steps"),
    [
        ((1, 1), "paper", 393.32),
        ((1, -1), "paper", 72.29),
        ((1, 0), "paper", 49.43),
        ((1, 0), "gymnasium", 51.39),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 0.005), ("float32", 0.05)])
def test_known_costs_of_fixed_policies(theta, dynamics, steps, dtype, tolerance):
    with jax.enable_x64(dtype == "float64"):
        episodes = jaxctl.evaluate(
            jaxctl.MountainCar(dynamics), jaxctl.EnergyPolicy(theta), reference.spec_starts(), 500
        )
    assert episodes.cost.dtype == dtype
    assert np.mean(episodes.steps, dtype=float) == pytest.approx(steps, abs=tolerance)


@pytest.mark.parametrize("latched", [False, True])
def test_partitioned_policy_matches_the_reference(latched, float64):
    thetas = np.array([[1, 0], [1, -1], [1e4, 1], [1e3, -1.0]])
    starts = reference.spec_starts(300)

    def control(z, v):
        cell_z, cell_v = starts.T if latched else (z, v)
        return reference.energy(thetas[(cell_z >= -0.35) + 2 * (cell_v >= 0)].T)(z, v)

    grid = jaxctl.Grid([[-0.35], [0]])
    policy = jaxctl.PartitionedPolicy(thetas, jaxctl.EnergyPolicy(None), grid, latched)
    expected = reference.car_steps(control, starts)
    np.testing.assert_array_equal(
        jaxctl.evaluate(jaxctl.MountainCar(), policy, starts, 500).steps, expected
    )
    many = jaxctl.evaluate(jaxctl.MountainCar(), policy, starts, 500, np.stack([thetas] * 64))
    np.testing.assert_array_equal(many.steps[-1], expected)


@pytest.mark.parametrize(
    ("dynamics", "low", "high"),
    [("paper", (-1.2, -0.07), (0.5, 0.07)), ("gymnasium", (-0.6, 0), (-0.4, 0))],
)
def test_random_starts_fill_their_box(dynamics, low, high):
    keys = jax.random.split(jax.random.key(0), 5000)
    starts = np.stack(jax.vmap(jaxctl.MountainCar(dynamics).reset)(keys), 1)
    np.testing.assert_allclose([starts.min(0), starts.max(0)], [low, high], rtol=0.01)
