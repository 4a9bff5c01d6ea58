"""What the plant helpers cost, against the same thing written by hand; and long state vectors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxctl
from benchmarks.measure import require_agreement, seconds, show, warm
from jaxctl import trig


class Swing(NamedTuple):
    angle: float
    speed: float


class Rod(jaxctl.ContinuousPlant):
    gravity: float = 10.0
    bounds, actions = (Swing(-3, -8), Swing(3, 8)), jaxctl.Box(-2.0, 2.0)

    def derivative(self, x, u):
        return Swing(x.speed, u - self.gravity * trig.sin(x.angle))

    def cost(self, x, u, x_next):
        return x.angle**2 + 0.1 * u**2


class ByHand(jaxctl.Plant):
    """The state is the angle, the speed, and then a drawn gravity or a queue of inputs."""

    extra: str = ""
    gravity: float = 10.0
    time_step: float = 0.02
    actions, observation_bounds = Rod.actions, Rod.bounds

    def reset(self, key):
        drawn = [jax.random.uniform(jax.random.fold_in(key, 1), minval=8, maxval=12)]
        more = {"": [], "random": drawn, "delay": [0.0] * 5}[self.extra]
        return (*self.uniform(key, *Rod.bounds), *more)

    def observe(self, x):
        return x[:2]

    def step(self, x, u):
        (a, v), h, gravity = x[:2], self.time_step, x[2] if self.extra == "random" else self.gravity
        push, rest = (x[2], (*x[3:], u)) if self.extra == "delay" else (u, x[2:])
        k1 = push - gravity * trig.sin(a)
        k2 = push - gravity * trig.sin(a + h / 2 * v)
        k3 = push - gravity * trig.sin(a + h / 2 * (v + h / 2 * k1))
        k4 = push - gravity * trig.sin(a + h * (v + h / 2 * k2))
        return a + h * (v + h / 6 * (k1 + k2 + k3)), v + h / 6 * (k1 + 2 * (k2 + k3) + k4), *rest

    def cost(self, x, u, x_next):
        return x[0] ** 2 + 0.1 * (x[2] if self.extra == "delay" else u) ** 2


class Chain(jaxctl.Plant):
    size: int = 20
    actions = jaxctl.Box(-1.0, 1.0)

    @property
    def bounds(self):
        return -np.ones(self.size), np.ones(self.size)

    def step(self, x, u):
        return 0.9 * x + 0.1 * u

    def cost(self, x, u, x_next):
        return jnp.sum(x**2)


class Dot(jaxctl.Policy):
    def act(self, observation):
        return self.theta[0] + self.theta[1:] @ observation


def run(plant, policy, count):
    starts = jaxctl.draw_starts(plant, count)

    def call():
        return jaxctl.evaluate(plant, policy, starts, 500).cost.mean().block_until_ready()

    first = seconds(call)
    return *warm(call, 9), first


def main():
    rows, damping = [], jaxctl.LinearPolicy([0, 0, -2])
    helped = {
        "`ContinuousPlant`": (Rod(), ""),
        "`Randomized`": (jaxctl.Randomized(Rod(), {"gravity": (8, 12)}), "random"),
        "`Delayed`": (jaxctl.Delayed(Rod(), 5), "delay"),
    }
    jobs = {
        name: ((plant, damping), (ByHand(extra), damping), 32768)
        for name, (plant, extra) in helped.items()
    }
    for size in (20, 100, 500):
        theta = np.random.default_rng(0).normal(0, 1 / size, size + 1)
        sides = (Chain(size), jaxctl.LinearPolicy(theta)), (Chain(size), Dot(theta))
        jobs[f"`LinearPolicy`, {size} variables"] = *sides, 1024
    for name, (ours, theirs, count) in jobs.items():
        (cost, own, first), (expected, by_hand, _) = run(*ours, count), run(*theirs, count)
        require_agreement(name, cost, expected, 0.02)
        rows.append(
            [name, f"{count * 500 / own / 1e6:,.0f}", f"{own / by_hand:.2f}", f"{first:.1f}"]
        )
    show("Plants", ["", "Million steps a second", "x the time by hand", "First call (s)"], rows)


if __name__ == "__main__":
    jaxctl.setup(cache=False)
    main()
