"""Training all of a partition's regions at once, on the policy that switches between them."""

import math
from typing import Any

import numpy as np
import optax
from jax.typing import DTypeLike

from jaxctl.core.box import Box
from jaxctl.core.fields import resolve
from jaxctl.core.mesh import Mesh
from jaxctl.learners.search.qsgd import QSGD
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.policies.partitioned import PartitionedPolicy
from jaxctl.policies.switching import AffinePolicy

FRESH_STARTS = 32


def affine_policy(car: MountainCar, cells: int, dtype: DTypeLike = np.float32) -> PartitionedPolicy:
    """An affine rule in each of `cells` x `cells` regions of `car`, in `dtype`: sign(v) so far."""
    car = resolve("car", car, MountainCar)
    mesh = Mesh.over(Box(*car.bounds), cells)
    local = AffinePolicy(None, mesh, (0.0, 1 / car.max_speed))
    return PartitionedPolicy(np.zeros((mesh.size, 3), dtype), local, mesh)


def joint_iterations(cells: int) -> int:
    return 2000 if cells == 1 else min(max(1750 * cells, 6000), 28_000)


def joint_qsgd(dynamics: str, cells: int, iterations: int, **changes: Any) -> QSGD:
    """qSGD #3 under Adam, tuned for `affine_policy` of so many `cells` and `iterations`.

    `dynamics` is the car's, and `changes` are other fields of `QSGD`.

    A region whose parameters stray far acts the same throughout, and no probe then moves it. So
    fine partitions begin within a small ball, which grows. Gymnasium's starts all lie near one
    path, which only small probes leave intact.
    """
    fine = cells > 2
    settings: dict[str, Any] = {
        "gain": 0.05 if fine else 0.04,
        "gain_decay": 2.0 if fine else 1.0,
        "probe_size": 0.5 * min(1, cells / 8) ** 0.8,
        "probe_decay": 1.5 if fine else 1.0,
        "delay": iterations / 4.5,
        "radius": 2.5 * max(1, cells / 8) if fine else math.inf,
        "radius_growth": 1.1,
        "spread": 0.0,
        "variant": 3,
        "probes_per_update": 32,
    }
    if dynamics == "gymnasium":
        settings |= {"gain": 0.006, "gain_decay": 1.0, "probe_size": 0.04, "probe_decay": 0.7}
    return QSGD.paper(**{"optimizer": optax.adam} | settings | changes)
