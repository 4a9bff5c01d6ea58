"""Thousands of small control experiments at once, in JAX."""

from jaxctl import trig
from jaxctl.box import Box
from jaxctl.engine.evaluate import draw_starts, evaluate, trajectories
from jaxctl.engine.objectives import function_cost, rollout_cost, score
from jaxctl.engine.online import OnlineLearner, Trials, learn, new_agents
from jaxctl.engine.profiling import throughput
from jaxctl.engine.search import SearchLearner, search
from jaxctl.engine.training import Plan, train
from jaxctl.errors import InputError
from jaxctl.experiments.controller import load_policy
from jaxctl.experiments.joint import affine_policy, joint_qsgd
from jaxctl.experiments.region_training import train_histograms
from jaxctl.experiments.regions import energy_qsgd, region_starts
from jaxctl.experiments.sweep import sweep
from jaxctl.grid import Grid
from jaxctl.learners.elman_q import ElmanQ
from jaxctl.learners.probes import Frequencies, PaperProbes, RandomProbes, Sinusoids
from jaxctl.learners.qsgd import QSGD
from jaxctl.learners.tabular_q import TabularQ
from jaxctl.learners.value_iteration import value_iteration
from jaxctl.mesh import Mesh
from jaxctl.plants.acrobot import Acrobot
from jaxctl.plants.base import Plant
from jaxctl.plants.cart_pole import BOXES, CartPole
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.plants.pendulum import Pendulum
from jaxctl.policies.base import Policy
from jaxctl.policies.elman import Elman
from jaxctl.policies.energy import EnergyPolicy
from jaxctl.policies.linear import LinearPolicy
from jaxctl.policies.partitioned import PartitionedPolicy
from jaxctl.policies.switching import AffinePolicy, PolynomialPolicy, ThresholdPolicy
from jaxctl.results import statistics
from jaxctl.results.result import load
from jaxctl.runtime import setup
from jaxctl.struct import static
from jaxctl.sweeps.checker import check
from jaxctl.version import __version__

__all__ = [
    "BOXES",
    "QSGD",
    "Acrobot",
    "AffinePolicy",
    "Box",
    "CartPole",
    "Elman",
    "ElmanQ",
    "EnergyPolicy",
    "Frequencies",
    "Grid",
    "InputError",
    "LinearPolicy",
    "Mesh",
    "MountainCar",
    "OnlineLearner",
    "PaperProbes",
    "PartitionedPolicy",
    "Pendulum",
    "Plan",
    "Plant",
    "Policy",
    "PolynomialPolicy",
    "RandomProbes",
    "SearchLearner",
    "Sinusoids",
    "TabularQ",
    "ThresholdPolicy",
    "Trials",
    "__version__",
    "affine_policy",
    "check",
    "draw_starts",
    "energy_qsgd",
    "evaluate",
    "function_cost",
    "joint_qsgd",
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
    "statistics",
    "sweep",
    "throughput",
    "train",
    "train_histograms",
    "trajectories",
    "trig",
    "value_iteration",
]
