"""What sampled steps and random episodes reveal about a plant."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxctl.core.jaxprs import digest
from jaxctl.core.randomness import to_key
from jaxctl.core.trees import FEW_VARIABLES, as_vector, host_row, names_of, real_dtype, take
from jaxctl.engine.checkpoints import Arrays
from jaxctl.plants.base import Plant
from jaxctl.plants.random_walks import any_input, any_state, random_walk
from jaxctl.plants.stepping import draw_start, has_open_loop, step_state

_SAMPLES, _WALK_STEPS = 512, 100
# Bounds this many times wider than all that the plant does leave a policy nearly blind.
_ABSURD = 1000


class Finding(NamedTuple):
    kind: Literal["error", "warning", "speed"]
    message: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


def sample_keys() -> Array:
    return to_key(np.random.default_rng(0).integers(2**32, size=(_SAMPLES, 2), dtype=np.uint32))


def one_step(plant: Plant, key: Array) -> dict[str, Array]:
    """One step from anywhere, under a random input."""
    state_key, input_key, noise_key = jax.random.split(key, 3)
    x, u = any_state(plant, state_key), any_input(plant, input_key)
    after = step_state(plant, x, u, noise_key)
    return {
        "x": plant.to_row(x),
        "u": as_vector(u),
        "observe": as_vector(plant.observe(x)),
        "step": plant.to_row(after),
        "cost": jnp.reshape(plant.cost(x, u, after), 1),
        "done": plant.done(after),
    }


def _sample(plant: Plant, key: Array) -> dict[str, Array]:
    start = draw_start(plant, jax.random.fold_in(key, 0), real_dtype(plant))
    return one_step(plant, key) | {
        "start": plant.to_row(start),
        "start_done": plant.done(start),
        "range": as_vector(plant.observation_bounds),
    }


def _walks(plant: Plant, key: Array) -> dict[str, Array]:
    """Random episodes: two from a start, and two from anywhere."""
    start_key, state_key, noise_key, input_key = jax.random.split(key, 4)
    start = draw_start(plant, start_key, real_dtype(plant))
    pairs = jax.tree.map(lambda a, b: jnp.stack([a, a, b, b]), start, any_state(plant, state_key))
    walk = jax.vmap(lambda x, key: random_walk(plant, x, key, noise_key, _WALK_STEPS))
    steps, live = walk(pairs, jax.random.split(input_key, 4))
    seen = jax.vmap(lambda x: as_vector(plant.observe(x)))(take(steps.x, 0))
    seen = jnp.where(live[0, :, None], seen, as_vector(plant.observe(start)))
    return {
        "totals": jnp.where(live, steps.cost, 0).sum(1),
        "lengths": live.sum(1),
        "lowest": seen.min(0) * 1.0,
        "highest": seen.max(0) * 1.0,
    }


def value_findings(plant: Plant, errors_only: bool) -> Iterator[Finding]:
    # Traced twice: a number drawn by Python or NumPy is frozen into each trace.
    first, second = (
        str(jax.make_jaxpr(lambda *inputs: _sample(*inputs))(plant, sample_keys()[0]))
        for _ in range(2)
    )
    if first != second:
        yield Finding(
            "error", "the plant draws numbers outside JAX, which get frozen; write noise(key)"
        )
    seen = jax.device_get(_sampled(_sample, plant))
    if broken := [*_start_findings(plant, seen), *_not_finite(plant, seen)]:
        yield from broken
        return
    yield from _observations_outside(plant, seen)
    if not errors_only:
        seen |= jax.device_get(_sampled(_walks, plant))
        yield from _cost_findings(plant, seen)
        yield from _absurd_bounds(plant, seen)


def plant_digest(plant: Plant) -> str:
    """A hash of all the plant's code."""
    return digest(_sample, plant, sample_keys()[0]) + str(plant.done_is_goal)


@functools.partial(jax.jit, static_argnums=0)
def _sampled(function: Callable, plant: Plant) -> dict[str, Array]:
    return jax.vmap(function, (None, 0))(plant, sample_keys())


