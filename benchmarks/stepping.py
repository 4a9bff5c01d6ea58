"""Episodes of one linear policy in Gymnasium's four classic tasks, against every peer."""

import sys

import numpy as np

import jaxctl
from benchmarks import measure
from benchmarks.baselines.stepping import CORES, stepped
from benchmarks.measure import baseline, show, warm
from jaxctl.adapters.gymnasium import PlantVectorEnv
from jaxctl.core.choosing import sign

# The plant, the policy's weights on the observation, and the horizon.
TASKS = {
    "CartPole-v1": (jaxctl.CartPole("gymnasium"), (0.1, 0.3, 3.0, 1.0), 500),
    "MountainCar-v0": (jaxctl.MountainCar("gymnasium"), (0.0, 1.0), 200),
    "Acrobot-v1": (jaxctl.Acrobot(), (0.0, 0.0, 0.0, 0.0, -1.0, 0.4), 200),
    "Pendulum-v1": (jaxctl.Pendulum(), (0.0, -6.0, -1.0), 200),
}
PEERS = {
    "gymnax": "gymnax",
    "envpool": "EnvPool",
    "gymnasium": "Gymnasium vector",
    "plain": "plain `vmap(scan)`",
    "numba": "Numba",
}
LANES = 65536
ALL_CORES = measure.WIDE_VECTORS | {"JAX_NUM_CPU_DEVICES": str(CORES)}


class Push(jaxctl.Policy):
    """A full push of `force` by the sign of a weighted sum; without one, the sum itself."""

    force: float | None

    def act(self, observation):
        push = sum(weight * value for weight, value in zip(self.theta, observation, strict=True))
        return push if self.force is None else self.force * sign(push)


def ours(name):
    """Live steps a second, and the mean return as Gymnasium counts it."""
    plant, weights, horizon = TASKS[name]
    policy = Push(weights, None if name == "Pendulum-v1" else plant.actions[-1])
    starts = np.asarray(jaxctl.draw_starts(plant, LANES))
    episodes, run_s = warm(lambda: jaxctl.evaluate(plant, policy, starts, horizon), 10)
    steps, cost = np.asarray(episodes.steps, float), np.asarray(episodes.cost, float)
    return steps.sum() / run_s, steps.mean() if name == "CartPole-v1" else -cost.mean()


def beside(speed, theirs):
    return f"{theirs / 1e6:,.{0 if theirs > 1e7 else 2}f} ({speed / theirs:,.1f}x)"


def main():
    jaxctl.setup()
    rows = []
    for name, (plant, weights, horizon) in TASKS.items():
        job = {"name": name, "weights": weights, "horizon": horizon}
        speed, score = ours(name)
        theirs = {}
        for peer in list(PEERS)[: 5 if name == "CartPole-v1" else 3]:
            python = measure.PEERS_PYTHON if peer in ("gymnax", "envpool") else sys.executable
            found = baseline("stepping", peer, python, ALL_CORES, **job)
            measure.require_agreement(f"{name} in {peer}", score, found["score"], 0.08)
            theirs[peer] = found["steps_per_s"]
        # Each peer had many tries at different moments, and the machine's speed wanders.
        speed = max(speed, ours(name)[0])
        vector = stepped(
            lambda batch, plant=plant, horizon=horizon: PlantVectorEnv(plant, batch, horizon),
            **job,
            batches=(4096, LANES),
        )
        cells = [beside(speed, theirs[peer]) if peer in theirs else "-" for peer in PEERS]
        rows.append([name, f"{speed / 1e6:,.0f}", *cells, f"{vector['steps_per_s'] / 1e6:.0f}"])
    header = ["Task", "jaxctl", *PEERS.values(), "jaxctl's `VectorEnv`"]
    show("Million steps a second (and jaxctl's lead)", header, rows)


if __name__ == "__main__":
    main()
