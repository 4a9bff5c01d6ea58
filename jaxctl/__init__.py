"""Thousands of small control experiments at once, in JAX."""

from jaxctl import trig
from jaxctl.engine.evaluate import evaluate, trajectories
from jaxctl.engine.objectives import rollout_cost, score
from jaxctl.engine.search import SearchLearner, search
from jaxctl.errors import InputError
from jaxctl.experiments.region_training import train_histograms
from jaxctl.experiments.regions import energy_qsgd, region_starts
from jaxctl.grid import Grid
from jaxctl.learners.probes import Frequencies, PaperProbes, Sinusoids
from jaxctl.learners.qsgd import QSGD
from jaxctl.plants.base import Plant
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.policies.base import Policy
from jaxctl.policies.energy import EnergyPolicy
from jaxctl.policies.partitioned import PartitionedPolicy
from jaxctl.results.result import load
from jaxctl.runtime import setup
from jaxctl.struct import static
from jaxctl.version import __version__

__all__ = [
    "QSGD",
    "EnergyPolicy",
    "Frequencies",
    "Grid",
    "InputError",
    "MountainCar",
    "PaperProbes",
    "PartitionedPolicy",
    "Plant",
    "Policy",
    "SearchLearner",
    "Sinusoids",
    "__version__",
    "energy_qsgd",
    "evaluate",
    "load",
    "region_starts",
    "rollout_cost",
    "score",
    "search",
    "setup",
    "static",
    "train_histograms",
    "trajectories",
    "trig",
]
