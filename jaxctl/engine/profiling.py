"""Steps a second of any plant with any policy or learner, against the number of lanes."""

import json
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxctl.core.fields import resolve
from jaxctl.core.jaxprs import operations
from jaxctl.core.ranges import MAX_HORIZON, require_count, require_real
from jaxctl.core.totals import Counter
from jaxctl.core.trees import cast_reals, count_bytes
from jaxctl.engine.agents import Agents, Learning, Trials
from jaxctl.engine.checkpoints import Checkpoints
from jaxctl.engine.devices import map_blocks, replicate, split_rows
from jaxctl.engine.episodes import ClosedLoop, begin_lane, step_lane
from jaxctl.engine.evaluate import draw_starts, evaluate
from jaxctl.engine.objectives import rollout_cost
from jaxctl.engine.online import learn, new_agents
from jaxctl.engine.search import SearchTrainer, search
from jaxctl.engine.tiling import plan_tiles
from jaxctl.engine.trainer import Rows
from jaxctl.engine.workers import program_bytes
from jaxctl.learners.online.base import OnlineLearner
from jaxctl.learners.search.base import SearchLearner
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy, theta_of
from jaxctl.policies.linear import LinearPolicy

LANES = (256, 4096, 65_536, 1_048_576)
MOST_LANES = 2**26
_SEARCH_STARTS, _SEARCH_UPDATES = 16, 10
_MOST_BYTES = 2**29
_TIMING_SECONDS = 0.15
_CHAINS, _LINKS, _ROUNDS = 8, 16, 40_000
_ENDLESS = Trials(MAX_HORIZON, 2**30, points=1)
# Enough that work on the plant's constants, done once for all lanes, hardly counts.
_COUNTED_LANES = 1024


class Job(NamedTuple):
    function: Callable
    """Gives its results, and a `Counter` or an array of live steps."""
    arguments: Callable[[], tuple]
    lanes: int
    nominal_steps: int
    bytes: int = 0
    """Of its agents, if it has any."""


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
        if isinstance(learner, OnlineLearner):
            steps, trials = learner.burst * math.ceil(horizon / learner.burst), _ENDLESS

            def run(plant: Plant, learner: Any, agents: Agents) -> Any:
                learned = learn(plant, learner, agents, steps, trials)
                return learned, learned.live_steps

            def agents() -> tuple:
                born = new_agents(plant, learner, lanes, seed, trials, None, dtype)
                return *cast_reals((plant, learner), dtype), born

            one = jax.eval_shape(lambda: new_agents(plant, learner, 1, seed, trials, None, dtype))
            return Job(run, agents, lanes, lanes * steps, lanes * count_bytes(one))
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
        trainer = SearchTrainer.of(rollout_cost(plant, policy, count, horizon), learner, 1)
        candidates = trainer.asked_shape(Rows.of(np.zeros(1))).shape[1]
        restarts = math.ceil(lanes / (count * candidates))

        def train(plant: Plant, policy: Policy, learner: SearchLearner, starts: jax.Array) -> Any:
            objective = rollout_cost(plant, policy, starts, horizon)
            found = search(objective, learner, restarts, _SEARCH_UPDATES, seed)
            return found, found.live_steps

        lanes = restarts * count * candidates
        return Job(train, inputs, lanes, lanes * horizon * (_SEARCH_UPDATES + 1))

    def operations_per_step(self) -> float:
        if isinstance(self.learner, OnlineLearner):
            plant, learner, agents = jax.eval_shape(self.job(_COUNTED_LANES).arguments)
            learning = Learning(plant, learner, _ENDLESS, np.dtype(self.dtype))
            total = operations(Learning.run_burst, learning, agents, agents.diverged)
            return total / (_COUNTED_LANES * self.learner.burst)
        loop = ClosedLoop(*jax.eval_shape(self.job(1).arguments)[:2])
        words = jax.ShapeDtypeStruct((_COUNTED_LANES, 2), np.uint32)
        begin = jax.vmap(lambda loop, key: begin_lane(loop.bind({}), None, key), (None, 0))
        step = jax.vmap(lambda loop, lane: step_lane(loop.bind({}), lane), (None, 0))
        return operations(step, loop, jax.eval_shape(begin, loop, words)) / _COUNTED_LANES


