"""The Mountain Car tab's settings."""

from pathlib import Path

from jaxctl.core.ranges import require_real
from jaxctl.demo.car_run import CarRun, TrainingRun, configure, open_run
from jaxctl.demo.tab import Settings, Tab
from jaxctl.plants.mountain_car import MountainCar


class CarTab(Tab):
    defining = frozenset({"cells", "seed"})

    def __init__(self) -> None:
        super().__init__(cells=8, seed=0, position=-0.5, velocity=0)

    def _check(self, changes: Settings) -> Settings:
        settings, (low, high) = self.settings | changes, MountainCar().bounds
        configure(settings["cells"], settings["seed"])
        for name, least, most in zip(low._fields, low, high, strict=True):
            require_real(f"the {name}", settings[name], {"least": least, "most": most})
        return changes

    def _new_run(self) -> CarRun:
        return TrainingRun(configure(self.settings["cells"], self.settings["seed"]))

    def _open_run(self, folder: Path) -> CarRun:
        return open_run(folder)

    def _tune(self) -> None:
        self.run.race((self.settings["position"], self.settings["velocity"]))

    def _advance(self) -> None:
        self.run.advance()
