"""Saying what each number of an observation and of an input is."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxctl.core.box import Box
from jaxctl.core.struct import field_at, field_paths
from jaxctl.core.trees import are_whole, as_vector, cast_reals, host_row, names_of
from jaxctl.plants.base import Plant
from jaxctl.plants.inputs import input_names
from jaxctl.policies.base import Policy
from jaxctl.version import __version__

_PROBES, _MOST_LISTED = 16, 9
_GUESSES = {"{}": np.positive, "cos({})": np.cos, "sin({})": np.sin}


def describe(plant: Plant, policy: Policy, seen: Any) -> tuple[list[str], list[str]]:
    """A name for each number of the observation `seen`, and a generated file's opening lines."""
    states, by_plant, by_policy = jax.device_get(_probe(cast_reals(plant, np.float32), policy))
    names = _observed_names(plant, seen, states, by_policy)
    source = f"what {type(policy).__name__}.observe gives"
    ranges = dict(zip(plant.variable_names, plant.bounds_rows.T, strict=True))
    if np.array_equal(by_policy, by_plant):
        source = f"what {type(plant.unwrapped).__name__}.observe gives"
        rows = np.transpose([host_row(end) for end in plant.observation_bounds])
        ranges = dict(zip(names, rows, strict=False))
    observed = [
        ", ".join(filter(None, [name, "a whole number" * whole, _span(*ranges.get(name, (0, 0)))]))
        for name, whole in zip(names, are_whole(seen), strict=True)
    ]
    return names, [
        f"{type(policy).__name__} for {type(plant.unwrapped).__name__}, from jaxctl {__version__}.",
        "It computes in float32.",
        *_section("The plant's settings:", _settings(plant)),
        *_section(
            f"The observation is {'the state' if np.array_equal(by_policy, states) else source}:",
            [f"observation[{place}]  {words}" for place, words in enumerate(observed)],
        ),
        *_section(
            "The input is always one that the plant allows:",
            [f"input[{place}]  {words}" for place, words in enumerate(_inputs(plant))],
        ),
    ]


@jax.jit
def _probe(plant: Plant, policy: Policy) -> list[Float[Array, "_ probes"]]:
    """A few states, what the plant observes of them, and what the policy does."""

    def look(row: Array) -> list[Array]:
        x = plant.to_state(row)
        views = x, plant.observe(x), policy.observe(plant, x)
        return [jnp.nan_to_num(as_vector(each, row.dtype)) for each in views]

    rows = np.random.default_rng(0).uniform(-3, 3, (_PROBES, plant.state_size))
    return jax.vmap(look, out_axes=1)(jnp.asarray(rows, jnp.float32))


def _observed_names(plant: Plant, seen: Any, states: np.ndarray, observed: np.ndarray) -> list[str]:
    """The names within `seen`. If it has none, what each number turns out to be."""
    keys = [key for path, _ in jax.tree.leaves_with_path(seen) for key in path]
    if not all(isinstance(key, jax.tree_util.SequenceKey) for key in keys):
        return names_of(seen)
    guesses = {
        form.format(name): function(state)
        for form, function in _GUESSES.items()
        for name, state in zip(plant.variable_names, states, strict=True)
    }
    return [
        next((name for name, g in guesses.items() if np.allclose(g, row, 0, 1e-5)), f"y{place}")
        for place, row in enumerate(observed)
    ]


def _section(heading: str, lines: list[str]) -> list[str]:
    return ["", heading, *(f"    {line}" for line in lines)] if lines else []


def _settings(plant: Plant) -> list[str]:
    lines = []
    for path in field_paths(plant):
        owner, field = field_at(plant, path)
        value = getattr(owner, field.name)
        if isinstance(value, str | int | float) or getattr(value, "shape", None) == ():
            text = value if isinstance(value, str | int) else f"{float(value):.7g}"
            lines.append(f"{type(owner).__name__}.{field.name} = {text}")
    return lines


def _span(low: float, high: float) -> str:
    return f"from {low:g} to {high:g}" if low < high and np.isfinite([low, high]).any() else ""


def _inputs(plant: Plant) -> list[str]:
    if not plant.declares_actions:
        return []
    if isinstance(actions := plant.actions, Box):
        values = list(map(_span, host_row(actions.low), host_row(actions.high)))
    else:
        values = [
            f"one of {', '.join(f'{level:g}' for level in levels)}"
            if len(levels) <= _MOST_LISTED
            else f"one of {len(levels)} values {_span(levels[0], levels[-1])}"
            for levels in map(np.unique, np.transpose([host_row(u) for u in actions]))
        ]
    return list(map(", ".join, zip(input_names(actions), values, strict=False))) or values
