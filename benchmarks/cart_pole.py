"""Speed of the online learners against Numba and plain Flax, in live steps."""

import tempfile

import numpy as np

import jaxctl
from benchmarks import measure
from benchmarks.measure import baseline, run_command, show, warm
from jaxctl.papers.cart_pole import elman, tabular

ENDLESS = jaxctl.Trials(2**24, 10**6)


def rate(learner, agents, steps, tile=None):
    """Live steps a second, and the median trials by then."""
    pole = jaxctl.CartPole()
    born = jaxctl.new_agents(pole, learner, agents, trials=ENDLESS)
    learned, run_s = warm(lambda: jaxctl.learn(pole, learner, born, steps, ENDLESS, tile), 3)
    return np.sum(learned.live_steps, dtype=float) / run_s, np.median(learned.trial)


def main():
    jaxctl.setup()
    plain, default = jaxctl.TabularQ.paper(jaxctl.BOXES), tabular.Config().learner
    network = elman.Config().learner
    page = {"module": "numba_tabular", "function": "tabular", "rate": 0.2, "discount": 0.85}
    traced = page | {
        "rate": default.learning_rate,
        "discount": default.discount,
        "decay": default.trace_decay,
        "foresight": default.foresight,
    }
    flax = {
        "module": "plain_elman",
        "function": "elman",
        "rate": network.learning_rate,
        "discount": network.discount,
        "decay": network.trace_decay,
        "exploration": network.exploration,
        "window": network.window,
    }
    # After a failure jaxctl waits for the window's end, so only at a window of 1 must they agree.
    trials = rate(network.replace(window=1), 32, 4000)[1]
    theirs = baseline(**flax | {"window": 1}, agents=32, steps=4000)
    measure.require_agreement("the network", trials, theirs["median_trials"], 0.1)
    rows = []
    for name, peer_name, learner, peer, agents, steps in (
        ("page's table, 512 agents", "Numba", plain, page, 512, 200_000),
        ("page's table, one agent", "Numba", plain, page, 1, 10_000_000),
        ("default table, 512 agents", "Numba", default, traced, 512, 200_000),
        ("default network, 64 agents", "plain Flax", network, flax, 64, 128_000),
    ):
        theirs = baseline(**peer, agents=agents, steps=steps)
        ours, trials = rate(learner, agents, steps, tile=1 if agents == 1 else None)
        if agents > 1 and peer is not flax:
            measure.require_agreement(name, trials, theirs["median_trials"], 0.2)
        speeds = [f"{speed / 1e6:.1f}" for speed in (ours, theirs["steps_per_s"])]
        rows.append([name, peer_name, *speeds, f"{ours / theirs['steps_per_s']:.1f}"])
    show("Million live updates a second", ["Job", "Peer", "jaxctl", "Peer's", "Ratio"], rows)


def memory():
    with tempfile.TemporaryDirectory() as out:
        for command in ("tabular", "elman"):
            flags = ["--restarts", 800, "--max-steps", 100_000, "--validation-starts", 1]
            print(
                f"{command}, 800 agents: {run_command([command, *flags], out)['peak_mib']:.0f} MiB"
            )


if __name__ == "__main__":
    main()
    memory()
