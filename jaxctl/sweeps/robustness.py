"""A sweep with no learner: one fixed controller's cost and failures, at each of the settings."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxctl.core.randomness import as_seed, restart_keys
from jaxctl.core.struct import field_values, with_overrides
from jaxctl.core.totals import Counter
from jaxctl.core.trees import cast_reals, real_dtype, select, take
from jaxctl.engine.checkpoints import Arrays
from jaxctl.engine.driver import Chunk
from jaxctl.engine.episodes import ClosedLoop
from jaxctl.engine.evaluate import draw_starts, evaluate
from jaxctl.engine.trainer import Reading, Rows, Trainer
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy, theta_of
from jaxctl.policies.scaled import ScaledPolicy, with_own_ranges
from jaxctl.sweeps.study import Study

WORST = 5


class Stress(Trainer):
    """One iteration runs a row's episodes. Each restart has starts and noise of its own."""

    closed_loop: ClosedLoop
    starts: Any
    """The starts that all rows use, or None to draw `count` of them."""
    seed: Any
    count: int
    horizon: int

    def rows_per_block(self, rows: Rows) -> int:
        return 1

    @property
    def loop(self) -> ClosedLoop:
        return self.closed_loop

    def begin(self, rows: Rows) -> Reading:
        found = jax.eval_shape(jax.vmap(self._run), rows)
        zeros, no = jnp.zeros_like(rows.numbers), jnp.zeros(rows.numbers.shape, bool)
        blank = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), found)
        return Reading(blank, zeros, no, no, Counter(zeros, zeros))

    def advance(self, rows: Rows, state: Reading, iterations: Array) -> Reading:
        found, ran = take(self._run(take(rows, 0)), None), iterations > 0
        return select(ran[0], state._replace(value=found, iteration=iterations, stopped=ran), state)

    def read(self, rows: Rows, state: Reading) -> Reading:
        return state

    def _run(self, row: Rows) -> dict[str, Array]:
        plant, policy = field_values(with_overrides(self.closed_loop, row.overrides)).values()
        seed, dtype = as_seed(restart_keys(self.seed, row.numbers)), real_dtype(policy.theta)
        starts = draw_starts(plant, self.count, seed, dtype) if self.starts is None else self.starts
        cost, steps, done = evaluate(plant, policy, starts, self.horizon, seed=seed)
        failed = jnp.isnan(cost) | (plant.declares_done & (done != plant.done_is_goal))
        # A failure is worse than any cost, and an early one worse than a late one.
        lasting = steps if plant.done_is_goal else -steps
        worst = jnp.lexsort((lasting, jnp.nan_to_num(cost, nan=jnp.inf), failed))[::-1][:WORST]
        return {
            "test_cost": cost.mean(),
            "cost_variance": cost.var(),
            "test_steps": steps.mean(dtype=dtype),
            "live_steps": steps.sum(dtype=jnp.uint32),
            "failure_rate": failed.mean(dtype=dtype),
            "worst_starts": starts[worst, : plant.unwrapped.state_size],
            "worst_cost": cost[worst],
            "worst_steps": steps[worst],
            "worst_failed": failed[worst],
        }


def stress_trainer(study: Study, seed: int, dtype: np.dtype) -> Stress:
    policy = fixed_policy(study)
    loop = ClosedLoop(study.plant, policy.replace(theta=theta_of(study.plant, policy)))
    loop, starts = cast_reals((loop, study.fixed_starts), dtype)
    return Stress(loop, starts, np.uint32(seed), study.test_starts, study.horizon)


def fixed_policy(study: Study) -> Policy:
    """The study's policy, which must stay the same controller while the plant's ranges change."""
    policy = study.policy
    return with_own_ranges(policy, study.plant) if isinstance(policy, ScaledPolicy) else policy


def collect_stress(chunk: Chunk) -> dict[str, np.ndarray]:
    """With the names of an ordinary sweep's arrays. Nothing is chosen, so none are held out."""
    found = dict(chunk.training.reading.value)
    found["live_steps"], zeros = (
        found["live_steps"].astype(np.int64),
        np.zeros(len(chunk.testing), np.int64),
    )
    for kind in ("cost", "steps"):
        tested = found[f"test_{kind}"]
        found |= {f"validation_{kind}": tested, f"curve_{kind}": tested[:, None]}
    no_training = {
        "kept_iteration": zeros,
        "curve_iteration": zeros[:, None],
        "curve_live_steps": zeros[:, None],
    }
    return found | no_training | {"diverged": np.isnan(found["test_cost"])}


def worst_episodes(
    plant: Plant, labels: Mapping[str, list], arrays: Arrays
) -> list[dict[str, Any]]:
    """The worst starts over all settings and restarts, without repeats."""
    cost, steps, failed = (arrays[f"worst_{name}"] for name in ("cost", "steps", "failed"))
    keys = (steps if plant.done_is_goal else -steps), np.nan_to_num(cost, nan=np.inf), failed
    found: dict[Any, dict[str, Any]] = {}
    for flat in np.lexsort([key.ravel() for key in keys])[::-1]:
        at = np.unravel_index(flat, cost.shape)
        start = arrays["worst_starts"][at]
        found[at[:-2], start.tobytes()] = {
            "at": {name: values[i] for (name, values), i in zip(labels.items(), at, strict=False)},
            "start": dict(zip(plant.unwrapped.variable_names, start, strict=False)),
            "cost": cost[at],
            "steps": steps[at],
            "failed": failed[at],
        }
        if len(found) == WORST:
            break
    return list(found.values())
