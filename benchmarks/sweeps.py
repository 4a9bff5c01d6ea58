"""What a sweep costs beside plain restarts, and a user's plant beside the package's."""

import tempfile
from pathlib import Path

import numpy as np

import jaxctl
from benchmarks import measure
from benchmarks.measure import run_command, seconds, show, warm
from jaxctl.core.user_code import import_class
from jaxctl.plants import mountain_car

RESTARTS, ITERATIONS = 16, 200
STARTS, ENERGY = jaxctl.region_starts().astype(np.float32), jaxctl.EnergyPolicy((0, 0))
# Narrow ranges, so that every setting has about the plain restarts' work.
AXES = {
    "plant.force": np.linspace(0.00098, 0.00102, 20),
    "learner.gain": np.linspace(0.07, 0.09, 20),
}
FILE = """
plant = "mountain_car"
policy = "threshold"
iterations = 50
starts = 8
learner = {name = "qsgd", probes_per_update = 4}
axes.plant.force = {from = 0.001, to = 0.002, count = 20}
axes.learner.gain = {from = 0.01, to = 0.1, count = 20}
"""


def main():
    jaxctl.setup()
    car, learner = jaxctl.MountainCar(), jaxctl.energy_qsgd()
    options = {"policy": ENERGY, "iterations": ITERATIONS, "starts": STARTS, "plots": False}

    def sweep(plant=car, axes=AXES, restarts=RESTARTS, **more):
        """The best of several: seconds training, and seconds in the whole call."""
        results = []

        def call():
            results.append(jaxctl.sweep(plant, learner, axes, restarts, **options, **more))

        whole = min(seconds(call) for _ in range(5))
        return min(result.summary["timing"]["run_s"] for result in results), whole

    with tempfile.TemporaryDirectory() as folder:
        source = Path(mountain_car.__file__).read_text().replace(', name="mountain_car"', "")
        (Path(folder) / "own.py").write_text(source)
        own = import_class("own.py:MountainCar", Path(folder))()
        objective = jaxctl.rollout_cost(car, ENERGY, STARTS, 500)
        plain = warm(lambda: jaxctl.search(objective, learner, 400 * RESTARTS, ITERATIONS))[1]
        times = {
            "`search`, 6,400 restarts": (plain, plain),
            "a sweep of those, with no axes": sweep(axes={}, restarts=400 * RESTARTS),
            "20 x 20 settings x 16 restarts": sweep(),
            "the same, with checkpoints and files": sweep(out=Path(folder, "run")),
            "the same, with the plant outside the package": sweep(own),
        }
        rows = [
            [name, f"{run:.2f}", f"{run / plain:.2f}", f"{whole:.2f}"]
            for name, (run, whole) in times.items()
        ]
        show("Sweeps", ["Job", "Training (s)", "x `search`", "Whole call (s)"], rows)

        file, rows = Path(folder, "sweep.toml"), []
        file.write_text(FILE)
        for restarts in (64, 640):
            run = run_command(["sweep", file, "--restarts", restarts], Path(folder, "sized"))
            measure.require_agreement("diverged restarts", run["findings"]["diverged"], 0, 0)
            timing = run["timing"]
            figures = timing["run_s"], timing["evaluate_s"], run["wall_s"]
            rows.append(
                [f"{400 * restarts:,}", *(f"{s:.1f}" for s in figures), f"{run['peak_mib']:.0f}"]
            )
        show(
            "A sweep's size",
            ["Restarts", "Training (s)", "Scoring (s)", "Command (s)", "Peak MiB"],
            rows,
        )


if __name__ == "__main__":
    main()
