"""A linear policy's episodes in other libraries, each at its best batch size and on both cores.

Every step that a peer takes counts as live, even one past an episode's end. Each function gives
its best `steps_per_s`, and the mean `score` (the return) of first episodes.
"""

import functools
import os
import time

import numpy as np

from benchmarks.measure import warm

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def action_of(name, push, xp=np):
    if name == "Pendulum-v1":
        return xp.clip(push, -2, 2)[..., None]
    return ((push >= 0) * (1 if name == "CartPole-v1" else 2)).astype(xp.int32)


def best(runs):
    """The fastest run's speed, with the score of the last and largest."""
    return max(runs, key=lambda run: run["steps_per_s"]) | {"score": runs[-1]["score"]}


def _jax_runs(episode, horizon):
    import jax

    mesh, runs = jax.sharding.Mesh(jax.devices(), ("cores",)), []
    one_device = jax.vmap(episode)
    split = jax.P("cores")
    spread = jax.shard_map(one_device, mesh=mesh, in_specs=split, out_specs=split, check_vma=False)
    for batch in (128, 1024, 4096, 16384, 65536):
        for function in map(jax.jit, (one_device, spread)):
            keys = jax.random.split(jax.random.key(0), batch)
            scores, run_s = warm(functools.partial(function, keys), 3)
            speed = batch * horizon / run_s
            runs.append({"steps_per_s": speed, "batch": batch, "score": float(scores.mean())})
    return best(runs)


def gymnax(name, weights, horizon):
    import gymnax
    import jax
    import jax.numpy as jnp

    env, params = gymnax.make(name)

    def episode(key):
        def step(carry, _):
            seen, state, running, total = carry
            push = sum(weight * seen[place] for place, weight in enumerate(weights))
            action = action_of(name, push, jnp)
            seen, state, reward, done = env.step_env(key, state, action, params)[:4]
            return (seen, state, running & ~done, total + running * reward), None

        first = (*env.reset_env(key, params), True, 0.0)
        return jax.lax.scan(step, first, length=horizon)[0][3]

    return _jax_runs(episode, horizon)


def pole_step(xp, x, v, angle, spin, push):
    sin, cos = xp.sin(angle), xp.cos(angle)
    lean = (10.0 * push + 0.05 * spin * spin * sin) / 1.1
    turning = (9.8 * sin - cos * lean) / (0.5 * (4 / 3 - 0.1 * cos * cos / 1.1))
    speeding = lean - 0.05 * turning * cos / 1.1
    return x + 0.02 * v, v + 0.02 * speeding, angle + 0.02 * spin, spin + 0.02 * turning


def plain(name, weights, horizon):
    import jax
    import jax.numpy as jnp

    def episode(key):
        def step(carry, _):
            state, running, total = carry
            lean = sum(weight * value for weight, value in zip(weights, state, strict=True))
            state = pole_step(jnp, *state, jnp.where(lean >= 0, 1.0, -1.0))
            upright = (abs(state[0]) <= 2.4) & (abs(state[2]) <= 0.20944)
            return (state, running & upright, total + running), None

        start = tuple(jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05))
        return jax.lax.scan(step, (start, True, 0.0), length=horizon)[0][2]

    return _jax_runs(episode, horizon)


def numba(name, weights, horizon):
    import numba

    numba.extending.register_jitable(fastmath=True, inline="always")(pole_step)

    @numba.njit(parallel=True, fastmath=True)
    def episodes(states, w):
        # Several episodes are interleaved, so that one's latency hides behind another's work.
        totals = np.zeros(states.shape[:2])
        for block in numba.prange(len(states)):
            own = states[block].copy()
            for _ in range(horizon):
                for lane in range(len(own)):
                    x, v, angle, spin = own[lane, 0], own[lane, 1], own[lane, 2], own[lane, 3]
                    if abs(x) <= 2.4 and abs(angle) <= 0.20944:
                        push = (
                            1.0 if w[0] * x + w[1] * v + w[2] * angle + w[3] * spin >= 0 else -1.0
                        )
                        own[lane, 0], own[lane, 1], own[lane, 2], own[lane, 3] = pole_step(
                            np, x, v, angle, spin, push
                        )
                        totals[block, lane] += 1
        return totals

    runs, starts = [], np.random.default_rng(0).uniform(-0.05, 0.05, (16384, 4))
    for dtype, lanes in ((np.float64, 1), (np.float64, 16), (np.float32, 16)):
        inputs = starts.reshape(-1, lanes, 4).astype(dtype), np.array(weights, dtype)
        totals, run_s = warm(functools.partial(episodes, *inputs), 3)
        runs.append({"steps_per_s": totals.sum() / run_s, "batch": 16384, "score": totals.mean()})
    return best(runs)


def stepped(make, name, weights, horizon, batches):
    """Through Gymnasium's vector interface. Only the time inside `step` counts."""
    runs = []
    for batch in batches:
        env = make(batch)
        seen, running, totals = env.reset()[0], np.ones(batch, bool), np.zeros(batch)
        times = []
        for _ in range(horizon):
            actions = action_of(name, seen @ np.float32(weights))
            began = time.perf_counter()
            seen, rewards, terminated, _, _ = env.step(actions)
            times.append(time.perf_counter() - began)
            totals += running * rewards
            running &= ~terminated
        runs.append(
            {"steps_per_s": batch / np.median(times), "batch": batch, "score": totals.mean()}
        )
    return best(runs)


def envpool(name, weights, horizon):
    import envpool

    def make(batch):
        return envpool.make_gymnasium(name, num_envs=batch, num_threads=CORES)

    return stepped(make, name, weights, horizon, (64, 512, 4096))


def gymnasium(name, weights, horizon):
    """CartPole has a NumPy vector version. The others loop in Python, on one core."""
    import gymnasium

    batches = (1024, 4096, 16384, 65536) if name == "CartPole-v1" else (16, 256)
    return stepped(functools.partial(gymnasium.make_vec, name), name, weights, horizon, batches)
