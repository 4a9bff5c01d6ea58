"""Plants, policies and learners as plain data: what a sweep file and a summary hold."""

import collections
import dataclasses
import functools
import math
import re
import typing
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import optax

from jaxctl.box import Box
from jaxctl.engine.online import OnlineLearner
from jaxctl.engine.search import SearchLearner
from jaxctl.errors import InputError, unknown
from jaxctl.grid import Grid
from jaxctl.learners.elman_q import ElmanQ
from jaxctl.learners.probes import RandomProbes, Sinusoids
from jaxctl.learners.qsgd import QSGD
from jaxctl.learners.tabular_q import TabularQ
from jaxctl.mesh import Mesh
from jaxctl.plants.acrobot import Acrobot
from jaxctl.plants.base import Plant
from jaxctl.plants.cart_pole import BOXES, CartPole
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.plants.pendulum import Pendulum
from jaxctl.policies.base import Policy
from jaxctl.policies.elman import Elman
from jaxctl.policies.energy import EnergyPolicy
from jaxctl.policies.linear import LinearPolicy
from jaxctl.policies.partitioned import PartitionedPolicy
from jaxctl.policies.switching import AffinePolicy, PolynomialPolicy, ThresholdPolicy
from jaxctl.struct import Struct, as_array
from jaxctl.sweeps.trainers import GreedyPolicy

# What a name stands for, with the settings that suit an unknown plant.
_KNOWN: dict[str, tuple[type, dict[str, Any]]] = {
    "mountain_car": (MountainCar, {}),
    "cart_pole": (CartPole, {}),
    "acrobot": (Acrobot, {}),
    "pendulum": (Pendulum, {}),
    "qsgd": (
        QSGD,
        {
            "variant": 3,
            "probes_per_update": 32,
            "optimizer": optax.adam,
            "gain": 0.2,
            "gain_decay": 1.0,
            "probe_size": 0.5,
            "probe_decay": 0.5,
            "delay": 200.0,
            "spread": 0.1,
        },
    ),
    "tabular": (TabularQ, {"discount": 0.99, "exploration": 0.1}),
    "elman": (ElmanQ, {}),
    "linear": (LinearPolicy, {}),
    "energy": (EnergyPolicy, {"theta": (0.0, 0.0)}),
    "threshold": (ThresholdPolicy, {"theta": (-1.0,)}),
    "affine": (AffinePolicy, {"theta": None}),
    "polynomial": (PolynomialPolicy, {}),
    "partitioned": (PartitionedPolicy, {}),
    "greedy": (GreedyPolicy, {}),
    "sinusoids": (Sinusoids, {}),
    "random": (RandomProbes, {}),
    "network": (Elman, {}),
    "boxes": (Grid, {"cuts": BOXES.cuts}),
    "grid": (Grid, {}),
    "mesh": (Mesh, {}),
    "box": (Box, {}),
}
_FAMILIES: dict[str, Any] = {
    "plant": Plant,
    "policy": Policy,
    "learner": (SearchLearner, OnlineLearner),
}
_NAMES = {kind: name for name, (kind, _) in _KNOWN.items()}
_OPTIMIZERS = ("adam", "adabelief", "adagrad", "adamw", "lion", "nadam", "rmsprop", "sgd")
_WORDS = {"none": None, "inf": math.inf, "-inf": -math.inf}
# A user's class is written as `module:Class`; a summary leaves the module out.
OWN = ":"

FindClass = Callable[[str], type]


def fold(word: str) -> str:
    """ "Learning-Rate" is learning_rate."""
    return re.sub(r"[\s-]+", "_", word.strip().lower())


def nearest(what: str, word: str, known: Any) -> str:
    """The known name that `word` spells, in any letter case and with any separators."""
    matches = [name for name in known if _letters(name) == _letters(word)]
    if word not in known and len(matches) != 1:
        raise unknown(what, word, known)
    return word if word in known else matches[0]


def _letters(word: str) -> str:
    return fold(word).replace("_", "")


def describe(value: Any) -> Any:
    """Data for JSON, from which `build` makes the same thing again."""
    if isinstance(value, Struct):
        name = _NAMES.get(type(value), OWN + type(value).__name__)
        return {"name": name} | {field: describe(item) for field, item in vars(value).items()}
    if isinstance(value, Mapping):
        return {"dict": {key: describe(item) for key, item in value.items()}}
    if hasattr(value, "_asdict"):
        return {"named_tuple": describe(value._asdict())["dict"]}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return {"array": np.asarray(value).tolist()} if value.ndim else value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    ours = [name for name in _OPTIMIZERS if getattr(optax, name) is value]
    return ours[0] if ours else OWN + getattr(value, "__name__", type(value).__name__)


