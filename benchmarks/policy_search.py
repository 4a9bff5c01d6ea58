"""Time to a given policy quality, partitioned rollouts, and value iteration, against the peers."""

import jax
import numpy as np

import jaxctl
from benchmarks import measure
from benchmarks.measure import baseline, show, warm
from jaxctl.papers.mountain_car.optimum import optimal_steps

SEEDS = range(3)
TARGETS = (0.01, 0.003)
TEST = np.random.default_rng(2).uniform([-1.2, -0.07], [0.5, 0.07], (10_000, 2)).astype(np.float32)
# Each side has one setting tuned for each target, on other seeds, and gets the better of the two.
CMA_ES = [
    {"degree": 5, "population": 32, "fresh_starts": 128, "spread": 0.1, "generations": 500},
    {"degree": 5, "population": 32, "fresh_starts": 512, "spread": 0.2, "generations": 600},
]
QSGD = [
    {"starts": 32, "iterations": 600, "gain": 0.08, "probe_size": 0.4, "radius": 4.0, "delay": 400},
    {
        "starts": 64,
        "iterations": 2500,
        "gain": 0.08,
        "probe_size": 0.4,
        "radius": 4.0,
        "delay": 600,
    },
]


class AnywhereCar(jaxctl.MountainCar):
    """gymnax's update order, from starts all over the box."""

    @property
    def start_box(self):
        return self.bounds


def qsgd(starts, iterations, seed, **settings):
    """One restart, which uses one core."""
    car = AnywhereCar("gymnasium")
    policy, learner = (
        jaxctl.affine_policy(car, 8),
        jaxctl.joint_qsgd("paper", 8, iterations, **settings),
    )
    objective, record = (
        jaxctl.rollout_cost(car, policy, starts, 140),
        np.arange(1, 51) * iterations // 50,
    )
    found, run_s = warm(
        lambda: jaxctl.search(objective, learner, 1, iterations, seed, record=record), 1
    )
    costs = jaxctl.evaluate(car, policy, TEST, 200, found.history[0]).cost
    return {"run_s": run_s, "costs": np.mean(costs, 1)}


def time_to(runs, cost):
    """The median over seeds, and for one seed the first record at or under `cost`."""
    times = []
    for run in runs:
        reached = np.flatnonzero(np.array(run["costs"]) <= cost)
        times.append(run["run_s"] * (reached[0] + 1) / 50 if len(reached) else np.inf)
    return np.median(times)


def time_to_quality():
    best = optimal_steps("gymnasium", TEST, 200).mean()
    ours = [[qsgd(**setting, seed=seed) for seed in SEEDS] for setting in QSGD]
    theirs = [
        [
            baseline("car_search", "cma_es", measure.PEERS_PYTHON, **setting, seed=seed)
            for seed in SEEDS
        ]
        for setting in CMA_ES
    ]
    rows = []
    for target in TARGETS:
        own, peer = (
            min(time_to(runs, best * (1 + target)) for runs in side) for side in (ours, theirs)
        )
        # A peer that never arrives has taken at least its whole run.
        longest = np.median([run["run_s"] for run in theirs[-1]])
        mark, peer = ("", peer) if np.isfinite(peer) else ("over ", longest)
        rows.append(
            [
                f"time to {target:.1%} of the optimum",
                "gymnax, CMA-ES",
                f"{own:.2f}",
                f"{mark}{peer:.2f}",
                f"{mark}{peer / own:.1f}",
            ]
        )
    return rows


def compared(job, peer, run_s, mean, theirs):
    measure.require_agreement(job, mean, theirs["mean"], 0.002)
    return [job, peer, f"{run_s:.3f}", f"{theirs['run_s']:.3f}", f"{theirs['run_s'] / run_s:.1f}"]


def rollouts():
    car, policies = jaxctl.MountainCar(), 64
    theta = np.random.default_rng(0).normal(0, 0.05, (64, 3)).astype(np.float32)
    thetas, policy = jax.device_put(np.tile(theta, (policies, 1, 1))), jaxctl.affine_policy(car, 8)
    thetas += 1e-4 * np.random.default_rng(1).normal(size=thetas.shape).astype(np.float32)
    episodes, run_s = warm(lambda: jaxctl.evaluate(car, policy, TEST, 500, thetas))
    theirs = baseline(
        "car_search",
        "partitioned_rollouts",
        theta=theta.tolist(),
        policies=policies,
        count=len(TEST),
    )
    return compared(
        "640,000 rollouts, 8 x 8 regions", "plain `vmap(scan)`", run_s, episodes.cost.mean(), theirs
    )


def value_iteration():
    values, run_s = warm(lambda: jaxctl.value_iteration(jaxctl.MountainCar(), 1024).theta, 3)
    theirs = baseline("car_search", "value_iteration", points=1024)
    return compared("value iteration, 1024 x 1024", "Numba", run_s, values.mean(), theirs)


def main():
    jaxctl.setup()
    rows = [rollouts(), value_iteration(), *time_to_quality()]
    show("Seconds", ["Job", "Peer", "jaxctl", "Peer's", "Ratio"], rows)


if __name__ == "__main__":
    main()
