"""`solve` and the default sweep against each task's reference. Arguments are tasks' names.

SEEDS in the environment gives the number of seeds for `solve`, by default one. The first runs in
a fresh process with an empty compile cache, and its seconds include importing and compiling.
"""

import functools
import json
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import jaxctl
from benchmarks import measure, references
from benchmarks import suite_plants as plants

LINEAR = plants.Linear.random


def riccati(plant, starts, horizon, policy):
    return "Riccati", references.riccati(plant, starts)


def own_inputs(plant, starts, horizon, policy):
    return "optimised inputs", references.own_inputs(plant, policy, starts, horizon)


def endless_inputs(plant, starts, horizon, policy):
    cost = references.own_inputs(plant, policy, starts, horizon, beyond=horizon)
    return "optimised inputs, blind to the end", cost


def planned(points, plant, starts, horizon, policy):
    best = jaxctl.value_iteration(plant, points)
    return "value iteration", jaxctl.evaluate(plant, best, starts, horizon).cost.mean()


def known(name, cost):
    return lambda *_: (name, cost)


def pid(plant, starts, horizon, policy):
    return "tuned PID", references.tuned_pid(plant, starts, horizon)


def maze(plant, starts, horizon, policy):
    return "shortest path", references.maze(starts)


# The plant, its horizon and its reference. The defaults were tuned with the first half in view.
TUNED_ON = {
    "double integrator": (plants.DoubleIntegrator(), 500, riccati),
    "the same, in other units": (plants.DoubleIntegrator(100.0, 1e-3, 1e6), 500, riccati),
    "the same, saturating": (plants.DoubleIntegrator(3.0), 500, own_inputs),
    "quadrotor": (plants.Quadrotor(), 250, own_inputs),
    "lag with dead time": (plants.dead_time(), 300, pid),
    "inventory": (plants.Inventory(), 100, known("exact", references.inventory(100))),
    "pendulum": (jaxctl.Pendulum(), 200, functools.partial(planned, 401)),
    "acrobot": (jaxctl.Acrobot(), 500, known("examples/acrobot.toml", 67.0)),
    "swing-up": (jaxctl.SwingUp(), 1000, known("EvoJAX", -935.4)),
    "continuous car": (jaxctl.ContinuousCar(), 999, known("analytic", -99.39)),
    "double pole": (jaxctl.DoublePole(), 1000, known("balanced", -1000)),
    "double pole, no velocities": (
        jaxctl.DoublePole(velocities=False),
        1000,
        known("balanced", -1000),
    ),
}
HELD_OUT = {
    "linear, 3 x 1": (LINEAR(0, 3, 1, 1.02), 200, riccati),
    "linear, 10 x 3": (LINEAR(1, 10, 3, 1.05), 200, riccati),
    "linear, 20 x 4": (LINEAR(2, 20, 4, 0.99), 200, riccati),
    "maze": (plants.Maze(), 100, maze),
    "Van der Pol": (plants.VanDerPol(), 200, own_inputs),
    "unicycle": (plants.Unicycle(), 100, own_inputs),
    "Mountain Car": (jaxctl.MountainCar(), 300, functools.partial(planned, 1024)),
    "levitation": (plants.Levitation(), 100, own_inputs),
    "two tanks": (plants.Tanks(), 100, endless_inputs),
    "crane": (plants.Crane(), 100, own_inputs),
    "Van der Pol, rescaled": (plants.RescaledVanDerPol(), 200, own_inputs),
    "quadrotor, rescaled": (plants.RescaledQuadrotor(), 250, own_inputs),
}
TASKS = TUNED_ON | HELD_OUT
# `solve` aims to be within 1% of these references, and within 3% of the others.
EXACT = ("Riccati", "exact", "shortest path")


def solve_here(name, seed, out):
    jaxctl.setup()
    plant, horizon, _ = TASKS[name]
    found = jaxctl.solve(plant, horizon, int(seed), out, plots=False, overwrite=True).result
    # `resource` would count the parent's memory too.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    print(json.dumps([found.summary["findings"]["chosen"], peak]))


def solved(name, seed):
    """The policy, its kind, the seconds and the peak MiB."""
    with tempfile.TemporaryDirectory() as out:
        program = "import sys; from benchmarks.suite import solve_here; solve_here(*sys.argv[1:])"
        began, command = time.perf_counter(), [sys.executable, "-c", program, name, str(seed), out]
        kind, peak = json.loads(measure.output(command, {"XDG_CACHE_HOME": out}))
        seconds = time.perf_counter() - began
        return jaxctl.load_policy(out, type(TASKS[name][0].unwrapped)).policy, kind, seconds, peak


def row(name, seeds):
    plant, horizon, reference = TASKS[name]
    count = 64 if reference in (own_inputs, endless_inputs) else 8192
    starts = np.asarray(jaxctl.draw_starts(plant, count, seed=99))
    first, kind, seconds, peak = solved(name, seeds[0])
    policies = [first, *(jaxctl.solve(plant, horizon, seed).policy for seed in seeds[1:])]
    source, best = reference(plant, starts, horizon, first)

    def excess(costs):
        return (
            f"{(costs - best) / abs(best):+.1%}"
            if costs < best + 10 * abs(best)
            else f"{costs / best:.2g}x"
        )

    costs = [float(jaxctl.evaluate(plant, each, starts, horizon).cost.mean()) for each in policies]
    thetas = jaxctl.sweep(plant, horizon=horizon, restarts=4).arrays["theta_0"]
    swept = np.nan_to_num(
        jaxctl.evaluate(plant, "linear", starts, horizon, thetas).cost.mean(1), nan=np.inf
    )
    allowed = 0.01 if source in EXACT else 0.03
    return [
        name + " *" * (name in TUNED_ON),
        f"{best:.4g} ({source})",
        excess(np.median(costs)),
        excess(max(costs)),
        sum(cost <= best + allowed * abs(best) for cost in costs),
        kind,
        excess(np.median(swept)),
        f"{seconds:.0f}",
        f"{peak:.0f}",
    ]


if __name__ == "__main__":
    jaxctl.setup()
    warnings.simplefilter("ignore", UserWarning)
    names = sys.argv[1:] or TASKS
    header = ["Task", "Reference", "`solve`: median", "Worst", "Seeds on target", "It chose"]
    header += ["Default sweep", "Seconds", "MiB"]
    rows = (row(name, range(int(os.environ.get("SEEDS", 1)))) for name in names)
    measure.show("Cost over the reference", header, rows)
