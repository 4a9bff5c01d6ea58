"""Steps a second of each plant, policy and learner on this machine."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxctl.core.errors import unknown
from jaxctl.core.fields import setting
from jaxctl.engine import profiling
from jaxctl.engine.checkpoints import Checkpoints
from jaxctl.engine.profiling import Workload
from jaxctl.engine.progress import Bar
from jaxctl.learners.online.tabular_q import TabularQ
from jaxctl.learners.search.backprop import Backprop
from jaxctl.learners.search.cmaes import CMAES
from jaxctl.learners.search.qsgd import QSGD
from jaxctl.papers.cart_pole import elman, tabular
from jaxctl.papers.mountain_car import joint
from jaxctl.papers.mountain_car.policies import EnergyPolicy, ThresholdPolicy
from jaxctl.papers.mountain_car.regions import SIGN_V, energy_qsgd
from jaxctl.plants.acrobot import Acrobot
from jaxctl.plants.cart_pole import BOXES, CartPole
from jaxctl.plants.double_pole import DoublePole
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.plants.pendulum import Pendulum
from jaxctl.plants.swing_up import SwingUp
from jaxctl.policies.linear import LinearPolicy
from jaxctl.policies.networks import MLPPolicy, RecurrentPolicy
from jaxctl.policies.pid import PIDPolicy
from jaxctl.policies.switching import PolynomialPolicy
from jaxctl.results import config, runner
from jaxctl.results.result import Result
from jaxctl.results.table import table

FIGURES = ("throughput.png",)
BALANCING = LinearPolicy((0, 0.24, 3, 0.63, 10))
TWO_POLES = LinearPolicy((0, -1.1, -0.9, -9.8, -5.8, 6, 5.6))
PUMPING = LinearPolicy((0, 0, 0, 0, 0, -1000, 1000))


class Config(config.Config):
    lanes: tuple[int, ...] = setting(profiling.LANES, "batch sizes", most=profiling.MOST_LANES)
    only: tuple[str, ...] | None = setting(None, "just the cases whose name holds one of these")
    most_seconds: float = setting(2.0, "leave out sizes whose run would take longer", above=0)
    trace: bool = setting(False, "write a JAX profiler trace of each case's first size")


def _workloads(config: Config) -> dict[str, Workload]:
    car, pole, network = MountainCar(), CartPole(), elman.Config().learner
    # An untrained table or network drops the pole at once, so for them it cannot fall.
    loose, rng = CartPole(track_limit=math.inf, angle_limit=math.inf), np.random.default_rng(0)
    polynomial = PolynomialPolicy(np.zeros(15), *car.bounds, (0, 1))
    weights = jax.jit(lambda: network.network.init(jax.random.key(0), config.dtype))()
    every = {
        "mountain car, energy policy": Workload(car, EnergyPolicy(SIGN_V)),
        "mountain car, threshold policy": Workload(car, ThresholdPolicy((-1,))),
        "mountain car, polynomial policy": Workload(car, polynomial),
        "mountain car, 8 x 8 affine policy": Workload(car, joint.affine_policy(car, 8)),
        "cart-pole, linear policy": Workload(pole, BALANCING),
        "cart-pole, table policy": Workload(
            loose, TabularQ(BOXES).policy(loose, jnp.asarray(rng.random((162, 2))))
        ),
        "cart-pole, Elman policy": Workload(loose, network.policy(loose, weights)),
        "acrobot, linear policy": Workload(Acrobot(), PUMPING),
        "pendulum, 64-cell linear policy": Workload(Pendulum(), LinearPolicy(cells=4), horizon=200),
        "swing-up, 16-unit network": Workload(SwingUp(), MLPPolicy()),
        "swing-up, 8-unit recurrent network": Workload(SwingUp(), RecurrentPolicy()),
        "swing-up, PID policy": Workload(SwingUp(), PIDPolicy()),
        "double pole, linear policy": Workload(DoublePole(), TWO_POLES),
        "pendulum, adaptive qSGD": Workload(Pendulum(), learner=QSGD(), horizon=200),
        "pendulum, CMA-ES": Workload(Pendulum(), learner=CMAES(), horizon=200),
        "pendulum, backpropagation": Workload(Pendulum(), learner=Backprop(), horizon=200),
        "mountain car, qSGD": Workload(car, EnergyPolicy((0, 0)), energy_qsgd()),
        "cart-pole, tabular Q": Workload(pole, learner=TabularQ.paper(BOXES), horizon=4096),
        "cart-pole, tabular Q with traces": Workload(
            pole, learner=tabular.Config().learner, horizon=4096
        ),
        "cart-pole, Elman Q": Workload(pole, learner=network, horizon=2048),
    }
    words = [word.lower() for word in config.only or [""]]
    for word in words:
        if not any(word in name.lower() for name in every):
            raise unknown("case", word, every)
    return {
        name: workload._replace(seed=config.seed, dtype=np.dtype(config.dtype))
        for name, workload in every.items()
        if any(word in name.lower() for word in words)
    }


def run(config: Config) -> Result:
    with jax.enable_x64(config.dtype == "float64"):
        compute = functools.partial(_compute, config, _workloads(config))
    return runner.run_experiment("throughput", config, compute, FIGURES)


def _compute(config: Config, workloads: dict[str, Workload], checkpoints: Checkpoints) -> Result:
    peak = profiling.arithmetic_peak(config.dtype)
    cases: list[dict[str, Any]] = []
    with Bar(len(workloads), timed=False) as bar:
        for place, (name, workload) in enumerate(workloads.items()):
            limits = peak, config.most_seconds, checkpoints.part(f"case{place}")
            cases += profiling.measure(name, workload, config.lanes, *limits)
            bar.show(place + 1)
    if config.trace:
        first = min(config.lanes)
        jobs = {name: profiling.prepare(each.job(first)) for name, each in workloads.items()}
        with jax.profiler.trace(
            runner.folder_of("throughput", config) / "trace", create_perfetto_trace=True
        ):
            for name, (compiled, arguments, _) in jobs.items():
                with jax.profiler.TraceAnnotation(name):
                    jax.block_until_ready(compiled(*arguments))
    summary = {
        "timing": {kind: sum(case[kind] for case in cases) for kind in ("compile_s", "run_s")},
        "steps": {"live": sum(case["live_steps"] for case in cases)},
        "peak_operations_per_s": peak,
        "cases": cases,
    }
    return Result(summary, {})


def report(result: Result) -> str:
    summary = result.summary
    rows = [
        [
            case["name"],
            f"{case['lanes']:,}",
            *(f"{case[f'{kind}_steps_per_s'] / 1e6:,.1f}" for kind in ("live", "nominal")),
            f"{case['share_of_peak']:.1%}",
            f"{case['compile_s']:.2f}",
            f"{case['peak_bytes'] / 2**20:,.1f}",
        ]
        for case in summary["cases"]
    ]
    header = ["case", "lanes", "live M/s", "nominal M/s", "of peak", "compile (s)", "MiB"]
    machine = summary["environment"]
    return (
        f"{machine['device_count']} x {machine['device']}, JAX {machine['jax']}, "
        f"{machine['dtype']}: a peak of "
        f"{summary['peak_operations_per_s'] / 1e9:,.0f} G operations a second.\n"
        f"{table(header, rows)}\n"
        "Sizes left out would pass --most-seconds, or 512 MiB of agents."
    )
