"""The error for mistakes that a user can mend."""

import numbers

import jax


class InputError(ValueError):
    """Bad input. The command line prints the message as one line and exits with status 2."""


def require_count(name: str, value: object, most: int, least: int = 1) -> None:
    """Refuse anything but a whole number in [least, most]."""
    if isinstance(value, jax.core.Tracer):
        raise InputError(f"{name} sets a shape or a loop's length, so it must be a Python int")
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
