"""A field's default, help and range, declared once.

Constructors, flags, sweep files, axes and docstrings all read this declaration.
"""

import dataclasses
import functools
import math
import numbers
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import Field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxctl.core.errors import InputError, known_name
from jaxctl.core.ranges import Limits, require_count, require_real

# The default of a field that must be given. Unlike no default, it may follow other defaults.
REQUIRED: Any = type("Required", (), {"__repr__": lambda self: "REQUIRED"})()
# The classes that have names, filled in as each one is defined.
REGISTRY: dict[str, type] = {}
_SPELT_OUT = {"float": float, "int": int, "bool": bool, "str": str}


def setting(default: Any = REQUIRED, help: str = "", **declared: Any) -> Any:
    """Declare a field of a plant, policy or learner, with its `default` and its `help` text.

    Of the `declared` keywords, `least` or `above` and `most` or `below` give its range, and
    `infinite=True` allows infinity.
    `names` maps words to values that they may stand for. `static=True` is like `static`, and
    `keyword=True` keeps the field out of the positional arguments.

    >>> class Tank(jaxctl.Plant):
    ...     leak: float = jaxctl.setting(0.1, "share lost in a step", least=0, most=1)
    >>> Tank(leak=2)
    Traceback (most recent call last):
    jaxctl.core.errors.InputError: Tank.leak must be at most 1, not 2
    """
    return dataclasses.field(default=default, metadata={"help": help, **declared})


def static(default: Any = REQUIRED, help: str = "", **declared: Any) -> Any:
    """Declare a field that sets a shape or a branch, with the same arguments as `setting`."""
    return setting(default, help, static=True, **declared)


def same_as(owner: Any, name: str, *default: Any) -> Any:
    """Declare a field as `owner` declares its field `name`, or so but for the `default`."""
    field = owner.__dataclass_fields__[name]
    return setting(*default or [field.default], **field.metadata)


def default_of(field: Field) -> Any:
    factory = field.default_factory
    return field.default if factory is dataclasses.MISSING else factory()


@functools.cache
def kinds(field: Field) -> tuple[Any, ...]:
    """The alternatives in a field's annotation."""
    kind = _SPELT_OUT.get(field.type, field.type) if isinstance(field.type, str) else field.type
    union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    return typing.get_args(kind) if union else (kind,)


def choices(field: Field) -> tuple[Any, ...]:
    """The values of a field that is annotated with a `Literal`."""
    kind = kinds(field)[0]
    return typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else ()


def families(field: Field) -> tuple[type, ...]:
    """The jaxctl classes in a field's annotation."""
    return tuple(kind for kind in kinds(field) if hasattr(kind, "_is_struct"))


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def is_static(field: Field, value: Any) -> bool:
    """Whether `value` is compiled into a program, rather than passed to it as numbers."""
    if type(value) is float or isinstance(value, np.ndarray | jax.Array):
        return "static" in field.metadata
    if type(value) in (int, bool) and type(value) is kinds(field)[0]:
        return True
    if isinstance(value, str) or (callable(value) and jax.tree_util.all_leaves([value])):
        return True
    return field.metadata.get("static", False)


def named_class(what: str, name: str, family: Any) -> type:
    """The subclass of `family` that was registered under `name`."""
    known = [key for key, kind in REGISTRY.items() if issubclass(kind, family)]
    return REGISTRY[known_name(what, name, known)]


def resolve(what: str, value: Any, family: Any) -> Any:
    """`value` if it is an instance of `family`; or the instance that its name stands for."""
    if isinstance(value, str):
        return named_class(what, value, family)()
    if not isinstance(value, family):
        wanted = " or ".join(k.__name__ for k in (family if type(family) is tuple else [family]))
        hint = f"; write {value.__name__}()" if isinstance(value, type) else ""
        raise InputError(f"{what} must be a jaxctl {wanted}, or its name, not {value!r:.80}{hint}")
    return value


def checked(name: str, field: Field, value: Any) -> Any:
    """`value`, with any name looked up, if `field` allows it. An error calls the field `name`."""
    declared, allowed = field.metadata, kinds(field)
    if value is REQUIRED:
        raise InputError(f"{name} needs a value")
    if value is None and (type(None) in allowed or field.default is None):
        return value
    if options := choices(field):
        if not isinstance(value, str | int) or value not in options:
            raise InputError(f"{name} must be one of {options}, not {value!r}")
    elif "names" in declared:
        return _named_function(name, declared["names"], value)
    elif family := families(field):
        return (
            resolve(name, value, family) if isinstance(value, str) or "help" in declared else value
        )
    elif allowed[0] is bool and "help" in declared and not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}")
    elif allowed[0] is Path:
        return Path(value)
    elif "help" in declared and {int, tuple[int, ...]} & set(allowed) and "most" in declared:
        several = tuple[int, ...] in allowed and isinstance(value, list | tuple)
        for count in value if several else [value]:
            require_count(name, count, declared["most"], declared.get("least", 1))
        return tuple(map(int, value)) if several else int(value)
    elif (limits := _limits(field)) is not None:
        require_real(name, value, limits)
    if is_static(field, value) and not isinstance(value, jax.core.Tracer):
        _require_hashable(name, value)
    return value


def _limits(field: Field) -> Limits | None:
    """The range of a field that holds real numbers. With none declared, only NaN is refused."""
    ranged = field.metadata.keys() & {"least", "above", "most", "below"}
    if not ranged and not (float in kinds(field) and not field.metadata.get("static")):
        return None
    unlimited = not ranged or (is_number(field.default) and field.default == math.inf)
    return {"infinite": unlimited, **field.metadata}


def _named_function(name: str, names: Mapping[str, Callable], value: Any) -> Callable:
    if isinstance(value, str):
        return names[known_name(name, value, names)]
    if not callable(value):
        raise InputError(
            f"{name} must be a name such as {next(iter(names))!r}, or a function that the learner "
            f"calls with its own rate: write optax.adam, not optax.adam(0.05)"
        )
    return value


def _require_hashable(name: str, value: Any) -> None:
    try:
        hash(value)
    except TypeError:
        raise InputError(
            f"{name} is compiled in, so it cannot be or hold an array, a list or a dict: "
            "use a tuple, or declare it without `static`"
        ) from None


def help_line(field: Field) -> str:
    """A field's help, range and default, as flags and docstrings show them."""
    words = {"least": "at least", "above": "above", "most": "at most", "below": "below"}
    facts = [f"{words[key]} {end:,}" for key, end in field.metadata.items() if key in words]
    default = default_of(field)
    if default is not REQUIRED and default is not None and str(default) != "()":
        facts.insert(0, f"default {getattr(default, '__name__', default)}")
    return field.metadata["help"] + (f" ({', '.join(facts)})" if facts else "")
