"""Starts as users give them: rows of numbers, or a table with a named column for each variable."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxctl.core.errors import InputError
from jaxctl.core.trees import as_array, real_dtype
from jaxctl.plants.base import Plant

# A unit made of these alone needs no conversion.
_PLAIN_UNITS = {"m", "s", "sec", "rad", "radian", "radians", "kg", "n", "step", "steps", "si"}


def column_name(heading: Any) -> str:
    """ "Angular velocity" is angular_velocity."""
    return "_".join(re.findall(r"[^\W_]+", str(heading).lower()))


def find_columns(headings: Sequence[Any], names: Sequence[str]) -> list[int] | None:
    """The place of each of `names` among `headings`; or None, unless all of them are there."""
    spelt = [(column_name(h), column_name(re.split(r"[(\[]", str(h))[0])) for h in headings]
    places = [[i for i, both in enumerate(spelt) if column_name(n) in both] for n in names]
    if not all(places):
        return None
    for name, (place, *others) in zip(names, places, strict=True):
        if others:
            raise InputError(f"the header names {name} twice")
        heading = str(headings[place]).strip()
        unit = re.findall(r"[^\W\d_²³¹]+|[°%]", re.sub(r"^[^(\[]*", "", heading).lower())
        if spelt[place][0] != column_name(name) and not set(unit) <= _PLAIN_UNITS:
            raise InputError(
                f"the column {heading!r} names a unit, and jaxctl converts none: give {name} in "
                "the plant's own unit (SI and radians, if it is built in), under its bare name"
            )
    return [place for (place,) in places]


def as_starts(plant: Plant, starts: Any) -> Float[Array, "starts state"]:
    """`starts` as rows of reals. A DataFrame's columns are read by name, as a file's are.

    The variables that a wrapper adds may be left out.
    """
    headings = list(getattr(starts, "columns", ()))
    if any(isinstance(heading, str) for heading in headings):
        plant = plant if find_columns(headings, plant.variable_names) else plant.unwrapped
        if (places := find_columns(headings, plant.variable_names)) is None:
            raise InputError(
                f"the columns are named {', '.join(map(str, headings))}, "
                f"but must include {', '.join(plant.variable_names)}"
            )
        starts = np.stack([np.asarray(starts[headings[place]]) for place in places], 1)
    rows = as_array(starts)
    if rows.shape[1:] != (size := plant.state_size,):
        plant, size = plant.unwrapped, plant.unwrapped.state_size
    rows = rows[:, None] if rows.ndim == 1 and size == 1 else rows
    if rows.ndim != 2 or rows.shape[1] != size or len(rows) == 0:
        raise InputError(f"starts must have shape [starts, {size}], not {rows.shape}")
    if rows.dtype.kind in "OUS":
        raise InputError(f"starts must be numbers, not {rows[0]!r:.60}")
    if isinstance(rows, np.ndarray):
        require_whole(plant, rows, lambda row: f"start {row}")
    return rows.astype(real_dtype(rows))


def require_whole(plant: Plant, rows: np.ndarray, place: Callable[[int], str]) -> None:
    """Refuse a fraction where the plant has an integer. `place` says where a row came from."""
    types = [leaf.dtype for leaf in jax.tree.leaves(plant.blank_state) for _ in range(leaf.size)]
    for column in np.flatnonzero(plant.whole_numbers):
        values, is_flag = rows[:, column], types[column] == np.bool_
        for row in np.flatnonzero(np.round(values.clip(0, 1) if is_flag else values) != values)[:1]:
            name, wanted = plant.variable_names[column], "0 or 1" if is_flag else "a whole number"
            raise InputError(f"{place(int(row))}: {name} is {values[row]:g}, but must be {wanted}")
