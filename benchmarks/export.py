"""What a call of each built-in policy costs once it is exported, and the bytes that it needs."""

import runpy
import tempfile
from pathlib import Path

import jax
import numpy as np

import jaxctl
from benchmarks import measure
from jaxctl.core.fields import REGISTRY

SAVED = measure.ROOT / "tests/fixtures/format1"
CALLS, NUMPY_CALLS = 4096, 256
# The policy is compiled alone, so that its size is its own and no call is optimised away.
POLICY = """
#include "law.h"
void act(law_memory *memory, const float *seen, float *input) { law_act(memory, seen, input); }
"""
TIMER = """
#include <stdio.h>
#include <time.h>
#include "law.h"
void act(law_memory *, const float *, float *);
static float seen[CALLS][law_OBSERVATION_SIZE], inputs[CALLS][law_INPUT_SIZE];
int main(void) {
    for (int t = 0; t < CALLS; t++)
        for (int k = 0; k < law_OBSERVATION_SIZE; k++) if (scanf("%f", &seen[t][k]) != 1) return 1;
    double best = 1e18;
    for (int repeat = 0; repeat < 50; repeat++) {
        struct timespec from, to;
        law_memory memory;
        law_reset(&memory);
        clock_gettime(CLOCK_MONOTONIC, &from);
        for (int t = 0; t < CALLS; t++) act(&memory, seen[t], inputs[t]);
        clock_gettime(CLOCK_MONOTONIC, &to);
        double ns = 1e9 * (to.tv_sec - from.tv_sec) + (to.tv_nsec - from.tv_nsec);
        best = ns < best ? ns : best;
    }
    printf("%f %zu", best / CALLS, sizeof(law_memory));
    for (int t = 0; t < CALLS; t++) printf(" %.9g", inputs[t][0]);
}
"""


def random(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def untrained(plant, policy):
    theta = policy.initial_theta(plant, jax.random.key(0))
    return plant, policy.replace(theta=jax.tree.map(lambda leaf: random(*leaf.shape) / 2, theta))


def policies():
    car, pole = jaxctl.MountainCar(), jaxctl.CartPole()
    pendulum, swing = jaxctl.Pendulum(), jaxctl.SwingUp()
    mesh, prior = jaxctl.Mesh(*car.bounds, (8, 8)), (0.0, 10.0)
    affine = jaxctl.PartitionedPolicy(random(64, 3), jaxctl.AffinePolicy(None, mesh, prior), mesh)
    swings = jaxctl.Mesh(*pendulum.bounds, (100, 100))
    inputs_on_a_mesh = REGISTRY["mesh_policy"](random(101**2, 1), swings, ((0, 1), (2,)))
    return {
        "`energy`": (car, jaxctl.EnergyPolicy((100.0, 0.3))),
        "`threshold`": (car, jaxctl.ThresholdPolicy()),
        "`polynomial`, degree 4": (car, jaxctl.PolynomialPolicy(random(15), *car.bounds, prior)),
        "`affine`, `partitioned` 8 x 8": (car, affine),
        "`linear`": untrained(pole, jaxctl.LinearPolicy()),
        "`linear`, 81 cells": untrained(pole, jaxctl.LinearPolicy(cells=3)),
        "`lqr`": (pendulum, jaxctl.lqr(pendulum)),
        "`pid`": untrained(pendulum, jaxctl.PIDPolicy()),
        "`mlp`, 16 hidden": untrained(swing, jaxctl.MLPPolicy()),
        "`mlp`, 64 and 64 hidden": untrained(swing, jaxctl.MLPPolicy(hidden=(64, 64))),
        "`recurrent`, 8 hidden": untrained(swing, jaxctl.RecurrentPolicy()),
        "`table`, 162 boxes": jaxctl.load_policy(SAVED / "tabular")[:2],
        "Elman network, 162 boxes, 14 hidden": jaxctl.load_policy(SAVED / "elman")[:2],
        "`mesh_policy`, 101 x 101 points": (pendulum, inputs_on_a_mesh),
        "`value`, 200 x 200 points, 3 inputs": (car, jaxctl.value_iteration(car, 200)),
        "`value`, 101 x 101 points, 44 inputs": (pendulum, jaxctl.value_iteration(pendulum, 101)),
    }


def observations(plant, policy):
    """From all over the plant's bounds, so that the processor cannot predict the branches."""
    states = np.random.default_rng(0).uniform(*plant.bounds_rows, (CALLS, plant.state_size))
    observe = policy.for_plant(plant).observe
    return np.asarray(jax.vmap(lambda x: plant.to_row(observe(plant, plant.to_state(x))))(states))


def row(plant, policy, folder):
    for name in ("law.h", "law.py"):
        jaxctl.export(plant, policy, folder / name, overwrite=True)
    (folder / "law.c").write_text(POLICY)
    (folder / "timer.c").write_text(TIMER)
    built, timer, seen = folder / "law.o", folder / "timer", observations(plant, policy)
    alone = "-std=c99 -O2 -fstack-usage -mno-red-zone -fno-asynchronous-unwind-tables -c"
    measure.output(["cc", *alone.split(), folder / "law.c", "-o", built])
    measure.output(["cc", "-O2", f"-DCALLS={CALLS}", folder / "timer.c", built, "-o", timer, "-lm"])
    code = int(measure.output(["size", built]).splitlines()[1].split()[0])
    stack = sum(int(line.split("\t")[1]) for line in (folder / "law.su").read_text().splitlines())
    printed = measure.output([timer], stdin=" ".join(map(str, seen.ravel())))
    nanoseconds, memory, *inputs = map(float, printed.split())

    controller, found = runpy.run_path(str(folder / "law.py"))["Controller"](), []

    def episode():
        controller.reset()
        found[:] = [controller(each) for each in seen[:NUMPY_CALLS]]

    microseconds = 1e6 * min(measure.seconds(episode) for _ in range(5)) / NUMPY_CALLS
    alike = np.isclose(found, inputs[:NUMPY_CALLS], atol=0.02).mean()
    measure.require_agreement("the share of inputs alike in C and NumPy", alike, 1, 0.01)
    return [f"{each:,.0f}" for each in (nanoseconds, microseconds, code, memory, stack)]


def main():
    jaxctl.setup()
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            [name, type(plant).__name__, *row(plant, policy, Path(folder))]
            for name, (plant, policy) in policies().items()
        ]
    sizes = ["Code and tables (bytes)", "Memory (bytes)", "Stack (bytes)"]
    measure.show("The cost of a call", ["Policy", "Plant", "C (ns)", "NumPy (µs)", *sizes], rows)


if __name__ == "__main__":
    main()
