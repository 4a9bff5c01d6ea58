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
from jaxctl.learners.search.backprop import Backprop
from jaxctl.learners.search.base import SearchLearner
from jaxctl.learners.search.cmaes import CMAES
from jaxctl.learners.search.probes import Frequencies, PaperProbes, RandomProbes, Sinusoids
from jaxctl.learners.search.qsgd import QSGD
from jaxctl.papers.mountain_car.joint import affine_policy, joint_qsgd
from jaxctl.papers.mountain_car.policies import EnergyPolicy, ThresholdPolicy
from jaxctl.papers.mountain_car.regions import energy_qsgd, region_starts
from jaxctl.papers.mountain_car.training import train_histograms
from jaxctl.planning.linear_model import linearize
from jaxctl.planning.lqr import lqr
from jaxctl.planning.value_iteration import value_iteration
from jaxctl.plants.acrobot import Acrobot
from jaxctl.plants.base import Plant
from jaxctl.plants.cart_pole import BOXES, CartPole
from jaxctl.plants.continuous import ContinuousPlant
from jaxctl.plants.continuous_car import ContinuousCar
from jaxctl.plants.double_pole import DoublePole
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.plants.pendulum import Pendulum
from jaxctl.plants.swing_up import SwingUp
from jaxctl.plants.wrappers import Delayed, Randomized
from jaxctl.policies.base import Policy
from jaxctl.policies.elman import Elman
from jaxctl.policies.linear import LinearPolicy
from jaxctl.policies.networks import MLPPolicy, RecurrentPolicy
from jaxctl.policies.partitioned import PartitionedPolicy
from jaxctl.policies.pid import PIDPolicy
from jaxctl.policies.switching import AffinePolicy, PolynomialPolicy
from jaxctl.results import statistics
from jaxctl.results.export import export
from jaxctl.results.loading import load_policy
from jaxctl.results.plots.episodes import plot_episodes
from jaxctl.results.result import load
from jaxctl.solving.solve import solve
from jaxctl.sweeps.run import sweep
from jaxctl.version import __version__

# So that `from jaxctl.trig import sin` works too.
sys.modules["jaxctl.trig"] = trig

__all__ = [
    "BOXES",
    "CMAES",
    "QSGD",
    "Acrobot",
    "AffinePolicy",
    "Backprop",
    "Box",
    "CartPole",
    "ContinuousCar",
    "ContinuousPlant",
    "Delayed",
    "DoublePole",
    "Driver",
    "Elman",
    "ElmanQ",
    "EnergyPolicy",
    "Frequencies",
    "Grid",
    "InputError",
    "LinearPolicy",
    "MLPPolicy",
    "Mesh",
    "MountainCar",
    "OnlineLearner",
    "PIDPolicy",
    "PaperProbes",
    "PartitionedPolicy",
    "Pendulum",
    "Plan",
    "Plant",
    "Policy",
    "PolynomialPolicy",
    "RandomProbes",
    "Randomized",
    "Reading",
    "RecurrentPolicy",
    "Rows",
    "SearchLearner",
    "SearchTrainer",
    "Sinusoids",
    "SwingUp",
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
    "export",
    "function_cost",
    "joint_qsgd",
    "learn",
    "linearize",
    "load",
    "load_policy",
    "lqr",
    "new_agents",
    "plot_episodes",
    "region_starts",
    "rollout_cost",
    "score",
    "search",
    "setting",
    "setup",
    "solve",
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
