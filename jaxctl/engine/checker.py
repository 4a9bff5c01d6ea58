"""Checking a hand-written plant: its shapes and ranges, and what costs it speed."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxctl.core.box import Box
from jaxctl.core.errors import InputError, explain, user_place
from jaxctl.core.fields import resolve
from jaxctl.core.jaxprs import equations
from jaxctl.core.randomness import drawn_by
from jaxctl.core.struct import field_values
from jaxctl.core.trees import (
    FEW_VARIABLES,
    are_whole,
    as_pytree,
    cast_reals,
    count_numbers,
    host_row,
    is_real,
    names_of,
)
from jaxctl.engine.evaluate import trajectories
from jaxctl.engine.symptoms import Finding, one_step, sample_keys, value_findings
from jaxctl.plants.base import Plant
from jaxctl.plants.continuous import ContinuousPlant
from jaxctl.plants.random_walks import any_input
from jaxctl.plants.stepping import draw_start, step_state
from jaxctl.policies.base import Policy

_SLOW = {
    "sin": "uses jnp.sin; jaxctl.trig.sin is several times faster on a CPU",
    "cos": "uses jnp.cos; jaxctl.trig.cos is several times faster on a CPU",
    "rem": "uses %; for an angle, jaxctl.trig.wrap is faster",
    "dot_general": "uses a matrix product; for a few variables, written-out sums are faster",
    "sort": "sorts, which stops a rollout compiling to one kernel",
    "while": "has a while loop, in which every lane waits for the slowest",
    "pure_callback": "calls back into Python at every step",
    "debug_callback": "calls back into Python at every step",
    "debug_print": "prints at every step",
}


def check(
    plant: Plant | str, dtype: DTypeLike = np.float32, policy: Policy | str | None = None
) -> list[Finding]:
    """What is wrong with `plant` in `dtype`, and what makes it slow. An empty list is a pass.

    With a `policy`, it also tries one step of that on the plant.
    """
    try:
        with jax.enable_x64(np.dtype(dtype) == np.float64):
            findings = list(_findings(plant := resolve("plant", plant, Plant), np.dtype(dtype)))
            if policy is not None:
                start = np.zeros((1, plant.state_size), dtype)
                _traced("the policy", lambda: trajectories(plant, policy, start, 1))
            return findings
    except InputError as error:
        return [Finding("error", str(error))]


def require_sound(plant: Plant, dtype: DTypeLike) -> None:
    """Refuse a plant in which `check` would find an error."""
    try:
        for finding in _findings(plant, np.dtype(dtype), errors_only=True):
            if finding.kind == "error":
                raise InputError(finding.message)
    except InputError as error:
        raise InputError(f"{type(plant.unwrapped).__name__}: {error}") from error


def _traced(name: str, function: Callable, *arguments: Any) -> Any:
    """The shapes that `function` returns, or an error that says why it cannot be traced."""
    try:
        return jax.eval_shape(function, *arguments)
    except InputError:
        raise
    except Exception as error:
        cause = explain(error)
        if isinstance(error, NotImplementedError) and not str(error):
            raise InputError(f"{name} is missing") from error
        if isinstance(error, jax.errors.TracerBoolConversionError):
            advice = "a Python if, and, or, min or max on a traced value; use jnp.where, & and |"
        elif isinstance(
            error, jax.errors.TracerArrayConversionError | jax.errors.ConcretizationTypeError
        ):
            advice = "NumPy, math or float() on a traced value; use jax.numpy"
        else:
            raise InputError(f"{name} fails: {cause}") from error
        raise InputError(f"{name} uses {advice}{user_place(error)}") from error


def _findings(plant: Plant, dtype: np.dtype, errors_only: bool = False) -> Iterator[Finding]:
    for name, value in field_values(plant).items():
        leaves = map(np.asarray, jax.tree.leaves(value))
        if any(is_real(leaf) and np.isnan(leaf).any() for leaf in leaves):
            raise InputError(f"{name} is NaN")
    for name in vars(plant).keys() - {field.name for field in dataclasses.fields(plant)}:
        raise InputError(f"{name} is stored, but is no field; make it a property")
    plant = cast_reals(plant, dtype)
    # Absurd bounds overflow in NumPy, before they can be named.
    with np.errstate(over="ignore"):
        _check_shapes(plant, dtype)
    _check_ranges(plant)
    yield from value_findings(plant, errors_only)
    if errors_only:
        return
    if any(1 < leaf.size <= FEW_VARIABLES for leaf in jax.tree.leaves(plant.unwrapped.blank_state)):
        yield Finding("speed", "the state holds a vector; a NamedTuple of scalars is faster")
    traced = jax.make_jaxpr(one_step)(plant, sample_keys()[0]).jaxpr
    used = {equation.primitive.name for equation, _ in equations(traced)}
    # In float64 `trig` itself falls back on JAX's functions.
    used -= {"sin", "cos"} if dtype == np.float64 else set()
    used -= {"dot_general"} if plant.state_size > FEW_VARIABLES else set()
    used -= {"rem"} if any(plant.whole_numbers) else set()
    yield from (
        Finding("speed", f"the plant {advice}") for name, advice in _SLOW.items() if name in used
    )


def _check_ranges(plant: Plant) -> None:
    ranges = {"bounds": plant.state_bounds}
    _traced("observation_bounds", lambda plant: _pair(plant, "observation_bounds"), plant)
    ranges["observation_bounds"] = plant.observation_bounds
    if isinstance(plant.actions, Box):
        ranges["actions"] = plant.actions.low, plant.actions.high
    if (seen := count_numbers(plant.blank_observation)) != Box(*plant.observation_bounds).size:
        raise InputError(f"observe gives {seen} numbers, and observation_bounds must cover as many")
    for name, ends in ranges.items():
        low, high = map(host_row, ends)
        if low.shape != high.shape:
            raise InputError(f"{name} has {len(low)} lows, but {len(high)} highs")
        # The square of a wider range would overflow, and an integer's would be no real range.
        most = np.where(are_whole(plant.blank_observation), 2**30, 1e19) if name[0] == "o" else 1e19
        sound = (low < high) & (np.maximum(-low, high) < most)
        if name == "bounds" and type(plant).reset is not Plant.reset:
            sound |= (low < high) & (np.isinf(low) | np.isinf(high))
        for column in np.flatnonzero(~sound)[:1]:
            names = plant.variable_names if name == "bounds" else names_of(ends[0])
            raise InputError(
                f"{name} of {names[column]} are {low[column]:g} to {high[column]:g}, "
                "but must be finite and ascend: give the range in which the plant really works"
            )


def _pair(plant: Plant, name: str) -> Any:
    ends = as_pytree(getattr(plant, name))
    if not isinstance(ends, tuple | list) or len(ends) != 2:
        raise InputError(f"{name} must be a pair: the lowest values, and the highest")
    if (sizes := list(map(count_numbers, ends)))[0] != sizes[1]:
        raise InputError(f"{name} has {sizes[0]} lows, but {sizes[1]} highs")
    return ends


def _layout(tree: Any, typed: bool = True) -> str:
    def short(leaf: Any) -> str:
        return f"{leaf.dtype if typed else ''}{list(leaf.shape)}"

    return str(jax.tree.map(short, tree))


def _check_shapes(plant: Plant, dtype: np.dtype) -> None:
    key = sample_keys()[0]
    _traced("actions", lambda plant: plant.actions is None, plant)
    if not isinstance(plant.actions, Box) and len({np.shape(u) for u in plant.actions}) != 1:
        raise InputError("actions must be a jaxctl.Box, or one or more inputs of one shape")
    if type(plant).bounds is not Plant.bounds or type(plant).reset is Plant.reset:
        _traced("bounds", lambda plant: _pair(plant, "bounds"), plant)
    _traced("reset", lambda plant: as_pytree(drawn_by(plant.reset, key)), plant)
    moves = "derivative" if isinstance(plant.unwrapped, ContinuousPlant) else "step"
    x = _traced(moves, lambda plant: draw_start(plant, key, dtype), plant)
    written, known = names_of((plant.written_bounds or [()])[0]), plant.variable_names
    if len(written) > len(known) or (isinstance(x, dict) and set(written) - set(names_of(x))):
        raise InputError(f"bounds has {', '.join(written)}, but reset gives {', '.join(known)}")
    u = jax.eval_shape(lambda plant: any_input(plant, key), plant)
    after = _traced(moves, lambda plant, x, u: step_state(plant, x, u, key), plant, x, u)
    if _layout(after, typed=False) != _layout(x, typed=False):
        raise InputError(
            f"step changes the state's shape or structure from {_layout(x)} to {_layout(after)}; "
            "give back what it was given"
        )
    _traced("observe", lambda plant, x: as_pytree(plant.observe(x)), plant, x)
    cost = _traced("cost", lambda plant, x, u: jnp.asarray(plant.cost(x, u, x)), plant, x, u)
    done = _traced("done", lambda plant, x: jnp.asarray(plant.done(x)), plant, x)
    if cost.shape != () or jnp.result_type(cost, dtype) != dtype:
        raise InputError(f"cost must give one {dtype} number, not {_layout(cost)}; sum its terms")
    if (done.shape, done.dtype) != ((), bool):
        raise InputError(f"done must give one bool, not {_layout(done)}; compare, as in x > 1")
