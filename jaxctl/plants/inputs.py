"""The inputs that a plant allows, and the allowed input nearest to any other."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxctl.core.box import Box
from jaxctl.core.choosing import greedy, pick
from jaxctl.core.errors import InputError
from jaxctl.core.trees import FEW_VARIABLES, is_traced, unflatten, variables

_MOST_CHOICES = 243


def as_choices(actions: Sequence[Any] | Box) -> list[Any]:
    """The inputs as a set. A box gives the ends and the middle of each component."""
    if not isinstance(actions, Box):
        return [jnp.asarray(u) if isinstance(u, Sequence) else u for u in actions]
    levels = [(low, (low + high) / 2, high) for low, high in input_ranges(actions)]
    if 3 ** len(levels) > _MOST_CHOICES:
        raise InputError("a Q-learner needs an input of more than 5 components as a set of inputs")
    return (
        [jnp.stack(u) for u in itertools.product(*levels)] if input_shape(actions) else [*levels[0]]
    )


def input_shape(actions: Sequence[Any] | Box) -> tuple[int, ...]:
    return jnp.asarray(actions.low if isinstance(actions, Box) else actions[0]).shape


def input_names(actions: Sequence[Any] | Box) -> tuple[str, ...]:
    """The components' names, if inputs are written as named tuples."""
    return getattr(actions.low if isinstance(actions, Box) else actions[0], "_fields", ())


def input_ranges(actions: Sequence[Any] | Box) -> list[tuple[Any, Any]]:
    """The lowest and the highest value of each component."""
    if isinstance(actions, Box):
        return list(zip(variables(actions.low), variables(actions.high), strict=True))
    if not is_traced(actions):
        columns = np.reshape(actions, (len(actions), -1)).T.tolist()
        return [(min(column), max(column)) for column in columns]
    return [
        (functools.reduce(jnp.minimum, column), functools.reduce(jnp.maximum, column))
        for column in zip(*map(variables, actions), strict=True)
    ]


def saturate(value: Any, low: Any, high: Any) -> Array:
    """`value` from `low` to `high`. NaN becomes `low`."""
    value = jnp.where(value >= low, value, low)
    return jnp.where(value <= high, value, high)


def nearest_input(actions: Sequence[Any] | Box, wanted: Any) -> Any:
    """The allowed input nearest to `wanted`: a box saturates, and a tie in a set goes up."""
    values, shape = variables(wanted), input_shape(actions)
    if len(values) not in (1, math.prod(shape)):
        raise InputError(f"the policy gives {len(values)} numbers, but an input has shape {shape}")
    values = values * (math.prod(shape) // len(values))
    if isinstance(actions, Box):
        ranges = zip(values, input_ranges(actions), strict=True)
        values = [saturate(value, *ends) for value, ends in ranges]
    elif shape or (is_traced(actions) and len(actions) > 3):
        values = _nearest_vector(list(map(variables, actions)), values)
    else:
        values = [_nearest_number(actions, values[0])]
    if isinstance(wanted, tuple) and len(wanted) == len(values) > 1:
        return unflatten(wanted, values)
    return jnp.stack(values).reshape(shape) if shape else values[0]


def _nearest_number(actions: Sequence[Any], wanted: Array) -> Array:
    options: list[Any] = (
        list(actions) if is_traced(actions) else sorted(np.asarray(actions).tolist())
    )
    for i, j in itertools.combinations(range(len(options)), 2) if is_traced(actions) else ():
        options[i], options[j] = (
            jnp.minimum(options[i], options[j]),
            jnp.maximum(options[i], options[j]),
        )
    if len(options) > FEW_VARIABLES and not is_traced(options) and set(np.diff(options)) == {1}:
        place = jnp.floor(saturate(wanted, options[0], options[-1]) - options[0] + 0.5)
        return place.astype(type(options[0])) + options[0]
    chosen = jnp.asarray(options[0])
    for lower, upper in itertools.pairwise(options):
        chosen = jnp.where(wanted >= (lower + upper) / 2, upper, chosen)
    return chosen


def _nearest_vector(options: list[list[Array]], wanted: list[Array]) -> list[Array]:
    # Minus the squared distance, less a term that all share. That term would swamp the rest.
    def closeness(option: list[Array]) -> Any:
        axes = zip(option, options[0], wanted, strict=True)
        return sum((own - first) * (2 * aim - first - own) for own, first, aim in axes)

    best = greedy([0, *map(closeness, options[1:])])  # type: ignore[list-item]
    return [pick(column, best) for column in zip(*options, strict=True)]