def is_own(description: Any) -> bool:
    """Whether any of it is the user's code."""
    return any(str(leaf).startswith(OWN) for leaf in jax.tree.leaves(description))


def _no_class(name: str) -> type:
    raise InputError(f"{name} is not one of jaxctl's classes")


def build(data: Any, what: str, find_class: FindClass = _no_class, default: Any = None) -> Any:
    """A struct from its name, or from a table of its `name` and fields."""
    table = {"name": data} if isinstance(data, str) else data
    if not isinstance(table, Mapping):
        raise InputError(f"{what} must be a name or a table, not {data!r}")
    names = [value for key, value in table.items() if fold(key) == "name"]
    if names and isinstance(names[0], str):
        kind, values = _named(names[0], what, find_class)
        # An axis's value builds on what the file gave that class.
        values = vars(default) if type(default) is kind is not Grid else values
    elif isinstance(default, Struct) and not names:
        kind, values = type(default), vars(default)
    else:
        raise InputError(f'{what} needs a name, such as name = "pendulum" or "my_file.py:MyClass"')
    fields = {field.name: field for field in dataclasses.fields(kind)}
    given = keyed(table, f"key in {what}", ["name", *fields])
    values = values | {
        name: field_value(fields[name], item, f"{what}.{name}", find_class, values.get(name))
        for name, item in given.items()
        if name != "name"
    }
    for name, field in fields.items():
        if name not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f"{what} needs a value for {name}")
    return kind(**values)


def _named(name: str, what: str, find_class: FindClass) -> tuple[type, dict[str, Any]]:
    if name.endswith(".py"):
        raise InputError(f"{what} must name its class too, as {name}:MyClass")
    if OWN in name:
        return find_class(name), {}
    family = _FAMILIES.get(what.rpartition(" ")[2], Struct)
    return _KNOWN[
        nearest(what, name, [key for key in _KNOWN if issubclass(_KNOWN[key][0], family)])
    ]


def keyed(table: Mapping[str, Any], what: str, known: Any) -> dict[str, Any]:
    """`table` with each key spelt as in `known`."""
    spelt = {nearest(what, key, known): value for key, value in table.items()}
    if len(spelt) < len(table):
        raise InputError(f"a {what} is given twice")
    return spelt


def field_value(
    field: dataclasses.Field,
    data: Any,
    what: str,
    find_class: FindClass = _no_class,
    now: Any = None,
) -> Any:
    """One field's value, from plain data. `now` is its value so far, if it has one."""
    default = (
        field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    )
    inner = functools.partial(field_value, field, what=what, find_class=find_class)
    if typing.get_origin(field.type) is typing.Literal:
        choices = typing.get_args(field.type)
        return nearest(what, data, list(map(str, choices))) if isinstance(data, str) else data
    if isinstance(default, bool) and not isinstance(data, bool):
        raise InputError(f"{what} must be true or false, not {data!r}")
    if isinstance(data, list):
        return as_array(data) if hasattr(default, "shape") else tuple(map(inner, data))
    if isinstance(data, float) and field.metadata.get("static") and data.is_integer():
        return data if isinstance(default, float) else int(data)
    if isinstance(data, Mapping) and list(data) == ["array"]:
        numbers = as_array(data["array"])
        return numbers.astype(float) if numbers.dtype.kind == "U" else numbers
    if isinstance(data, Mapping) and list(data) in (["dict"], ["named_tuple"]):
        items = {key: inner(item) for key, item in next(iter(data.values())).items()}
        named = collections.namedtuple("Saved", items, rename=True)  # type: ignore[misc]
        return items if "dict" in data else getattr(default, "_make", named._make)(items.values())
    if isinstance(data, str):
        if isinstance(default, str):
            return data
        if fold(data) in _WORDS or data in _WORDS:
            return _WORDS.get(data, _WORDS.get(fold(data)))
        if field.name == "optimizer":
            # A saved policy acts without the optimizer that trained it.
            own = data.startswith(OWN)
            return default if own else getattr(optax, nearest(what, data, _OPTIMIZERS))
        if isinstance(default, int | float):
            raise InputError(f"{what} must be a number without quotes, not {data!r}")
        if callable(default) and describe(default) == data:
            return default
        if field.metadata.get("static") and not data.startswith(OWN):
            return data
    if isinstance(data, str | Mapping):
        return build(data, what, find_class, default if now is None else now)
    return data
