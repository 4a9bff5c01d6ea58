"""The Mountain Car paper's four regions, its starts, and its qSGD."""

import dataclasses
import math
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

from jaxctl.engine.chunks import chunk_size
from jaxctl.engine.tiling import CPU_WIDTH
from jaxctl.errors import InputError
from jaxctl.experiments.config import Config, option
from jaxctl.grid import Grid
from jaxctl.learners.probes import Frequencies, PaperProbes, Probes, Sinusoids
from jaxctl.learners.qsgd import QSGD
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.results.starts_file import load_starts
from jaxctl.struct import on_cpu

_CHUNK_STEPS = 1e10
REGIONS = 4
QUADRANTS = Grid(((-0.35,), (0.0,)))
SIGN_V = (1.0, 0.0)
# Independent streams of starts from one seed.
TRAINING, HELD_OUT, VALIDATION, UNTRAINED = range(4)

PRESETS: dict[str, dict[str, Any]] = {
    "default": {"probes": "sinusoids", "scale": 1e6, "radius": 3.0},
    "paper": {"probes": "paper-separate", "scale": 1.0, "radius": math.inf},
}


def energy_qsgd(preset: str = "default", **changes: Any) -> QSGD:
    """qSGD #1 for the energy policy: as the paper wrote it (`paper`), or repaired (`default`).

    `changes` are `probes` and `scale` as on the command line, or any other field of `QSGD`.
    """
    if preset not in PRESETS:
        raise InputError(f"preset must be one of {tuple(PRESETS)}, not {preset!r}")
    settings = PRESETS[preset] | changes
    name, scale = settings.pop("probes"), settings.pop("scale")
    probes: Probes = Sinusoids(Frequencies.from_radians(np.log([5, 13])))
    if name != "sinusoids":
        probes = PaperProbes(Frequencies.from_turns([0.3, 50]), name.removeprefix("paper-"))
    return QSGD(probes, scale=scale * np.array([1.0, 0.0]) + np.array([0.0, 1.0]), **settings)


def region_starts(
    per_region: int = 20, seed: int = 0, stream: int = TRAINING, grid: Grid = QUADRANTS
) -> np.ndarray:
    """Starts [4 x per_region, 2], uniform within each region and ordered by region."""
    low, high = MountainCar().bounds
    edges = np.array([low, [cuts[0] for cuts in grid.cuts], high])
    shares = np.random.default_rng([seed, stream]).random((REGIONS, per_region, 2))
    corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
    lower, upper = edges[corners, [0, 1]][:, None], edges[corners + 1, [0, 1]][:, None]
    return (lower + shares * (upper - lower)).reshape(-1, 2)


def random_starts(car: MountainCar, count: int, seed: int, stream: int) -> np.ndarray:
    """Starts [count, 2] from the car's own distribution, drawn on the host."""
    low, high = np.array(car.start_box)
    return np.random.default_rng([seed, stream]).uniform(low, high, (count, 2))


@dataclasses.dataclass(frozen=True, kw_only=True)
class RegionsConfig(Config):
    """What the paper's experiments share."""

    presets = PRESETS

    preset: Literal["default", "paper"] = option("default", "repaired, or as the paper wrote it")
    iterations: int = option(50, "qSGD updates in each restart", most=10**6)
    horizon: int = option(500, "steps after which an episode is cut off", most=10**5)
    starts: Path | None = option(None, "training starts: .npy, or CSV of position,velocity")
    starts_per_region: int = option(20, "training starts to draw, without --starts", most=10**4)
    position_cut: float = option(-0.35, "boundary between the regions", above=-1.2, below=0.5)
    velocity_cut: float = option(0.0, "boundary between the regions", above=-0.07, below=0.07)
    dynamics: Literal["paper", "gymnasium"] = option("paper", "order of the car's update")
    gain: float = option(0.08, "g in the gain g / (1 + n)^rho", above=0)
    gain_decay: float = option(0.95, "rho in the gain", least=0, most=2)
    probe_size: float = option(1.0, "eps: how far a probe moves theta", above=0)
    spread: float = option(1.0, "standard deviation of the first theta", least=0)
    probes: Literal["sinusoids", "paper-separate", "paper-summed"] | None = option(
        None, "the probing signal"
    )
    scale: float | None = option(None, "the unit in which qSGD sees theta1", above=0)
    radius: float | None = option(None, "ball to project on; inf for none", above=0, infinite=True)

    @property
    def plant(self) -> MountainCar:
        return MountainCar(self.dynamics)

    @property
    def grid(self) -> Grid:
        return Grid(((self.position_cut,), (self.velocity_cut,)))

    @property
    def learner(self) -> QSGD:
        names = ("gain", "gain_decay", "probe_size", "spread", "probes", "scale", "radius")
        return energy_qsgd(**{name: getattr(self, name) for name in names})

    def chunk_size(self, restarts: int, episodes: float, most: float = math.inf) -> int:
        """Restarts for a few seconds' work, where an update of each takes `episodes`."""
        speed = jax.local_device_count() * (1 if on_cpu() else 100)
        steps = episodes * (self.iterations + 1) * self.horizon
        return chunk_size(restarts, min(speed * _CHUNK_STEPS / steps, most), REGIONS * CPU_WIDTH)

    def training_starts(self) -> np.ndarray:
        if self.starts is None:
            starts = region_starts(self.starts_per_region, self.seed, TRAINING, self.grid)
        else:
            starts = load_starts(self.starts, self.plant)
        starts = starts.astype(self.dtype)
        require_every_region(starts, self.grid)
        if len(starts) * self.horizon >= 2**32:
            raise InputError(f"{len(starts):,} starts x --horizon must be under 2^32")
        return starts


def require_every_region(starts: np.ndarray, grid: Grid) -> None:
    counts = np.bincount(grid.index_rows(starts), minlength=REGIONS)
    for region in np.flatnonzero(counts == 0)[:1]:
        sides = ["at least" if region >> axis & 1 else "below" for axis in range(2)]
        raise InputError(
            f"each region needs a start, and none has position {sides[0]} {grid.cuts[0][0]:g} "
            f"and velocity {sides[1]} {grid.cuts[1][0]:g}"
        )
