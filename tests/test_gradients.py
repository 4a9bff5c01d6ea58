"""Derivatives of rollouts, against finite differences and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from plants import Walk

import jaxctl

PD = np.array([0.0, 0.0, -3.0, -3.0])
STARTS = np.array([[0.1, 0.0], [-0.05, 0.2], [0.02, -0.1]])


def pendulum_cost(theta, starts, mass):
    return jaxctl.evaluate(jaxctl.Pendulum(mass), jaxctl.LinearPolicy(theta), starts, 37).cost.sum()


def differences(function, point, step=1e-6):
    nudges = step * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [(function(point + nudge) - function(point - nudge)) / (2 * step) for nudge in nudges]
    return np.reshape(slopes, point.shape + np.shape(slopes[0]))


@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd])
def test_derivatives_match_finite_differences(derivative, float64):
    point = [PD, STARTS, np.array(1.1)]
    for place, found in enumerate(jax.jit(derivative(pendulum_cost, (0, 1, 2)))(*point)):
        expected = differences(
            lambda moved, i=place: pendulum_cost(*point[:i], moved, *point[i + 1 :]), point[place]
        )
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-8)


@pytest.mark.lengthy
def test_second_derivatives_and_vmap(float64):
    slope = jax.jit(jax.grad(pendulum_cost))
    expected = differences(lambda theta: slope(theta, STARTS, 1.0), PD)
    np.testing.assert_allclose(
        jax.hessian(pendulum_cost)(PD, STARTS, 1.0), expected, rtol=1e-4, atol=1e-7
    )
    masses = np.array([0.9, 1.2])
    batched = jax.vmap(jax.grad(pendulum_cost), (None, None, 0))(PD, STARTS, masses)
    np.testing.assert_allclose(batched, [slope(PD, STARTS, mass) for mass in masses], rtol=1e-9)


def test_score_differentiates_through_noise_and_fresh_starts(float64, tile_shape):
    def total(thetas):
        return jaxctl.score(
            jaxctl.rollout_cost(Walk(), jaxctl.LinearPolicy(np.zeros(6)), 7, 9), thetas
        ).sum()

    thetas = np.random.default_rng(0).normal(0, 0.2, (2, 6))
    np.testing.assert_allclose(jax.grad(total)(thetas), differences(total, thetas), rtol=1e-5)


class Drain(jaxctl.Plant):
    """A step from below empty would be NaN."""

    leak: float = 0.1
    bounds, actions = (0.0, 1.0), jaxctl.Box(0.0, 0.1)

    def step(self, x, u):
        return x - self.leak * jnp.sqrt(x) - u

    def cost(self, x, u, x_next):
        return jnp.sqrt(x)

    def done(self, x):
        return x < 0


def test_a_gradient_stays_finite_after_an_episode_ends(float64):
    def cost(point):
        policy = jaxctl.LinearPolicy(point[1:])
        return jaxctl.evaluate(Drain(point[0]), policy, [[-1.0], [0.9], [0.2]], 200).cost.sum()

    point = np.array([0.1, 0.1, 0.3])
    np.testing.assert_allclose(jax.grad(cost)(point), differences(cost, point), rtol=1e-5)


def test_a_table_policy_passes_on_the_slope_of_its_inputs(float64):
    def cost(torque):
        rod = jaxctl.Pendulum(max_torque=torque)
        table = jaxctl.TabularQ(cells=2).policy(rod, np.zeros((8, 3)))
        return jaxctl.evaluate(rod, table, STARTS, 5).cost.sum()

    np.testing.assert_allclose(jax.grad(cost)(2.0), differences(cost, np.array(2.0)), rtol=1e-5)


def test_a_gradients_memory_grows_as_the_root_of_the_horizon():
    def scratch(horizon):
        def cost(theta):
            return jaxctl.evaluate(
                "pendulum", jaxctl.LinearPolicy(theta), STARTS, horizon
            ).cost.sum()

        return (
            jax.jit(jax.grad(cost))
            .lower(np.float32(PD))
            .compile()
            .memory_analysis()
            .temp_size_in_bytes
        )

    assert scratch(10**6) < 11 * scratch(10**4)
