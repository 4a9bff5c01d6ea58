"""What a sweep varies, and how its axes fall into groups that share a compile."""

import dataclasses
import itertools
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxctl.engine.online import OnlineLearner
from jaxctl.engine.rollout import MAX_HORIZON, THETA
from jaxctl.engine.search import MAX_ITERATIONS, SearchLearner
from jaxctl.errors import InputError, require_count, require_instance, require_real, unknown
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy
from jaxctl.policies.linear import LinearPolicy
from jaxctl.struct import Struct, as_array, static, with_settings

RECORDS = 11
_MOST_AXES, _MOST_GROUPS, _MOST_SETTINGS = 8, 256, 10**6
_MOST_STARTS = 10**6

Axes = dict[str, list[Any]]


class Study(Struct):
    """One setting of a sweep. An axis names a field of this, or of what it holds."""

    plant: Plant
    learner: SearchLearner | OnlineLearner
    policy: Policy = LinearPolicy()
    """What a search trains. A Q-learner brings its own."""
    fixed_starts: Any = None
    horizon: int = static(default=500)
    iterations: int | None = static(default=None)
    """A search's updates, or a Q-learner's steps."""
    starts: int = static(default=32)
    """How many a search draws for each update, unless it has `fixed_starts`."""
    validation_starts: int = static(default=256)
    test_starts: int = static(default=1000)
    metric: Literal["cost", "steps"] = static(default="cost")

    @property
    def online(self) -> bool:
        return isinstance(self.learner, OnlineLearner)

    @property
    def marks(self) -> np.ndarray:
        """The iterations after which each restart is validated."""
        last = self.iterations or (200_000 if self.online else 200)
        return np.arange(RECORDS) * last // (RECORDS - 1)

    def check(self) -> None:
        kinds = {"plant": Plant, "learner": (SearchLearner, OnlineLearner), "policy": Policy}
        for name, kind in kinds.items():
            require_instance(name, getattr(self, name), kind)
            _check_reals(name, getattr(self, name))
        require_count("horizon", self.horizon, MAX_HORIZON)
        if self.iterations is not None:
            require_count("iterations", self.iterations, MAX_ITERATIONS)
        for name in ("starts", "validation_starts", "test_starts"):
            require_count(name, getattr(self, name), _MOST_STARTS)
        if max(self.validation_starts, self.test_starts) * self.horizon >= 2**32:
            raise InputError("validation_starts or test_starts x horizon must be under 2^32")
        if self.online and (self.fixed_starts is not None or self.policy != LinearPolicy()):
            raise InputError("a Q-learner takes neither a policy nor a file of starts")


class Group(NamedTuple):
    """The settings that differ in real values alone."""

    study: Study
    place: tuple[int | slice, ...]
    """Where they lie in the results."""


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _check_value(name: str, owner: Struct, field: str, value: Any) -> None:
    # A limit that is infinite by default can be switched off.
    infinite = getattr(type(owner), field, None) == math.inf if is_number(value) else False
    for number in [value] if is_number(value) else as_array(value).ravel().tolist():
        require_real(name, number, {"infinite": infinite is True, **owner.limits.get(field, {})})


def _check_reals(name: str, part: Any) -> None:
    for field in dataclasses.fields(part):
        value, path = getattr(part, field.name), f"{name}.{field.name}"
        if field.metadata.get("static") or (value is None and not is_number(field.default)):
            continue
        if isinstance(value, Struct):
            _check_reals(path, value)
        elif field.name in part.limits or is_number(field.default) or is_number(value):
            _check_value(path, part, field.name, value)
        elif any(np.isnan(leaf).any() for leaf in _reals(value)):
            raise InputError(f"{path} holds NaN")


def _reals(value: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(value) if as_array(leaf).dtype.kind == "f"]


