"""Whether CMA-ES gains from quasi-random draws: sinusoids against random numbers, on 32 seeds."""

import jax.numpy as jnp
import numpy as np

import jaxctl
from benchmarks import suite_plants as plants
from benchmarks.measure import show

RESTARTS, POPULATION, UPDATES = 32, 16, 400
DRAWS = {"Random": jaxctl.RandomProbes(), "Sinusoids": jaxctl.Sinusoids()}


def ellipsoid(theta):
    return jnp.sum(np.logspace(0, 4, len(theta)) * (theta - 1) ** 2)


def rosenbrock(theta):
    return jnp.sum(100 * (theta[1:] - theta[:-1] ** 2) ** 2 + (1 - theta[:-1]) ** 2)


def tasks():
    """Each one's objective, its first step, and the cost that counts as solved."""
    starts = np.asarray(jaxctl.draw_starts(plants.Crane(), 16))
    crane = jaxctl.rollout_cost(plants.Crane(), "linear", starts, 100)
    regulated = jaxctl.evaluate(plants.Crane(), jaxctl.lqr(plants.Crane()), starts, 100).cost.mean()
    return {
        "ellipsoid, 10 parameters": (jaxctl.function_cost(ellipsoid, np.zeros(10)), 0.5, 1e-6),
        "Rosenbrock's valley, 6": (jaxctl.function_cost(rosenbrock, np.zeros(6)), 0.5, 1e-6),
        "crane, to 1% of LQR": (crane, 0.01, 1.01 * regulated),
        "double pole": (jaxctl.rollout_cost("double_pole", "linear", 1, 400), 1.0, -400),
    }


def updates_needed(objective, step, good, probes):
    learner = jaxctl.CMAES(step, POPULATION, restart=False, probes=probes)
    thetas = jaxctl.search(objective, learner, RESTARTS, UPDATES, record=range(UPDATES)).history
    solved = jaxctl.score(objective, thetas.reshape(-1, thetas.shape[-1])) <= good
    solved = np.reshape(solved, (RESTARTS, UPDATES))
    needed = np.where(solved.any(1), solved.argmax(1), np.inf)
    return f"{np.median(needed):.0f} ({solved.any(1).sum()} of {RESTARTS})"


if __name__ == "__main__":
    jaxctl.setup()
    rows = (
        [name, *(updates_needed(*task, probes) for probes in DRAWS.values())]
        for name, task in tasks().items()
    )
    show("Median updates until solved (and seeds solved)", ["Task", *DRAWS], rows)
