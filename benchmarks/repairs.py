"""What each repair to the Mountain Car paper's method contributes, over seeds 0 to 19."""

import itertools
import math

import numpy as np

import jaxctl
from benchmarks.measure import show
from jaxctl.papers.mountain_car.regions import HELD_OUT, PRESETS, SIGN_V

SEEDS = range(20)


def row(**settings):
    learner, car = jaxctl.energy_qsgd(**settings), jaxctl.MountainCar()
    stuck, ratios = [], []
    for seed in SEEDS:
        starts = jaxctl.region_starts(seed=seed).astype(np.float32)
        fresh = jaxctl.region_starts(250, seed, HELD_OUT).astype(np.float32)
        found = jaxctl.train_histograms(learner, starts, seed=seed)
        restarts = np.array([found.uniform_cost, found.partitioned_region_cost.ravel()])
        stuck.append(np.mean(~(restarts <= 100), axis=1))
        policy = jaxctl.EnergyPolicy(SIGN_V)
        on_fresh = jaxctl.score(jaxctl.rollout_cost(car, policy, fresh, 500), found.uniform_theta)
        medians = [
            np.median(cost) for cost in (found.uniform_cost, found.partitioned_cost, on_fresh)
        ]
        sign_v = [jaxctl.evaluate(car, policy, s, 500).cost.mean() for s in (starts, starts, fresh)]
        ratios.append(np.divide(medians, sign_v) - 1)
    excess = zip(np.median(ratios, 0), np.max(ratios, 0), strict=True)
    return [
        *(f"{share:.2%}" for share in np.mean(stuck, 0)),
        *(f"{typical:+.2%} ({worst:+.2%})" for typical, worst in excess),
    ]


def main():
    jaxctl.setup()
    paper, default = PRESETS["paper"], PRESETS["default"]
    cases = [
        dict(zip(paper, values, strict=True))
        for values in itertools.product(*zip(paper.values(), default.values(), strict=True))
    ]
    cases.insert(1, paper | {"probes": "paper-summed"})
    cases.append(default | {"radius": 1.0})
    header = ["Probes", "Scale", "Radius", "Stuck, uniform", "Stuck, one region"]
    header += ["Uniform", "Partitioned", "Uniform, held out"]
    rows = [
        [
            case["probes"],
            f"{case['scale']:g}",
            "none" if math.isinf(case["radius"]) else f"{case['radius']:g}",
            *row(**case),
        ]
        for case in cases
    ]
    show("Median cost against sign(v): typical seed (worst seed)", header, rows)


if __name__ == "__main__":
    main()
