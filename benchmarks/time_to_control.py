"""Seconds of training until a controller is good, against evosax and rejax. Compiling is apart."""

import functools

import numpy as np

import jaxctl
from benchmarks import measure
from benchmarks.measure import baseline, show, warm

SEEDS = [0, 1, 2]
# Each task's horizon, and the mean cost that counts as good.
TASKS = {"pendulum": (200, 160), "acrobot": (200, 80), "swing_up": (1000, -900)}
_UPDATES = 300
# A peer is stopped at this many times our time.
_PATIENCE = 15


def planned(name, horizon, target):
    policy, seconds = warm(lambda: jaxctl.value_iteration(name, 41, tolerance=0.1), 3)
    cost = jaxctl.evaluate(name, policy, jaxctl.draw_starts(name, 4096), horizon).cost.mean()
    return seconds if cost <= target else np.inf


def searched(name, horizon, target, seed):
    """One restart, as each peer has. It uses one core."""
    objective = jaxctl.rollout_cost(name, jaxctl.MLPPolicy(hidden=(12,)), 4, horizon)
    marks, starts = np.arange(0, _UPDATES + 1, 10), jaxctl.draw_starts(name, 512, 99)
    search = functools.partial(jaxctl.search, objective, jaxctl.CMAES(0.5), 1, seed=seed)
    thetas = {part: rows[0] for part, rows in search(_UPDATES, record=marks).history.items()}
    costs = jaxctl.evaluate(name, objective.policy, starts, horizon, thetas).cost.mean(1)
    good = marks[costs <= target]
    return warm(lambda: search(int(good[0])), 1)[1] if len(good) else np.inf


def require_same_swing_up():
    """gymnax has no swing-up, so the peers get one that is written here."""
    start, policy = [0.1, 0.0, 3.0, 0.5], jaxctl.LinearPolicy([0, 0, 0, 0, 0, -3.0])
    paths = jaxctl.trajectories("swing_up", policy, [start], 200)
    inputs = paths.inputs[0, : paths.episodes.steps[0]].tolist()
    theirs = baseline("learners", "swing_up_cost", measure.PEERS_PYTHON, start=start, inputs=inputs)
    measure.require_agreement("the swing-up", paths.episodes.cost[0], theirs, 1e-3)


def main():
    jaxctl.setup()
    require_same_swing_up()
    rows = []
    for name, task in TASKS.items():
        if name == "pendulum":
            method, own = "value iteration", planned(name, *task)
        else:
            method, own = "CMA-ES", np.median([searched(name, *task, seed) for seed in SEEDS])
        limit = float(np.clip(_PATIENCE * own, 5, 20))
        job = {"name": name, "horizon": task[0], "target": task[1], "limit": limit, "seeds": SEEDS}
        peers = [
            ("evolve", {"algorithm": "CMA_ES"}),
            ("evolve", {"algorithm": "PGPE"}),
            ("ppo", {}),
        ]
        row = [name, task[1], f"{own:.2f} ({method})"]
        for function, more in peers:
            times = baseline(
                "learners", function, measure.PEERS_PYTHON, measure.WIDE_VECTORS, **job, **more
            )
            peer = np.median([np.inf if each is None else each for each in times])
            shown = min(peer, limit) if np.isinf(peer) else peer
            row.append("over " * bool(np.isinf(peer)) + f"{shown:.1f} ({shown / own:.0f}x)")
        rows.append(row)
    show(
        "Seconds",
        ["Task", "Good cost", "jaxctl", "evosax CMA-ES", "evosax PGPE", "rejax PPO"],
        rows,
    )


if __name__ == "__main__":
    main()
