"""Saying what each number of an observation and of an input is."""

import re
from typing import Any

import jax
import numpy as np

from jaxctl.core.box import Box
from jaxctl.core.struct import field_values
from jaxctl.core.trees import host_row, names_of
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy
from jaxctl.version import __version__

_PROBES, _MOST_LISTED = 16, 9


def observed_names(plant: Plant, policy: Policy) -> list[str]:
    """The observation's own names. Where it has none, what it turns out to be on a few states."""

    def look(row: Any) -> Any:
        x = plant.to_state(row)
        return plant.to_row(x), plant.to_row(policy.observe(plant, x))

    rows = np.random.default_rng(0).uniform(-3, 3, (_PROBES, plant.state_size)).astype(np.float32)
    like = jax.eval_shape(lambda row: policy.observe(plant, plant.to_state(row)), rows[0])
    names = names_of(jax.tree.map(lambda leaf: np.zeros(leaf.shape), like))
    if names == plant.variable_names and not _observes(plant, policy):
        return names
    states, seen = (np.asarray(table, float).T for table in jax.jit(jax.vmap(look))(rows))
    guesses = {
        form.format(name): function(column)
        for form, function in (("{}", np.positive), ("cos({})", np.cos), ("sin({})", np.sin))
        for name, column in zip(plant.variable_names, states, strict=True)
    }
    for place, column in enumerate(seen):
        if re.fullmatch(r"x[\d_]*", names[place]):
            fitting = (
                name for name, guess in guesses.items() if np.allclose(guess, column, 0, 1e-5)
            )
            names[place] = next(fitting, f"observed {place}")
    return names


def _observes(plant: Plant, policy: Policy) -> bool:
    return type(plant).observe is not Plant.observe or type(policy).observe is not Policy.observe


def describe(plant: Plant, policy: Policy, names: list[str]) -> list[str]:
    """The lines of a generated file's opening comment."""
    kind, own = type(plant).__name__, type(policy).observe is not Policy.observe
    ranges = dict(zip(plant.variable_names, plant.bounds_rows.T, strict=True))
    if not own:
        ranges = dict(
            zip(names, np.transpose([*map(host_row, plant.observation_bounds)]), strict=False)
        )
    source = f"what {type(policy if own else plant).__name__}.observe gives"
    constants = [
        f"{name} = {value if isinstance(value, str | int) else f'{float(value):.7g}'}"
        for name, value in field_values(plant).items()
        if isinstance(value, str | int | float) or getattr(value, "shape", None) == ()
    ]
    return [
        f"{type(policy).__name__} for {kind}, exported by jaxctl {__version__}.",
        "It computes in float32.",
        *(["", "The plant's settings:"] if constants else []),
        *(f"    {constant}" for constant in constants),
        "",
        f"The observation is {source if _observes(plant, policy) else 'the state'}:",
        *(
            f"    observation[{place}]  {name}"
            + (f", {_span(*ranges[name])}" if name in ranges else "")
            for place, name in enumerate(names)
        ),
        "",
        "The input is always one that the plant allows:",
        *(f"    input[{place}]  {words}" for place, words in enumerate(_inputs(plant))),
    ]


def _span(low: float, high: float) -> str:
    return f"from {low:g} to {high:g}"


def _inputs(plant: Plant) -> list[str]:
    if type(plant).actions is Plant.actions:
        return []
    if isinstance(actions := plant.actions, Box):
        return list(map(_span, host_row(actions.low), host_row(actions.high)))
    return [
        f"one of {', '.join(f'{level:g}' for level in levels)}"
        if len(levels) <= _MOST_LISTED
        else f"one of {len(levels)} values {_span(levels[0], levels[-1])}"
        for levels in map(np.unique, np.transpose([host_row(u) for u in actions]))
    ]
