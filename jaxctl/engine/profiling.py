"""Steps a second of any plant with any policy or learner, against the number of lanes."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxctl.engine import arithmetic, online, rollout
from jaxctl.engine.counter import Counter
from jaxctl.engine.devices import replicate, split_rows
from jaxctl.engine.evaluate import draw_starts, evaluate, theta_of
from jaxctl.engine.objectives import rollout_cost
from jaxctl.engine.search import SearchLearner, search
from jaxctl.errors import require_count, require_instance, require_real
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy
from jaxctl.policies.linear import LinearPolicy
from jaxctl.struct import cast_reals

LANES = (256, 4096, 65_536, 1_048_576)
MOST_LANES = 2**26
_SEARCH_STARTS, _SEARCH_UPDATES = 16, 10
_MOST_BYTES = 2**29
_TIMING_SECONDS = 0.15
# Enough that work on the plant's constants, done once for all lanes, hardly counts.
_COUNTED_LANES = 1024


class Job(NamedTuple):
    function: Callable
    """Gives its results, and a `Counter` or an array of live steps."""
    arguments: Callable[[], tuple]
    lanes: int
    nominal_steps: int


class Workload(NamedTuple):
    """Rollouts of `policy`; or with a `learner`, its search for that policy or its own learning."""

    plant: Plant
    policy: Policy = LinearPolicy()
    learner: Any = None
    horizon: int = 500
    seed: int = 0
    dtype: Any = np.float32

    def job(self, lanes: int) -> Job:
        plant, policy, learner, horizon, seed, dtype = self
        if isinstance(learner, online.OnlineLearner):
            steps, trials = learner.burst * math.ceil(horizon / learner.burst), self._trials

            def learn(plant: Plant, learner: Any, agents: online.Agents) -> Any:
                learned = online.learn(plant, learner, agents, steps, trials)
                return learned, learned.live_steps

            def agents() -> tuple:
                born = online.new_agents(plant, learner, lanes, seed, trials, None, dtype)
                return *cast_reals((plant, learner), dtype), born

            return Job(learn, agents, lanes, lanes * steps)
        count = lanes if learner is None else _SEARCH_STARTS
        policy = policy.replace(theta=theta_of(plant, policy))

        def inputs() -> tuple:
            return *cast_reals((plant, policy, learner), dtype), draw_starts(
                plant, count, seed, dtype
            )

        def roll(plant: Plant, policy: Policy, _: None, starts: jax.Array) -> Any:
            episodes = evaluate(plant, policy, starts, horizon)
            return episodes, episodes.steps

        if learner is None:
            return Job(roll, inputs, lanes, lanes * horizon)
        restarts = math.ceil(lanes / (count * learner.candidates))

        def train(plant: Plant, policy: Policy, learner: SearchLearner, starts: jax.Array) -> Any:
            objective = rollout_cost(plant, policy, starts, horizon)
            found = search(objective, learner, restarts, _SEARCH_UPDATES, seed)
            return found, found.live_steps

        lanes = restarts * count * learner.candidates
        return Job(train, inputs, lanes, lanes * horizon * (_SEARCH_UPDATES + 1))

    @property
    def _trials(self) -> online.Trials:
        return online.Trials(rollout.MAX_HORIZON, 2**30, points=1)

    def operations_per_step(self) -> float:
        if isinstance(self.learner, online.OnlineLearner):
            plant, learner, agents = jax.eval_shape(self.job(_COUNTED_LANES).arguments)

            def burst(setup: online.Setup, agents: online.Agents) -> online.Agents:
                return online.run_burst(setup, self._trials, agents, agents.diverged)[0]

            total = arithmetic.operations(burst, online.Setup(plant, learner), agents)
            return total / (_COUNTED_LANES * self.learner.burst)
        plant, policy, *_ = jax.eval_shape(self.job(1).arguments)

        def lanes(loop: rollout.Loop) -> rollout.Lane:
            words = jnp.zeros((_COUNTED_LANES, 2), jnp.uint32)
            return jax.vmap(lambda key: rollout.begin_lane(*loop.own({}), None, key))(words)

        def step(loop: rollout.Loop, lanes: rollout.Lane) -> Any:
            return jax.vmap(lambda lane: rollout.step_lane(*loop.own({}), lane))(lanes)

        loop = rollout.Loop(plant, policy)
        return arithmetic.operations(step, loop, jax.eval_shape(lanes, loop)) / _COUNTED_LANES


def best_time(compiled: Callable, *arguments: Any) -> tuple[Any, float]:
    """The result, and the shortest of several runs: whatever else is running only adds time."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < _TIMING_SECONDS:
        began = time.perf_counter()
        result = jax.block_until_ready(compiled(*arguments))
        times.append(time.perf_counter() - began)
    return result, min(times)