def field_at(study: Study, path: str) -> tuple[Any, dataclasses.Field]:
    """The struct that holds the field at a dotted path, and that field."""
    owner: Any = None
    node: Any = study
    for depth, name in enumerate(names := path.split(".")):
        fields = (
            getattr(node, "__dataclass_fields__", {})
            if name in getattr(node, "__dict__", {})
            else {}
        )
        if name not in fields:
            paths = list(field_paths(node, ".".join([*names[:depth], ""])))
            if isinstance(node, Struct) and is_number(getattr(node, name, None)):
                raise InputError(f"{path} is no field; to sweep it, annotate it as `{name}: float`")
            raise unknown("axis" + f" of {type(node).__name__}" * (depth > 0), path, paths)
        owner, node = node, getattr(node, name)
    return owner, fields[name]


def field_paths(node: Any, prefix: str = "") -> Iterator[str]:
    for name, value in vars(node).items() if isinstance(node, Struct) else ():
        yield prefix + name
        yield from field_paths(value, f"{prefix}{name}.")


def as_axes(axes: Mapping[str, Any]) -> Axes:
    """Each axis as a list of plain values."""
    listed = {}
    for name, values in axes.items():
        values = np.asarray(values).tolist() if hasattr(values, "shape") else values
        if isinstance(values, str) or not isinstance(values, Sequence) or len(values) == 0:
            raise InputError(f"the axis {name} needs a list of one or more values")
        plain = (value.item() if isinstance(value, np.generic) else value for value in values)
        listed[name] = [tuple(value) if isinstance(value, list) else value for value in plain]
    if len(listed) > _MOST_AXES or math.prod(map(len, listed.values())) > _MOST_SETTINGS:
        raise InputError(f"a sweep takes at most {_MOST_AXES} axes and {_MOST_SETTINGS:,} settings")
    for name in listed.keys() & {"metric", "fixed_starts"}:
        raise InputError(f"{name} cannot be an axis")
    return listed


def groups(study: Study, axes: Axes) -> list[Group]:
    """One checked group for each combination of the axes that change a shape or a branch."""
    numeric = [name for name, values in axes.items() if all(map(is_number, values))]
    # Whole parts are swapped first, since they decide which fields there are.
    kinds = [kind for kind, _ in _combinations(study, axes, axes.keys() - numeric)]
    real = [
        name
        for name in numeric
        if name != THETA and not any(field_at(k, name)[1].metadata.get("static") for k in kinds)
    ]
    found = []
    for each, indices in _combinations(study, axes, axes.keys() - real):
        for name in real:
            owner, field = field_at(each, name)
            for place, value in enumerate(axes[name], 1):
                _check_value(f"value {place} of {name}", owner, field.name, value)
        each = with_settings(each, {name: axes[name][0] for name in real})
        each.check()
        _require_effect(each, axes)
        found.append(Group(each, tuple(indices.get(name, slice(None)) for name in axes)))
    if study.metric == "steps" and len({each.plant.done_is_goal for each, _ in found}) > 1:
        raise InputError("steps cannot rank plants that seek `done` beside plants that avoid it")
    return found


def _require_effect(study: Study, axes: Axes) -> None:
    if study.online and any(name.startswith("policy") or name == "starts" for name in axes):
        raise InputError("a Q-learner has no policy or starts to sweep")
    if "starts" in axes and study.fixed_starts is not None:
        raise InputError("the axis starts has no effect where the starts are given")
    if "learner.cells" in axes and getattr(study.learner, "grid", None) is not None:
        raise InputError("the axis learner.cells has no effect where the learner has a grid")


def _combinations(study: Study, axes: Axes, chosen: set[str]) -> Iterator[tuple[Study, dict]]:
    names = sorted((name for name in axes if name in chosen), key=lambda name: name.count("."))
    if math.prod(len(axes[name]) for name in names) > _MOST_GROUPS:
        raise InputError(f"{' x '.join(names)} would compile more than {_MOST_GROUPS} programs")
    for indices in itertools.product(*(range(len(axes[name])) for name in names)):
        each = study
        for name, index in zip(names, indices, strict=True):
            field_at(each, name)
            each = with_settings(each, {name: axes[name][index]})
        yield each, dict(zip(names, indices, strict=True))
