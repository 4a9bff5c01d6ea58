"""The histogram job as `vmap(scan)`, over physics written with `jnp.sin` or taken from gymnax."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.measure import warm


def plain_step(z, v, u):
    w = jnp.clip(v + 0.001 * u - 0.0025 * jnp.cos(3 * z), -0.07, 0.07)
    z = jnp.maximum(z + v, -1.2)
    return z, jnp.where((z <= -1.2) & (w < 0), 0.0, w)


def gymnax_step():
    import gymnax
    from gymnax.environments.classic_control.mountain_car import EnvState

    env, params = gymnax.make("MountainCar-v0")

    def step(z, v, u):
        state = EnvState(position=z, velocity=v, time=0)
        state = env.step_env(jax.random.key(0), state, u.astype(jnp.int32) + 1, params)[1]
        return state.position, state.velocity

    return step


def episode_length(step, control, z, v, horizon=500):
    def advance(carry, _):
        z, v, done, steps = carry
        z, v = step(z, v, control(z, v))
        return (z, v, done | (z >= 0.5), steps + ~done), None

    return jax.lax.scan(advance, (z, v, z >= 0.5, 0.0), length=horizon)[0][3]


def train(step, key, starts):
    """qSGD #1 with the default preset's settings, from starts[restarts, K, 2]."""
    restarts, count, _ = starts.shape

    def episode(first, second, z, v):
        def control(z, v):
            return jnp.where(1e6 * first * v**3 + second * v * jnp.sin(z) >= 0, 1.0, -1.0)

        return episode_length(step, control, z, v)

    def cost(theta):
        # One flat `vmap` is faster than nested ones.
        lanes = (*jnp.repeat(theta, count, 0).T, *starts.reshape(-1, 2).T)
        return jax.vmap(episode)(*lanes).reshape(restarts, count).mean(1)

    def project(theta):
        return theta * jnp.minimum(1, 3 / jnp.linalg.norm(theta, axis=1, keepdims=True))

    def update(theta, n):
        probe = 2**0.5 * jnp.sin(jnp.log(jnp.array([5.0, 13.0])) * n + phases)
        return project(theta - 0.08 / (1 + n) ** 0.95 * probe * cost(theta + probe)[:, None]), None

    start_key, phase_key = jax.random.split(key)
    phases = jax.random.uniform(phase_key, (restarts, 2), maxval=2 * jnp.pi)
    first = project(jax.random.normal(start_key, (restarts, 2)))
    return cost(jax.lax.scan(update, first, jnp.arange(50.0))[0])


def histograms(starts, physics="plain", restarts=800):
    step = plain_step if physics == "plain" else gymnax_step()

    def job(key, starts):
        uniform = train(step, key, jnp.tile(starts, (restarts, 1, 1)))
        by_region = jnp.tile(starts.reshape(4, -1, 2), (restarts // 4, 1, 1))
        return uniform, train(step, jax.random.fold_in(key, 1), by_region)

    arguments = jax.random.key(0), np.array(starts, np.float32)
    compiled = jax.jit(job).lower(*arguments).compile()
    results, run_s = warm(lambda: compiled(*arguments), repeats=2)
    return {"run_s": run_s, "median": float(np.median(results[0])), "jax": jax.__version__}
