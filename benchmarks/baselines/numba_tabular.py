"""Tabular Q-learning on the cart-pole as a scalar Numba loop, an agent at a time on each core."""

import math
import time

import numba
import numpy as np

DEGREE = math.pi / 180


@numba.njit(inline="always", fastmath=True)
def box(x, v, a, w):
    angle = (a >= -6 * DEGREE) + (a >= -DEGREE) + (a >= 0) + (a >= DEGREE) + (a >= 6 * DEGREE)
    spin = (w >= -50 * DEGREE) + (w >= 50 * DEGREE)
    return (x >= -0.8) + (x >= 0.8) + 3 * ((v >= -0.5) + (v >= 0.5)) + 9 * angle + 54 * spin


@numba.njit(inline="always", fastmath=True)
def advance(x, v, a, w, force):
    sin, cos = math.sin(a), math.cos(a)
    push = (force + 0.05 * w * w * sin) / 1.1
    turning = (9.8 * sin - cos * push) / (2 / 3 - 0.05 / 1.1 * cos * cos)
    v += 0.02 * (push - 0.05 / 1.1 * turning * cos)
    w += 0.02 * turning
    return x + 0.02 * v, v, a + 0.02 * w, w


@numba.njit(inline="always")
def start():
    draw = np.random.uniform
    return draw(-0.01, 0.01), draw(-0.01, 0.01), draw(-0.01, 0.01), draw(-0.01, 0.01)


@numba.njit(fastmath=True)
def plain_agent(steps, rate, discount):
    q, trials = np.zeros(324), 0
    x, v, a, w = start()
    cell = box(x, v, a, w)
    for _ in range(steps):
        right = q[2 * cell + 1] >= q[2 * cell]
        entry = 2 * cell + right
        x, v, a, w = advance(x, v, a, w, 10.0 if right else -10.0)
        failed = abs(x) > 2.4 or abs(a) > 12 * DEGREE
        if failed:
            x, v, a, w = start()
            trials += 1
        cell = box(x, v, a, w)
        target = -1.0 if failed else discount * max(q[2 * cell], q[2 * cell + 1])
        # Values decay towards zero, and subnormal numbers would slow this loop unfairly.
        value = q[entry] + rate * (target - q[entry])
        q[entry] = value if value < -1e-38 else 0.0
    return trials


@numba.njit(fastmath=True)
def traced_agent(steps, rate, discount, decay, foresight):
    """Symmetric Q(lambda) with lazy traces, which is faster here than a sweep at every step."""
    base, weight, credit, fading, trials = np.zeros(162), np.zeros(162), 0.0, 1.0, 0
    x, v, a, w = start()
    cell, horizon = box(x, v, a, w), 1 / (1 - discount)
    for _ in range(steps):
        left, right = min(2 * cell, 323 - 2 * cell), min(2 * cell + 1, 322 - 2 * cell)
        pushes = base[right] + weight[right] * credit >= base[left] + weight[left] * credit
        entry = right if pushes else left
        value = base[entry] + weight[entry] * credit
        x, v, a, w = advance(x, v, a, w, 10.0 if pushes else -10.0)
        failed = abs(x) > 2.4 or abs(a) > 12 * DEGREE
        if failed:
            x, v, a, w = start()
            trials += 1
        cell = box(x, v, a, w)
        left, right = min(2 * cell, 323 - 2 * cell), min(2 * cell + 1, 322 - 2 * cell)
        best = max(base[left] + weight[left] * credit, base[right] + weight[right] * credit)
        weight[entry] = 1 / fading
        base[entry] = value - weight[entry] * credit
        credit += rate * ((-1.0 if failed else (1 - 1 / horizon) * best) - value) * fading
        horizon = 1 / (1 - discount) if failed else horizon + foresight
        fading *= discount * decay
        if failed or fading < 1e-6:
            for i in range(162):
                base[i] += weight[i] * credit
                weight[i] = 0.0 if failed or weight[i] < 1e-30 else weight[i] * fading
            credit, fading = 0.0, 1.0
    return trials


@numba.njit(parallel=True)
def population(agents, steps, rate, discount, decay, foresight):
    trials = np.zeros(agents)
    for agent in numba.prange(agents):
        np.random.seed(agent)  # noqa: NPY002
        if decay == 0:
            trials[agent] = plain_agent(steps, rate, discount)
        else:
            trials[agent] = traced_agent(steps, rate, discount, decay, foresight)
    return trials


def tabular(agents, steps, rate, discount, decay=0.0, foresight=0.0):
    population(1, 1, rate, discount, decay, foresight)
    times = []
    for _ in range(3):
        began = time.perf_counter()
        trials = population(agents, steps, rate, discount, decay, foresight)
        times.append(time.perf_counter() - began)
    return {"steps_per_s": agents * steps / min(times), "median_trials": float(np.median(trials))}
