"""The error for mistakes that a user can mend."""

import difflib
import math
import numbers
import sysconfig
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax

# Far above any useful setting, and far enough below float32's largest number.
_LARGEST_REAL = 1e30

Limits = Mapping[str, float]
POSITIVE: Limits = {"above": 0}
NOT_NEGATIVE: Limits = {"least": 0}
SHARE: Limits = {"least": 0, "most": 1}


class InputError(ValueError):
    """Bad input. The command line prints the message as one line and exits with status 2."""


def require_count(name: str, value: object, most: int, least: int = 1) -> None:
    """Refuse anything but a whole number in [least, most]."""
    if isinstance(value, jax.core.Tracer):
        raise InputError(f"{name} sets a shape or a loop's length, so it must be a Python int")
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or not least <= value <= most:  # type: ignore[operator]
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")


def require_real(name: str, value: object, limits: Limits) -> None:
    """The limits are `least` or `above`, `most` or `below`, and `infinite` to allow +inf."""
    if not isinstance(value, numbers.Real) or isinstance(value, bool) or math.isnan(value):
        raise InputError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if number == math.inf and limits.get("infinite"):
        return
    bounds = {"least": -_LARGEST_REAL, "most": _LARGEST_REAL, **limits}
    for broken, words, key in (
        (number <= bounds.get("above", -math.inf), "above", "above"),
        (number >= bounds.get("below", math.inf), "below", "below"),
        (number < bounds["least"], "at least", "least"),
        (number > bounds["most"], "at most", "most"),
    ):
        if broken and key in bounds:
            raise InputError(f"{name} must be {words} {bounds[key]:g}, not {number:g}")


def require_instance(name: str, value: object, kind: Any) -> None:
    if not isinstance(value, kind):
        hint = f"; write {value.__name__}()" if isinstance(value, type) else ""
        raise InputError(f"{name} must be an instance of a jaxctl {name}, not {value!r}{hint}")


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest valid one."""
    valid = list(known)
    nearest = difflib.get_close_matches(name, valid, 1, cutoff=0.5)
    advice = (
        f"did you mean {nearest[0]}?" if nearest else f"there are: {', '.join(valid) or 'none'}"
    )
    return InputError(f"unknown {what} {name!r}; {advice}")


def user_place(error: Exception) -> str:
    """Where in the user's own code `error` arose, as " (file, line N)"; or nothing."""
    libraries = (
        sysconfig.get_path("stdlib"),
        str(Path(jax.__file__).parents[1]),
        str(Path(__file__).parent),
        "<",
    )
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    return f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""


def explain(error: Exception) -> str:
    """An exception from the user's code, in one line."""
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line}{user_place(error)}"