def best_time(compiled: Callable, *arguments: Any) -> tuple[Any, float]:
    """The result, and the shortest of several runs: whatever else is running only adds time."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < _TIMING_SECONDS:
        began = time.perf_counter()
        result = jax.block_until_ready(compiled(*arguments))
        times.append(time.perf_counter() - began)
    return result, min(times)


def peak_job(dtype: DTypeLike) -> tuple[Callable, Float[Array, " lanes"], int]:
    """Nothing but multiply-adds on every device: the function, its argument and its operations."""

    def churn(_: Any, x: Array) -> Array:
        # Independent chains hide each other's latency.
        chains = [x + chain for chain in range(_CHAINS)]
        for _ in range(_LINKS):
            chains = [chain * x + 0.125 for chain in chains]
        return sum(chains[1:], chains[0]) * (1 / _CHAINS) + 0.125

    width = max(plan_tiles(1, 1).width, 256)

    def job(lanes: Array) -> Array:
        return map_blocks(lambda _, x: jax.lax.fori_loop(0, _ROUNDS, churn, x), (), lanes, width)

    lanes = jnp.full(width * jax.local_device_count(), 0.25, dtype)
    return job, lanes, _ROUNDS * operations(churn, 0, lanes)


def arithmetic_peak(dtype: DTypeLike) -> float:
    """Floating-point operations a second, measured on every device together."""
    job, lanes, count = peak_job(dtype)
    return count / best_time(jax.jit(job).lower(lanes).compile(), lanes)[1]


def prepare(job: Job) -> tuple[Any, tuple, float]:
    """The compiled job, its arguments on the devices, and the seconds that compiling took."""
    *shared, last = jax.jit(job.arguments)()
    place = split_rows if isinstance(last, Agents) else replicate
    arguments = jax.block_until_ready((*replicate(shared), place(last)))
    began = time.perf_counter()
    return jax.jit(job.function).lower(*arguments).compile(), arguments, time.perf_counter() - began


def _case(job: Job, each_step: float, peak: float) -> dict[str, Any]:
    compiled, arguments, compile_s = prepare(job)
    (_, steps), run_s = best_time(compiled, *arguments)
    live = np.sum(
        steps.to_numpy() if isinstance(steps, Counter) else np.asarray(steps), dtype=float
    )
    return {
        "lanes": job.lanes,
        "live_steps_per_s": live / run_s,
        "nominal_steps_per_s": job.nominal_steps / run_s,
        "live_steps": int(live),
        "run_s": run_s,
        "compile_s": compile_s,
        "peak_bytes": program_bytes(compiled) * jax.local_device_count(),
        "operations_per_step": each_step,
        "share_of_peak": each_step * live / run_s / peak,
    }


def measure(
    name: str,
    workload: Workload,
    lanes: Sequence[int],
    peak: float,
    most_seconds: float,
    checkpoints: Checkpoints,
) -> list[dict[str, Any]]:
    """One case for each size. Sizes that would take too long, or too much memory, are left out."""
    cases: list[dict[str, Any]] = []
    each_step = workload.operations_per_step()
    for size in sorted(lanes):
        job = workload.job(size)
        slow = cases and job.nominal_steps > most_seconds * cases[-1]["nominal_steps_per_s"]
        if slow or job.bytes > _MOST_BYTES:
            break
        saved = checkpoints.read(str(size), np.array(""))
        cases.append(
            {"name": name} | (json.loads(str(saved)) if saved else _case(job, each_step, peak))
        )
        checkpoints.save(str(size), np.array(json.dumps(cases[-1])))
    return cases


def throughput(
    plant: Plant | str,
    policy: Policy | str = LinearPolicy(),
    learner: SearchLearner | OnlineLearner | str | None = None,
    lanes: Sequence[int] = LANES,
    horizon: int = 500,
    *,
    most_seconds: float = 3.0,
    dtype: DTypeLike = np.float32,
) -> list[dict[str, Any]]:
    """Time `policy`'s episodes on `plant`, or a `learner`, for `horizon` steps in `dtype`.

    Each of the sizes in `lanes` gives a dictionary like one of `jaxctl throughput`'s cases. A size
    is left out if one run would take over `most_seconds`, or its agents over 512 MiB.
    """
    plant, policy = resolve("plant", plant, Plant), resolve("policy", policy, Policy)
    learner = learner and resolve("learner", learner, (SearchLearner, OnlineLearner))
    lanes = np.ravel(lanes).tolist()
    for count in lanes:
        require_count("lanes", count, MOST_LANES)
    require_count("horizon", horizon, MAX_HORIZON)
    require_real("most_seconds", most_seconds, {"above": 0, "infinite": True})
    name = f"{type(plant).__name__}, {type(policy if learner is None else learner).__name__}"
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    workload = Workload(plant, policy, learner, horizon, dtype=dtype)
    return measure(name, workload, lanes, arithmetic_peak(dtype), most_seconds, Checkpoints())
