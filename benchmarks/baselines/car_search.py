"""Mountain Car peers: CMA-ES over gymnax, plain partitioned rollouts, and value iteration."""

import time

import numpy as np

from benchmarks.measure import warm


def cma_es(degree, population, fresh_starts, spread, generations, seed, horizon=140):
    """evosax's CMA-ES on the sign of a polynomial, from sign(v). Gives 50 means along the way."""
    import jax
    import jax.numpy as jnp
    from evosax.algorithms import CMA_ES

    from benchmarks.baselines.plain_histograms import episode_length, gymnax_step

    step = gymnax_step()
    powers = [(i, j) for i in range(degree + 1) for j in range(degree + 1 - i)]

    def episode(horizon, theta, z, v):
        def control(z, v):
            x, y = (z + 0.35) / 0.85, v / 0.07
            terms = (weight * x**i * y**j for weight, (i, j) in zip(theta, powers, strict=True))
            return jnp.where(y + sum(terms) >= 0, 1.0, -1.0)

        return episode_length(step, control, z, v, horizon)

    def costs(thetas, starts, horizon):
        from_each = jax.vmap(lambda *lane: episode(horizon, *lane), (None, 0, 0))
        return jax.vmap(lambda theta: from_each(theta, *starts.T).mean())(thetas)

    strategy = CMA_ES(population_size=population, solution=jnp.zeros(len(powers)))
    params = strategy.default_params.replace(std_init=spread)
    low, high = np.float32([-1.2, -0.07]), np.float32([0.5, 0.07])

    def generation(state, key):
        keys = jax.random.split(key, 3)
        thetas, state = strategy.ask(keys[0], state, params)
        starts = jax.random.uniform(keys[1], (fresh_starts, 2), minval=low, maxval=high)
        return strategy.tell(keys[2], thetas, costs(thetas, starts, horizon), state, params)[
            0
        ], None

    def stretch(state, keys):
        state = jax.lax.scan(generation, state, keys)[0]
        return state, strategy.get_mean(state)

    def run(key):
        state = strategy.init(key, jnp.zeros(len(powers)), params)
        return jax.lax.scan(stretch, state, jax.random.split(key, (50, generations // 50)))[1]

    compiled = jax.jit(run).lower(jax.random.key(seed)).compile()
    began = time.perf_counter()
    means = jax.block_until_ready(compiled(jax.random.key(seed)))
    run_s = time.perf_counter() - began
    test = np.random.default_rng(2).uniform(low, high, (10_000, 2)).astype(np.float32)
    return {"run_s": run_s, "costs": jax.jit(costs, static_argnums=2)(means, test, 200).tolist()}


def partitioned_rollouts(theta, policies, count):
    import jax
    import jax.numpy as jnp

    from benchmarks.baselines.plain_histograms import episode_length, plain_step

    def episode(theta, z, v):
        def control(z, v):
            along = (z + 1.2) / 1.7 * 8, (v + 0.07) / 0.14 * 8
            i, j = (jnp.clip(jnp.floor(value), 0, 7) for value in along)
            a, b, c = theta[(i + 8 * j).astype(int)]
            total = v / 0.07 + a + b * (2 * (along[0] - i) - 1) + c * (2 * (along[1] - j) - 1)
            return jnp.where(total >= 0, 1.0, -1.0)

        return episode_length(plain_step, control, z, v)

    starts = (
        np.random.default_rng(2).uniform([-1.2, -0.07], [0.5, 0.07], (count, 2)).astype(np.float32)
    )
    job = jax.jit(jax.vmap(jax.vmap(episode, (None, 0, 0)), (0, None, None)))
    thetas = np.tile(np.float32(theta), (policies, 1, 1))
    steps, run_s = warm(lambda: job(thetas, *starts.T), 2)
    return {"run_s": run_s, "mean": float(steps.mean())}


def value_iteration(points):
    """Successors are found once, and sweeps run on every core until none moves a cost by 0.001."""
    import numba

    @numba.njit(parallel=True, fastmath=True)
    def solve(n):
        corner, place = np.empty((n * n, 3), np.int32), np.empty((n * n, 3, 2), np.float32)
        for point in numba.prange(n * n):
            z, v = -1.2 + 1.7 * (point % n) / (n - 1), -0.07 + 0.14 * (point // n) / (n - 1)
            for action in range(3):
                w = min(max(v + 0.001 * (action - 1) - 0.0025 * np.cos(3 * z), -0.07), 0.07)
                y = max(z + v, -1.2)
                w = 0.0 if y <= -1.2 and w < 0 else w
                a, b = (y + 1.2) / 1.7 * (n - 1), (w + 0.07) / 0.14 * (n - 1)
                i, j = min(int(a), n - 2), min(int(b), n - 2)
                corner[point, action] = -2 if point % n == n - 1 else -1 if y >= 0.5 else i + n * j
                place[point, action, 0], place[point, action, 1] = a - i, b - j
        values, swept, change = np.zeros(n * n, np.float32), np.zeros(n * n, np.float32), 1.0
        while change > 1e-3:
            change = 0.0
            for point in numba.prange(n * n):
                best = np.float32(0 if corner[point, 0] < 0 else 1e9)
                for action in range(3 if corner[point, 0] >= 0 else 0):
                    k, a, b = (
                        corner[point, action],
                        place[point, action, 0],
                        place[point, action, 1],
                    )
                    lower = values[k] + a * (values[k + 1] - values[k])
                    upper = values[k + n] + a * (values[k + n + 1] - values[k + n])
                    best = min(best, lower + b * (upper - lower))
                swept[point] = 0 if corner[point, 0] == -2 else 1 + best
                change = max(change, abs(swept[point] - values[point]))
            values, swept = swept, values
        return values

    values, run_s = warm(lambda: solve(points), 3)
    return {"run_s": run_s, "mean": float(values.mean())}
