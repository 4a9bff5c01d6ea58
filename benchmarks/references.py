"""The best known cost of the suite's tasks, found without jaxctl's learners or planners."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.stats

import jaxctl


def riccati(plant, starts):
    a, b, q, r = plant.matrices()
    # In the plant's own units, SciPy's equation can be too ill-conditioned.
    unit = plant.bounds_rows[1]
    scaled = a * unit / unit[:, None], b / unit[:, None], q * np.outer(unit, unit), r
    future, rows = scipy.linalg.solve_discrete_are(*scaled), np.float64(starts) / unit
    return np.einsum("ni,ij,nj->n", rows, future, rows).mean()


def inventory(horizon, orders=None):
    """Exact dynamic programming, or the exact cost of these orders, from a uniform start."""
    stocks, demands = np.arange(21), np.arange(40)
    chances, values = scipy.stats.poisson.pmf(demands, 3), np.zeros(21)
    order = np.arange(13)[:, None, None]
    held = np.minimum(stocks[:, None] + order, 20)
    left = np.maximum(held - demands, 0)
    costs = 4 * (order > 0) + order + 0.2 * left + 6 * np.maximum(demands - held, 0)
    for _ in range(horizon):
        totals = (costs + values[left]) @ chances
        values = totals.min(0) if orders is None else totals[orders.astype(int), stocks]
    return values.mean()


def maze(starts):
    """To the first gap at the left, and then three times across and three cells up."""
    return np.mean(starts[:, 0]) + 4 * 9


def own_inputs(plant, policy, starts, horizon, beyond=0):
    """Each start's own input sequence, optimised by gradient from what `policy` does.

    With steps `beyond` the horizon in the plan, it cannot gain by knowing when the episode ends.
    """
    first = jaxctl.trajectories(plant, policy, starts, horizon + beyond).inputs
    low, high = (jnp.asarray(end, float) for end in (plant.actions.low, plant.actions.high))

    def costs(inputs, start):
        def step(x, u):
            after = plant.step(x, u)
            return after, plant.cost(x, u, after)

        return jax.lax.scan(step, plant.to_state(start), inputs)[1]

    def mean_and_slope(flat):
        value, slope = descent(flat.reshape(first.shape))
        return float(value), np.asarray(slope).ravel()

    with jax.enable_x64(True):
        rows = np.float64(starts)
        by_step = jax.jit(lambda inputs: jax.vmap(costs)(inputs, rows).mean(0))
        descent = jax.jit(jax.value_and_grad(lambda inputs: by_step(inputs).sum()))
        ends = scipy.optimize.Bounds(
            *(np.broadcast_to(end, first.shape).ravel() for end in (low, high))
        )
        found = scipy.optimize.minimize(
            mean_and_slope,
            np.float64(first).ravel(),
            jac=True,
            bounds=ends,
            options={"maxiter": 1500, "ftol": 1e-12},
        )
        return float(by_step(found.x.reshape(first.shape))[:horizon].sum())


def tuned_pid(plant, starts, horizon):
    """The three gains that Nelder and Mead's method finds."""

    def cost(gains):
        theta = dict(
            zip(("proportional", "integral", "derivative"), gains.reshape(3, 1, 1), strict=True)
        )
        policy = jaxctl.PIDPolicy(theta | {"bias": np.zeros(1)})
        return float(jaxctl.evaluate(plant, policy, starts, horizon).cost.mean())

    return scipy.optimize.minimize(cost, [0.5, 1.0, 0.1], method="Nelder-Mead").fun