def arithmetic_peak(dtype: DTypeLike) -> float:
    """Floating-point operations a second, measured on every device together."""
    job, lanes, operations = arithmetic.peak_job(dtype)
    return operations / best_time(jax.jit(job).lower(lanes).compile(), lanes)[1]


def prepare(job: Job) -> tuple[Any, tuple, float]:
    """The compiled job, its arguments on the devices, and the seconds that compiling took."""
    *shared, last = jax.jit(job.arguments)()
    place = split_rows if isinstance(last, online.Agents) else replicate
    arguments = jax.block_until_ready((*replicate(shared), place(last)))
    began = time.perf_counter()
    return jax.jit(job.function).lower(*arguments).compile(), arguments, time.perf_counter() - began


def measure(
    name: str, workload: Workload, lanes: Sequence[int], peak: float, most_seconds: float
) -> list[dict[str, Any]]:
    """One case for each size. Sizes that would take too long, or too much memory, are left out."""
    cases: list[dict[str, Any]] = []
    operations = workload.operations_per_step()
    for job in map(workload.job, sorted(lanes)):
        shapes = jax.tree.leaves(jax.eval_shape(job.arguments))
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in shapes)
        slow = cases and job.nominal_steps > most_seconds * cases[-1]["nominal_steps_per_s"]
        if slow or size > _MOST_BYTES:
            break
        compiled, arguments, compile_s = prepare(job)
        (_, steps), run_s = best_time(compiled, *arguments)
        live = np.sum(
            steps.to_numpy() if isinstance(steps, Counter) else np.asarray(steps), dtype=float
        )
        memory = compiled.memory_analysis()
        parts = (
            getattr(memory, f"{part}_size_in_bytes") for part in ("argument", "output", "temp")
        )
        cases.append(
            {
                "name": name,
                "lanes": job.lanes,
                "live_steps_per_s": live / run_s,
                "nominal_steps_per_s": job.nominal_steps / run_s,
                "live_steps": int(live),
                "run_s": run_s,
                "compile_s": compile_s,
                "peak_bytes": sum(parts) * jax.local_device_count(),
                "operations_per_step": operations,
                "share_of_peak": operations * live / run_s / peak,
            }
        )
    return cases


def throughput(
    plant: Plant,
    policy: Policy = LinearPolicy(),
    learner: SearchLearner | online.OnlineLearner | None = None,
    lanes: Sequence[int] = LANES,
    horizon: int = 500,
    *,
    most_seconds: float = 3.0,
    dtype: DTypeLike = np.float32,
) -> list[dict[str, Any]]:
    """Time `policy`'s episodes, a search for that policy, or an online learner, at each size.

    Each size gives a dictionary like one of `jaxctl throughput`'s cases. A size is left out if one
    run would take over `most_seconds`, or if its agents would take over 512 MiB.
    """
    require_instance("plant", plant, Plant)
    require_instance("policy", policy, Policy)
    require_instance("learner", learner, SearchLearner | online.OnlineLearner | None)
    lanes = np.ravel(lanes).tolist()
    for count in lanes:
        require_count("lanes", count, MOST_LANES)
    require_count("horizon", horizon, rollout.MAX_HORIZON)
    require_real("most_seconds", most_seconds, {"above": 0, "infinite": True})
    name = f"{type(plant).__name__}, {type(policy if learner is None else learner).__name__}"
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    workload = Workload(plant, policy, learner, horizon, dtype=dtype)
    return measure(name, workload, lanes, arithmetic_peak(dtype), most_seconds)
