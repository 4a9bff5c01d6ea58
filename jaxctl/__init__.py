"""Thousands of small control experiments at once, in JAX."""

import sys

from jaxctl.core import trig
from jaxctl.core.box import Box
from jaxctl.core.errors import InputError
from jaxctl.core.fields import setting, static
from jaxctl.core.grid import Grid
from jaxctl.core.mesh import Mesh
from jaxctl.core.runtime import setup
from jaxctl.engine.agents import Trials
from jaxctl.engine.checker import check
from jaxctl.engine.driver import Driver
from jaxctl.engine.evaluate import draw_starts, evaluate, trajectories
from jaxctl.engine.objectives import function_cost, rollout_cost
from jaxctl.engine.online import learn, new_agents
from jaxctl.engine.profiling import throughput
from jaxctl.engine.scoring import score
from jaxctl.engine.search import SearchTrainer, search
from jaxctl.engine.trainer import Reading, Rows, Trainer
from jaxctl.engine.training import Plan, train
from jaxctl.learners.online.base import OnlineLearner
from jaxctl.learners.online.elman_q import ElmanQ
from jaxctl.learners.online.tabular_q import TabularQ
from jaxctl.learners.search.base import SearchLearner
from jaxctl.learners.search.probes import Frequencies, PaperProbes, RandomProbes, Sinusoids
from jaxctl.learners.search.qsgd import QSGD
from jaxctl.papers.mountain_car.joint import affine_policy, joint_qsgd
from jaxctl.papers.mountain_car.policies import EnergyPolicy, ThresholdPolicy
from jaxctl.papers.mountain_car.regions import energy_qsgd, region_starts
from jaxctl.papers.mountain_car.training import train_histograms
from jaxctl.planning.value_iteration import value_iteration
from jaxctl.plants.acrobot import Acrobot
from jaxctl.plants.base import Plant
from jaxctl.plants.cart_pole import BOXES, CartPole
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.plants.pendulum import Pendulum
from jaxctl.policies.base import Policy
from jaxctl.policies.elman import Elman
from jaxctl.policies.linear import LinearPolicy
from jaxctl.policies.partitioned import PartitionedPolicy
from jaxctl.policies.switching import AffinePolicy, PolynomialPolicy
from jaxctl.results import statistics
from jaxctl.results.loading import load_policy
from jaxctl.results.result import load
from jaxctl.sweeps.run import sweep
from jaxctl.version import __version__

# So that `from jaxctl.trig import sin` works too.
sys.modules["jaxctl.trig"] = trig

__all__ = [
    "BOXES",
    "QSGD",
    "Acrobot",
    "AffinePolicy",
    "Box",
    "CartPole",
    "Driver",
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
    "Reading",
    "Rows",
    "SearchLearner",
    "SearchTrainer",
    "Sinusoids",
    "TabularQ",
    "ThresholdPolicy",
    "Trainer",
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
    "setting",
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
