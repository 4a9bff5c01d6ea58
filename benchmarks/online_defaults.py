"""What `tabular` and `elman` learn with no setting but the horizon, on seeds not tuned on."""

import argparse
import time

import jax.numpy as jnp
import numpy as np

import jaxctl
from benchmarks.measure import show


class Well(jaxctl.Plant):
    """A weakly driven ball in a double well must cross to the other side, and stay there.

    No default was tuned on it. Its units are millimetres, and its costs are tiny.
    """

    bounds = ((-2000.0, -3000.0), (2000.0, 3000.0))
    actions = jaxctl.Box(-250.0, 250.0)

    def reset(self, key):
        return self.uniform(key, (-1200.0, -200.0), (-800.0, 200.0))

    def step(self, x, u):
        velocity = x[1] + 0.1 * (x[0] - x[0] ** 3 / 1e6 - 0.05 * x[1] + u)
        velocity = jnp.clip(velocity, -3000, 3000)
        return jnp.clip(x[0] + 0.1 * velocity, -2000, 2000), velocity

    def cost(self, x, u, x_next):
        return 1e-12 * (x_next[0] - 1000) ** 2


TASKS = {
    "pendulum": ("pendulum", 200),
    "mountain_car": ("mountain_car", 500),
    "mountain_car_gymnasium": (jaxctl.MountainCar("gymnasium"), 200),
    "continuous_car": ("continuous_car", 999),
    "acrobot": ("acrobot", 500),
    "swing_up": ("swing_up", 1000),
    "cart_pole": ("cart_pole", 500),
    "well": (Well(), 300),
}


def row(task, learner, seed):
    (plant, horizon), began = TASKS[task], time.process_time()
    arrays = jaxctl.sweep(plant, learner, seed=seed, horizon=horizon).arrays
    # A pole's cost says only whether it fell.
    metric = "steps" if task == "cart_pole" else "cost"
    untrained, tested = np.median(arrays[f"curve_{metric}"][:, 0]), arrays[f"test_{metric}"]
    figures = [f"{figure:.4g}" for figure in (untrained, *np.quantile(tested, [0, 0.5, 1]))]
    return [task, learner, metric, *figures, f"{time.process_time() - began:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--seed", type=int, default=200, help="tuning used 0 and 1")
    arguments = parser.parse_args()
    jaxctl.setup(cache=False)
    rows = [
        row(task, name, arguments.seed) for task in arguments.only for name in ("tabular", "elman")
    ]
    header = ["Task", "Learner", "Metric", "Untrained", "Least", "Median", "Most", "CPU s"]
    show("The test results of 16 restarts", header, rows)


if __name__ == "__main__":
    main()
