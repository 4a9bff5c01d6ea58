"""The one check of a number against its range, for fields, flags and arguments alike."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxctl.core.errors import InputError
from jaxctl.core.trees import as_array, is_traced

# The keys are `least` or `above`, `most` or `below`, and `infinite`, which allows infinity.
Limits = Mapping[str, Any]
# Far above any useful setting, and far enough below float32's largest number.
_LARGEST_REAL = 1e30
MAX_SEED = 2**32 - 1
MAX_HORIZON = 2**24
MAX_RESTARTS = MAX_ITERATIONS = 2**30


def require_count(name: str, value: object, most: int, least: int = 1) -> None:
    """Refuse anything but a whole number from `least` to `most`."""
    if isinstance(value, jax.core.Tracer):
        raise InputError(f"{name} sets a shape or a loop's length, so it must be a Python int")
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or not least <= value <= most:  # type: ignore[operator]
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")


def require_real(name: str, value: Any, limits: Limits) -> None:
    """Refuse a number, or an array with a number, outside `limits`. Traced values pass."""
    if type(value) in (list, tuple) and not is_traced(value):
        value = as_array(value)
    for leaf in jax.tree.leaves(value, lambda part: part is None):
        if isinstance(leaf, jax.core.Tracer | jax.ShapeDtypeStruct):
            continue
        array = np.asarray(leaf)
        if array.dtype.kind not in "fiu" or np.isnan(array).any():
            raise InputError(f"{name} must be a number, not {value!r:.80}")
        for number in {float(array.min()), float(array.max())} if array.size else ():
            largest = math.inf if limits.get("infinite") else _LARGEST_REAL
            ends = {"least": -largest, "most": largest, **limits}
            for key, words, broken in (
                ("above", "above", number <= ends.get("above", math.nan)),
                ("below", "below", number >= ends.get("below", math.nan)),
                ("least", "at least", number < ends["least"]),
                ("most", "at most", number > ends["most"]),
            ):
                if broken:
                    raise InputError(f"{name} must be {words} {ends[key]:g}, not {number:g}")
