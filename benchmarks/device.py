"""The three headline jobs on JAX's default device: for a GPU or an old JAX."""

import jax

import jaxctl
from benchmarks.measure import baseline, require_agreement, show, warm


def main():
    starts = jaxctl.region_starts()
    # Before this process takes the device's memory.
    plain = baseline("plain_histograms", "histograms", starts=starts.tolist())
    jaxctl.setup()
    learner, wide = jaxctl.energy_qsgd(), jax.default_backend() != "cpu"
    found, run_s = warm(lambda: jaxctl.train_histograms(learner, starts), 10)
    require_agreement(
        "the median", float(jax.numpy.median(found.uniform_cost)), plain["median"], 0.005
    )
    (cars,) = jaxctl.throughput(
        jaxctl.MountainCar(), jaxctl.EnergyPolicy((1, 0)), lanes=[2**24 if wide else 2**20]
    )
    table = jaxctl.TabularQ.paper(jaxctl.BOXES)
    (agents,) = jaxctl.throughput(
        jaxctl.CartPole(), learner=table, lanes=[2**18 if wide else 4096], horizon=4096
    )
    rows = [
        [
            "the 800-restart job",
            f"{1e3 * run_s:.1f} ms, {plain['run_s'] / run_s:.1f}x plain `vmap(scan)`",
        ],
        [
            "Mountain Car",
            "{:.2f} G live steps/s, {:.2f} G nominal".format(
                cars["live_steps_per_s"] / 1e9, cars["nominal_steps_per_s"] / 1e9
            ),
        ],
        ["tabular Q-learning", f"{agents['live_steps_per_s'] / 1e9:.3f} G updates/s"],
    ]
    show(
        f"{jax.device_count()} x {jax.devices()[0].device_kind}, JAX {jax.__version__}",
        ["Job", "Speed"],
        rows,
    )


if __name__ == "__main__":
    main()
