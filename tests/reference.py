"""The maths in plain float64 NumPy, sharing nothing with the package."""

import numpy as np


def spec_starts(count=10_000, seed=1):
    rng = np.random.default_rng(seed)
    return np.stack([rng.uniform(-1.2, 0.5, count), rng.uniform(-0.07, 0.07, count)], 1)


def car_steps(control, starts, horizon=500, gymnasium=False):
    z, v = np.array(starts, np.float64).T
    steps, running = np.zeros(len(z)), z < 0.5
    for _ in range(horizon):
        if not running.any():
            break
        w = np.clip(v + 0.001 * control(z, v) - 0.0025 * np.cos(3 * z), -0.07, 0.07)
        z = np.maximum(z + (w if gymnasium else v), -1.2)
        v = np.where((z <= -1.2) & (w < 0), 0, w)
        steps += running
        running &= z < 0.5
    return steps


def energy(theta):
    first, second = np.asarray(theta, np.float64)
    return lambda z, v: np.where(first * v**3 + second * v * np.sin(z) >= 0, 1.0, -1.0)


def energy_cost(theta, starts, horizon=500):
    return car_steps(energy(theta), starts, horizon).mean()
