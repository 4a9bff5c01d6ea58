"""Speed of the histogram job: against the baselines, through each interface, and at other sizes."""

import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import jaxctl
from benchmarks import measure
from benchmarks.measure import baseline, run_command, show, warm


def against_baselines(out):
    starts = jaxctl.region_starts()
    job = {"module": "plain_histograms", "function": "histograms", "starts": starts.tolist()}
    peers = {
        "plain `vmap(scan)`": baseline(**job),
        "plain `vmap(scan)`, 512-bit vectors": baseline(**job, env=measure.WIDE_VECTORS),
        "gymnax `step_env`": baseline(**job, physics="gymnax", python=measure.PEERS_PYTHON),
    }

    def command(*flags):
        runs = [run_command(["histograms", "--no-plots", *flags], out) for _ in range(5)]
        return runs[0], min(run["timing"]["run_s"] for run in runs)

    (default, default_s), (paper, paper_s) = command(), command("--preset", "paper")
    gymnasium, gymnasium_s = command("--dynamics", "gymnasium")
    for name, peer in peers.items():
        ours = (gymnasium if "gymnax" in name else default)["findings"]["uniform"]["training"]
        measure.require_agreement(name, ours["median"], peer["median"], 0.005)
    learner = jaxctl.energy_qsgd()
    in_jit = jax.jit(jaxctl.train_histograms)
    times = {
        "command": default_s,
        "library call": warm(lambda: jaxctl.train_histograms(learner, starts))[1],
        "inside the user's `jax.jit`": warm(lambda: in_jit(learner, starts))[1],
        "command, `--dynamics gymnasium`": gymnasium_s,
        "command, `--preset paper`": paper_s,
    }
    show(
        "The 800-restart job",
        ["Baseline", "JAX", "Warm run (s)"],
        [[name, peer["jax"], f"{peer['run_s']:.2f}"] for name, peer in peers.items()],
    )
    show(
        f"jaxctl on JAX {jax.__version__}",
        ["Interface", "Warm run (s)", *(f"x {name}" for name in peers)],
        [
            [name, f"{time:.3f}", *(f"{peer['run_s'] / time:.1f}" for peer in peers.values())]
            for name, time in times.items()
        ],
    )
    for name, run, time in (("default", default, default_s), ("paper", paper, paper_s)):
        live, nominal = run["steps"]["live"], run["steps"]["nominal"]
        print(f"{name}: {live:,} live steps of {nominal:,}; {live / time / 1e9:.2f} G live steps/s")


def whole_command(out):
    importing = [sys.executable, "-c", "import jax, optax, matplotlib.pyplot"]
    times = {"import jax, optax and pyplot": [], "first run": [], "compile cached": []}
    for _ in range(5):
        with tempfile.TemporaryDirectory() as cache:
            env = {"XDG_CACHE_HOME": cache, "MPLCONFIGDIR": str(Path(out, "matplotlib"))}
            measure.output(importing, env)
            imports, first, cached = times.values()
            imports.append(measure.seconds(lambda env=env: measure.output(importing, env)))
            first.append(run_command(["histograms"], out, env)["wall_s"])
            cached.append(run_command(["histograms"], out, env)["wall_s"])
    best = {name: min(values) for name, values in times.items()}
    floor = best["import jax, optax and pyplot"]
    rows = [[name, f"{time:.2f}", f"{time / floor:.2f}"] for name, time in best.items()]
    show("The whole command, plots included", ["", "Time (s)", "x the imports"], rows)


def other_sizes(out):
    odd_starts = Path(out, "starts.npy")
    np.save(odd_starts, np.random.default_rng(77).uniform([-1.2, -0.07], [0.5, 0.07], (77, 2)))
    jobs = {
        "800 restarts": [],
        "804 restarts": ["--restarts", 804],
        "77 starts": ["--starts", odd_starts],
        "8,000 restarts": ["--restarts", 8000],
        "80,000 restarts": ["--restarts", 80000],
    }
    rows, reference = [], None
    for name, flags in jobs.items():
        repeats = 1 if name == "80,000 restarts" else 5
        runs = [run_command(["histograms", *flags], out) for _ in range(repeats)]
        run_s = min(run["timing"]["run_s"] for run in runs)
        step = run_s / runs[0]["steps"]["live"]
        reference = reference or step
        rows.append(
            [name, f"{run_s:.2f}", f"{step / reference:.2f}", f"{runs[-1]['peak_mib']:.0f}"]
        )
    show("Other sizes", ["Job", "Warm run (s)", "Relative time a live step", "Peak MiB"], rows)


def main():
    jaxctl.setup()
    with tempfile.TemporaryDirectory() as out:
        against_baselines(out)
        whole_command(out)
        other_sizes(out)


if __name__ == "__main__":
    main()