def _outside(rows: np.ndarray, ends: tuple[Any, Any]) -> np.ndarray:
    low, high = map(host_row, ends)
    slack = np.nan_to_num(1e-5 * (high - low), posinf=0)
    return np.argwhere(~((rows >= low - slack) & (rows <= high + slack)))


def _start_findings(plant: Plant, seen: Arrays) -> Iterator[Finding]:
    names, (low, high) = plant.variable_names, plant.bounds_rows
    for row, column in _outside(seen["start"], plant.state_bounds)[:1]:
        yield Finding(
            "error",
            f"reset gives a start outside the bounds: {names[column]} = "
            f"{seen['start'][row, column]:g}; widen them from {low[column]:g} to {high[column]:g}",
        )
    if seen["start_done"].all():
        yield Finding("error", "every start is already done; done must be false at a start")


def _not_finite(plant: Plant, seen: Arrays) -> Iterator[Finding]:
    names = plant.variable_names
    for name in ("observe", "step", "cost"):
        for row, column in np.argwhere(~np.isfinite(seen[name]))[:1]:
            pairs = zip(names[:FEW_VARIABLES], seen["x"][row], strict=False)
            state = ", ".join(f"{each} = {value:g}" for each, value in pairs)
            culprit = f" for {names[column]}" if name == "step" else ""
            # An adaptive solver may give up on a few states, and only their episodes are lost.
            rare = has_open_loop(plant) and np.mean(np.isfinite(seen[name])) > 0.5
            yield Finding(
                "warning" if rare else "error",
                f"{name} gives NaN or infinity{culprit} at {state}, with the input "
                f"{seen['u'][row].tolist()}; guard that case, or narrow the bounds",
            )
            return


def _cost_findings(plant: Plant, seen: Arrays) -> Iterator[Finding]:
    totals, lengths = seen["totals"], seen["lengths"]
    if np.isnan(totals[:, :2]).any():
        yield Finding(
            "warning",
            f"random inputs give NaN or infinity within {_WALK_STEPS} steps; "
            "limit the state in step, or end the episode in done",
        )
    elif all(np.array_equal(each[:, ::2], each[:, 1::2]) for each in (totals, lengths)):
        yield Finding(
            "warning",
            f"no input changed the cost, in {2 * _SAMPLES:,} pairs of random episodes (the first "
            f"cost {totals[0, 0]:g}); make sure that step uses u, and that cost or done reads "
            "what u moves",
        )
    ending, going = seen["cost"][seen["done"]], seen["cost"][~seen["done"]]
    fails = not plant.done_is_goal and len(ending) and len(going)
    if fails and 0 < going.mean() > ending.mean() / 10:
        yield Finding(
            "warning",
            f"failing costs about {ending.mean():.3g}, and a step about {going.mean():.3g}, "
            "so it pays to fail; add a penalty of at least a step's cost times the horizon",
        )


def _observations_outside(plant: Plant, seen: Arrays) -> Iterator[Finding]:
    low, high = map(host_row, bounds := plant.observation_bounds)
    names = names_of(bounds[0])
    for row, column in _outside(seen["observe"], bounds)[:1]:
        written = type(plant.unwrapped).observation_bounds is not Plant.observation_bounds
        yield Finding(
            "error",
            f"the observation {names[column]} reaches {seen['observe'][row, column]:g}, "
            f"outside its observation_bounds of {low[column]:g} to {high[column]:g}; "
            + ("widen them" if written else "write that property"),
        )


def _absurd_bounds(plant: Plant, seen: Arrays) -> Iterator[Finding]:
    low, high = map(host_row, plant.observation_bounds)
    names = names_of(plant.observation_bounds[0])
    lowest, highest = seen["lowest"].min(0), seen["highest"].max(0)
    for column in np.flatnonzero((highest > lowest) & (high - low > _ABSURD * (highest - lowest))):
        yield Finding(
            "warning",
            f"the bounds of {names[column]} are {low[column]:g} to {high[column]:g}, but random "
            f"inputs move it only from {lowest[column]:.3g} to {highest[column]:.3g}; "
            "narrow them, since policies and tables take their scale from them",
        )
