"""Thousands of small control experiments at once, in JAX."""

from jaxctl import trig
from jaxctl.engine.evaluate import evaluate, trajectories
from jaxctl.engine.objectives import rollout_cost, score
from jaxctl.engine.online import OnlineLearner, Trials, learn, new_agents
from jaxctl.engine.search import SearchLearner, search
from jaxctl.engine.training import Plan, train
from jaxctl.errors import InputError
from jaxctl.experiments.controller import load_policy
from jaxctl.experiments.region_training import train_histograms
from jaxctl.experiments.regions import energy_qsgd, region_starts
from jaxctl.grid import Grid
from jaxctl.learners.elman_q import ElmanQ
from jaxctl.learners.probes import Frequencies, PaperProbes, Sinusoids
from jaxctl.learners.qsgd import QSGD
from jaxctl.learners.tabular_q import TabularQ
from jaxctl.plants.base import Plant
from jaxctl.plants.cart_pole import BOXES, CartPole
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.policies.base import Policy
from jaxctl.policies.elman import Elman
from jaxctl.policies.energy import EnergyPolicy
from jaxctl.policies.partitioned import PartitionedPolicy
from jaxctl.results.result import load
from jaxctl.runtime import setup
from jaxctl.struct import static
from jaxctl.version import __version__

__all__ = [
    "BOXES",
    "QSGD",
    "CartPole",
    "Elman",
    "ElmanQ",
    "EnergyPolicy",
    "Frequencies",
    "Grid",
    "InputError",
    "MountainCar",
    "OnlineLearner",
    "PaperProbes",
    "PartitionedPolicy",
    "Plan",
    "Plant",
    "Policy",
    "SearchLearner",
    "Sinusoids",
    "TabularQ",
    "Trials",
    "__version__",
    "energy_qsgd",
    "evaluate",
    "learn",
    "load",
    "load_policy",
    "new_agents",
    "region_starts",
    "rollout_cost",
    "score",
    "search",
    "setup",
    "static",
    "train",
    "train_histograms",
    "trajectories",
    "trig",
]
