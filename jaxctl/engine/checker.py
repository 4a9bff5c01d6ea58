"""The usual mistakes in a hand-written plant, and what costs it speed."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxctl.core.box import Box
from jaxctl.core.errors import InputError, explain, user_place
from jaxctl.core.fields import resolve
from jaxctl.core.jaxprs import equations
from jaxctl.core.randomness import drawn_by, restart_keys
from jaxctl.core.struct import field_values
from jaxctl.core.trees import cast_reals, host_row, is_real, names_of, select, variables
from jaxctl.engine.evaluate import trajectories
from jaxctl.plants.base import Plant
from jaxctl.plants.inputs import input_ranges, nearest_input
from jaxctl.plants.stepping import step_state
from jaxctl.policies.base import Policy

_SAMPLES, _WANDER_STEPS = 512, 50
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


class Finding(NamedTuple):
    kind: Literal["error", "warning", "speed"]
    message: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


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
    for finding in check(plant, dtype):
        if finding.kind == "error":
            raise InputError(f"{type(plant).__name__}: {finding.message}")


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


def _findings(plant: Plant, dtype: np.dtype) -> Iterator[Finding]:
    for name, value in field_values(plant).items():
        leaves = map(np.asarray, jax.tree.leaves(value))
        if any(is_real(leaf) and np.isnan(leaf).any() for leaf in leaves):
            raise InputError(f"{name} is NaN")
    for name in vars(plant).keys() - {field.name for field in dataclasses.fields(plant)}:
        raise InputError(f"{name} is stored, but is no field; make it a property")
    plant = cast_reals(plant, dtype)
    _check_ranges(plant)
    _check_shapes(plant, dtype)
    yield from _value_findings(plant, dtype)
    if any(np.size(leaf) > 1 for leaf in jax.tree.leaves(plant.bounds[0])):
        yield Finding("speed", "the state holds a vector; a NamedTuple of scalars is faster")
    traced = jax.make_jaxpr(_sample)(plant, _keys()[0]).jaxpr
    used = {equation.primitive.name for equation, _ in equations(traced)}
    # In float64 `trig` itself falls back on JAX's functions.
    used -= {"sin", "cos"} if dtype == np.float64 else set()
    yield from (
        Finding("speed", f"the plant {advice}") for name, advice in _SLOW.items() if name in used
    )


def _keys() -> jax.Array:
    return jax.jit(restart_keys)(np.uint32(0), np.arange(_SAMPLES, dtype=np.uint32))


def _check_ranges(plant: Plant) -> None:
    _traced("actions", lambda plant: jax.tree.leaves(plant.actions), plant)
    ranges = {}
    for name in ("bounds", "observation_bounds"):
        ends = _traced(name, lambda plant, name=name: getattr(plant, name), plant)
        if not isinstance(ends, tuple | list) or len(ends) != 2:
            raise InputError(f"{name} must be a pair: the lowest state, and the highest")
        ranges[name] = getattr(plant, name)
    if isinstance(plant.actions, Box):
        ranges["actions"] = plant.actions.low, plant.actions.high
    elif len(plant.actions) == 0 or len({np.shape(u) for u in plant.actions}) > 1:
        raise InputError("actions must be a jaxctl.Box, or one or more inputs of one shape")
    for name, ends in ranges.items():
        low, high = map(host_row, ends)
        if low.shape != high.shape:
            raise InputError(f"{name} has {len(low)} lows, but {len(high)} highs")
        # The square of a wider range would overflow.
        for column in np.flatnonzero(~((low < high) & (np.maximum(-low, high) < 1e19)))[:1]:
            raise InputError(
                f"{name} of {names_of(ends[0])[column]} are {low[column]:g} to {high[column]:g}, "
                "but must be finite and ascend: give the range in which the plant really works"
            )


def _layout(tree: Any) -> str:
    return str(
        jax.tree.map(lambda leaf: jax.core.ShapedArray(leaf.shape, leaf.dtype).str_short(), tree)
    )


def _check_shapes(plant: Plant, dtype: np.dtype) -> None:
    key, row = _keys()[0], np.zeros(plant.state_size, dtype)
    x = jax.eval_shape(Plant.to_state, plant, row)
    u = jax.eval_shape(lambda plant: _any_input(plant, key), plant)
    drawn = _traced(
        "reset", lambda plant, key: cast_reals(drawn_by(plant.reset, key), dtype), plant, key
    )
    after = _traced("step", lambda plant, x, u, key: step_state(plant, x, u, key), plant, x, u, key)
    for name, state in (("reset", drawn), ("step", after)):
        if _layout(state) != _layout(x):
            raise InputError(
                f"{name} changes the state's dtype, shape or structure: "
                f"it gives {_layout(state)}, where the bounds are {_layout(x)}"
            )
    cost = _traced("cost", lambda plant, x, u: jnp.asarray(plant.cost(x, u, x)), plant, x, u)
    done = _traced("done", lambda plant, x: jnp.asarray(plant.done(x)), plant, x)
    if cost.shape != () or jnp.result_type(cost, dtype) != dtype:
        raise InputError(f"cost must give one {dtype} number, not {_layout(cost)}")
    if (done.shape, done.dtype) != ((), bool):
        raise InputError(f"done must give one bool, not {_layout(done)}")


def _any_input(plant: Plant, key: jax.Array) -> Any:
    """A random allowed input, which is often at an end of its range."""
    ranges, dtype = input_ranges(plant.actions), jnp.result_type(float, *jax.tree.leaves(plant))
    shares = jax.random.uniform(key, (len(ranges),), dtype, -0.5, 1.5)
    wanted = [low + share * (high - low) for (low, high), share in zip(ranges, shares, strict=True)]
    return nearest_input(plant.actions, wanted)


def _sample(plant: Plant, key: jax.Array) -> dict[str, Any]:
    """A start, and one step from anywhere within the bounds under a random choice."""
    start_key, state_key, choice_key, noise_key = jax.random.split(key, 4)
    x, u = plant.uniform(state_key, *plant.bounds), _any_input(plant, choice_key)
    start = drawn_by(plant.reset, start_key)
    after = step_state(plant, x, u, noise_key)
    start = cast_reals(start, plant.to_row(x).dtype)

    def wander(x: Any, _: None) -> tuple[Any, None]:
        return select(plant.done(x), x, step_state(plant, x, u, noise_key)), None

    return {
        "start": plant.to_row(start),
        "start_done": plant.done(start),
        "x": plant.to_row(x),
        "observe": jnp.stack(variables(plant.observe(x))),
        "step": plant.to_row(after),
        "cost": jnp.reshape(plant.cost(x, u, after), 1),
        "done": plant.done(after),
        "wandered": plant.to_row(jax.lax.scan(wander, start, length=_WANDER_STEPS)[0]),
    }


def _outside(rows: np.ndarray, ends: tuple[Any, Any]) -> np.ndarray:
    low, high = map(host_row, ends)
    slack = 1e-5 * (high - low)
    return np.argwhere(~((rows >= low - slack) & (rows <= high + slack)))


def _value_findings(plant: Plant, dtype: np.dtype) -> Iterator[Finding]:
    # Traced twice: a number drawn by Python or NumPy is frozen into each trace.
    traces = [
        jax.jit(lambda *inputs: jax.vmap(_sample, (None, 0))(*inputs)).lower(plant, _keys())
        for _ in range(2)
    ]
    if traces[0].as_text() != traces[1].as_text():
        yield Finding(
            "error", "the plant draws numbers outside JAX, which get frozen; write noise(key)"
        )
    seen = jax.device_get(traces[0].compile()(plant, _keys()))
    names = plant.variable_names
    for row, column in _outside(seen["start"], plant.bounds)[:1]:
        value = seen["start"][row, column]
        yield Finding(
            "error", f"reset gives a start outside the bounds: {names[column]} = {value:g}"
        )
    if seen["start_done"].all():
        yield Finding("error", "every start is already done")
    for name in ("observe", "step", "cost"):
        for row, _ in np.argwhere(~np.isfinite(seen[name]))[:1]:
            state = ", ".join(
                f"{n} = {value:g}" for n, value in zip(names, seen["x"][row], strict=True)
            )
            yield Finding("error", f"{name} gives NaN or infinity at {state}")
    if np.isfinite(seen["step"]).all() and not np.isfinite(seen["wandered"]).all():
        yield Finding(
            "warning",
            f"holding one input for {_WANDER_STEPS} steps gives NaN or infinity; "
            "limit the state in step, or end the episode in done",
        )
    ending, going = seen["cost"][seen["done"]], seen["cost"][~seen["done"]]
    if (
        not plant.done_is_goal
        and len(ending)
        and len(going)
        and 0 < going.mean() > ending.mean() / 10
    ):
        yield Finding(
            "warning", "failing costs less than ten more steps do, so it pays; add a penalty"
        )
    for row, column in _outside(seen["observe"], plant.observation_bounds)[:1]:
        low, high = (host_row(end)[column] for end in plant.observation_bounds)
        written = type(plant).observation_bounds is not Plant.observation_bounds
        if np.isfinite(value := seen["observe"][row, column]):
            yield Finding(
                "error",
                f"the observation {names_of(plant.observation_bounds[0])[column]} reaches {value:g}, "
                f"outside its observation_bounds of {low:g} to {high:g}; "
                + ("widen them" if written else "write that property"),
            )
