"""The Mountain Car paper's four regions, its starts, and its qSGD."""

import math
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxctl.core.errors import InputError
from jaxctl.core.fields import same_as, setting
from jaxctl.core.grid import Grid
from jaxctl.core.randomness import as_seed
from jaxctl.core.ranges import require_count
from jaxctl.learners.search.probes import Frequencies, PaperProbes, Probes, Sinusoids
from jaxctl.learners.search.qsgd import QSGD
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.results.config import Config
from jaxctl.results.starts_file import load_starts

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
    """qSGD #1 for the energy policy, by `preset`: as in the `paper`, or repaired (`default`).

    `changes` are `probes` and `scale` as on the command line, or any other field of `QSGD`.
    """
    if preset not in PRESETS:
        raise InputError(f"preset must be one of {tuple(PRESETS)}, not {preset!r}")
    settings = PRESETS[preset] | changes
    name, scale = settings.pop("probes"), settings.pop("scale")
    probes: Probes = Sinusoids(Frequencies.from_radians(np.log([5, 13])))
    if name != "sinusoids":
        probes = PaperProbes(Frequencies.from_turns([0.3, 50]), name.removeprefix("paper-"))
    return QSGD.paper(probes, scale=scale * np.array([1.0, 0.0]) + np.array([0.0, 1.0]), **settings)


def region_starts(
    per_region: int = 20, seed: int = 0, stream: int = TRAINING, grid: Grid = QUADRANTS
) -> np.ndarray:
    """Starts [4 x `per_region`, 2], uniform within each region of `grid` and ordered by region.

    One `seed` has many independent streams of them, numbered by `stream`.
    """
    require_count("per_region", per_region, 2**24)
    low, high = MountainCar().bounds
    edges = np.array([low, [cuts[0] for cuts in grid.cuts], high])
    shares = np.random.default_rng([int(as_seed(seed)), stream]).random((REGIONS, per_region, 2))
    corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
    lower, upper = edges[corners, [0, 1]][:, None], edges[corners + 1, [0, 1]][:, None]
    return (lower + shares * (upper - lower)).reshape(-1, 2)


def random_starts(car: MountainCar, count: int, seed: int, stream: int) -> np.ndarray:
    """Starts [count, 2] from the car's own distribution, drawn on the host."""
    low, high = np.array(car.start_box)
    return np.random.default_rng([seed, stream]).uniform(low, high, (count, 2))


class RegionsConfig(Config):
    """What the paper's experiments share."""

    presets = PRESETS

    preset: Literal["default", "paper"] = setting("default", "repaired, or as the paper wrote it")
    iterations: int = setting(50, "qSGD updates in each restart", most=10**6)
    horizon: int = setting(500, "steps after which an episode is cut off", most=10**5)
    starts: Path | None = setting(None, "training starts: .npy, or CSV of position,velocity")
    starts_per_region: int = setting(20, "training starts to draw, without --starts", most=10**4)
    position_cut: float = setting(-0.35, "boundary between the regions", above=-1.2, below=0.5)
    velocity_cut: float = setting(0.0, "boundary between the regions", above=-0.07, below=0.07)
    dynamics: Literal["paper", "gymnasium"] = same_as(MountainCar, "dynamics")
    gain: float = same_as(QSGD, "gain", QSGD.paper().gain)
    gain_decay: float = same_as(QSGD, "gain_decay", QSGD.paper().gain_decay)
    probe_size: float = same_as(QSGD, "probe_size", QSGD.paper().probe_size)
    spread: float = same_as(QSGD, "spread", QSGD.paper().spread)
    probes: Literal["sinusoids", "paper-separate", "paper-summed"] | None = setting(
        None, "the probing signal"
    )
    scale: float | None = setting(None, "the unit in which qSGD sees theta1", above=0)
    radius: float | None = same_as(QSGD, "radius", None)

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
