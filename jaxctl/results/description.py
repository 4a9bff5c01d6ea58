"""Plants, policies and learners as plain data: what a sweep file and a summary hold."""

import collections
import dataclasses
import math
import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import Field
from typing import Any

import jax
import numpy as np

from jaxctl.core.edits import is_built_in
from jaxctl.core.errors import InputError, known_name, letters
from jaxctl.core.fields import (
    REGISTRY,
    REQUIRED,
    checked,
    choices,
    default_of,
    families,
    is_number,
    kinds,
    named_class,
)
from jaxctl.core.struct import Struct, field_values
from jaxctl.core.trees import as_array
from jaxctl.learners.optimizers import OPTIMIZERS

_WORDS = {"none": None, "inf": math.inf, "-inf": -math.inf}
# A user's class is written as `module:Class`; a summary leaves the module out.
USERS = ":"

# Gives the user's class of that name, or an instance whose fields to build on.
FindClass = Callable[[str], Any]


def describe(value: Any) -> Any:
    """Data for JSON, from which `build` makes the same thing again."""
    if isinstance(value, Struct):
        kind = type(value)
        names = {each: name for name, each in REGISTRY.items()}
        name = names[kind] if is_built_in(kind) else USERS + kind.__name__
        return {"name": name} | {f.name: describe(getattr(value, f.name)) for f in kind._fields}
    if isinstance(value, Mapping):
        return {"dict": {key: describe(item) for key, item in value.items()}}
    if hasattr(value, "_asdict") or (dataclasses.is_dataclass(value) and not callable(value)):
        items = value._asdict() if hasattr(value, "_asdict") else vars(value)
        return {"named_tuple": describe(items)["dict"]}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return {"array": np.asarray(value).tolist()} if value.ndim else value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    ours = [name for name, optimizer in OPTIMIZERS.items() if optimizer is value]
    return ours[0] if ours else USERS + getattr(value, "__name__", type(value).__name__)


def has_users_code(description: Any) -> bool:
    return any(str(leaf).startswith(USERS) for leaf in jax.tree.leaves(description))


def keyed(table: Mapping[str, Any], what: str, known: Collection[str]) -> dict[str, Any]:
    """`table` with each key spelt as in `known`."""
    spelt = {known_name(what, key, known): value for key, value in table.items()}
    if len(spelt) < len(table):
        raise InputError(f"a {what} is given twice")
    return spelt


def build(
    data: Any, what: str, find_class: FindClass, family: Any = Struct, base: Any = None
) -> Any:
    """One of `family`, from its name or from a table of its `name` and fields.

    A table without a name, or with that of `base`'s class, changes the fields of `base`.
    """
    table = {"name": data} if isinstance(data, str) else data
    name = next((value for key, value in table.items() if letters(key) == "name"), None)
    if isinstance(name, str) and name.endswith(".py"):
        raise InputError(f"{what} must name its class too, as {name}:MyClass")
    if isinstance(name, str):
        found = find_class(name) if USERS in name else named_class(what, name, family)
        base = base if type(base) is found else found
    elif name is not None or not isinstance(base, Struct):
        raise InputError(f'{what} needs a name, such as name = "pendulum" or "my_file.py:MyClass"')
    kind: Any
    kind, values = (base, {}) if isinstance(base, type) else (type(base), field_values(base))
    declared = {field.name: field for field in kind._fields}
    given = keyed(table, f"key in {what}", ["name", *declared])
    for key, field in declared.items():
        now = values.get(key, default_of(field))
        if key in given and key != "name":
            values[key] = read_field(field, given[key], f"{what}.{key}", find_class, now)
        elif now is REQUIRED:
            raise InputError(f"{what} needs a value for {key}")
    return kind(**values)


def read_field(field: Field, data: Any, what: str, find_class: FindClass, now: Any) -> Any:
    """The checked value of `field` that plain `data` stands for. `now` is its value so far."""
    allowed = kinds(field)
    whole = float not in allowed and (
        int in allowed or tuple[int, ...] in allowed or choices(field)
    )

    def read(data: Any, now: Any = None) -> Any:
        if isinstance(data, list):
            return as_array(data) if hasattr(default_of(field), "shape") else tuple(map(read, data))
        if isinstance(data, float) and whole and data.is_integer():
            return int(data)
        if isinstance(data, Mapping) and list(data) in (["array"], ["dict"], ["named_tuple"]):
            return _container(data, read, now)
        if isinstance(data, Mapping) and typing.get_origin(allowed[0]) is Mapping:
            return _container({"dict": data}, read, now)
        if isinstance(data, str) and choices(field):
            return known_name(what, data, list(map(str, choices(field))))
        if isinstance(data, str) and isinstance(now, str):
            return data
        if isinstance(data, str) and data.strip().lower() in _WORDS:
            return _WORDS[data.strip().lower()]
        if isinstance(data, str) and not families(field):
            if data.startswith(USERS) and ("names" in field.metadata or describe(now) == data):
                # A saved policy acts without the optimizer that trained it.
                return now
            if {int, float} & set(allowed) or is_number(now):
                raise InputError(f"{what} must be a number without quotes, not {data!r}")
            if data.startswith(USERS):
                return find_class(data)
            if str in allowed or bool in allowed or field.metadata.get("static"):
                return data
        if isinstance(data, str | Mapping):
            return build(data, what, find_class, families(field) or Struct, now)
        return data

    return checked(what, field, read(data, now))


def _container(data: Mapping[str, Any], read: Callable[[Any], Any], now: Any) -> Any:
    ((kind, content),) = data.items()
    if kind == "array":
        numbers = as_array(content)
        return numbers.astype(float) if numbers.dtype.kind == "U" else numbers
    items = {key: read(item) for key, item in content.items()}
    if kind == "dict":
        return items
    if hasattr(now, "_asdict") or dataclasses.is_dataclass(now):
        return type(now)(**items)
    return collections.namedtuple("Saved", items, rename=True)(*items.values())
