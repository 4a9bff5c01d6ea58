"""What a sweep varies, and how its axes fall into groups that share a compile."""

import collections
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxctl.core.errors import InputError
from jaxctl.core.fields import checked, is_number, is_static
from jaxctl.core.ranges import require_real
from jaxctl.core.struct import Struct, field_at, with_overrides
from jaxctl.engine.episodes import THETA
from jaxctl.results.description import USERS, describe
from jaxctl.sweeps.study import Study

_MOST_AXES, _MOST_GROUPS, _MOST_SETTINGS = 8, 256, 10**6

Axes = dict[str, list[Any]]


class Group(NamedTuple):
    """The settings that differ in real values alone."""

    study: Study
    place: tuple[int | slice, ...]
    """Where they lie in the results."""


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
    for name in listed.keys() & {"metric", "fixed_starts", "curve_points"}:
        raise InputError(f"{name} cannot be an axis")
    return listed


def groups(study: Study, axes: Axes) -> list[Group]:
    """One checked group for each combination of the axes that change a shape or a branch."""
    numeric = [name for name, values in axes.items() if all(map(is_number, values))]
    # Whole parts are swapped first, since they decide which fields there are.
    parts = [each for each, _ in _combinations(study, axes, axes.keys() - numeric)]
    real = [
        name
        for name in numeric
        if name != THETA
        and not any(is_static(field_at(each, name, "axis")[1], axes[name][0]) for each in parts)
    ]
    found = []
    for each, indices in _combinations(study, axes, axes.keys() - real):
        for name in real:
            field = field_at(each, name)[1]
            for place, value in enumerate(axes[name], 1):
                require_real(what := f"value {place} of {name}", value, {"infinite": True})
                checked(what, field, value)
        each = with_overrides(each, {name: axes[name][0] for name in real})
        each.require_fit()
        _require_effect(each, axes)
        found.append(Group(each, tuple(indices.get(name, slice(None)) for name in axes)))
    if len({each.learner is None for each, _ in found}) > 1:
        raise InputError("a sweep with no learner cannot also have settings with one")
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
        each, places = study, dict(zip(names, indices, strict=True))
        for name, index in places.items():
            value = checked(
                f"value {index + 1} of {name}", field_at(each, name, "axis")[1], axes[name][index]
            )
            each = with_overrides(each, {name: value})
        yield each, places


def labels(name: str, values: list[Any]) -> list[Any]:
    """Numbers stay numbers; any other axis is labelled in words."""
    found = values if all(map(is_number, values)) else [words(value) for value in values]
    for label, count in collections.Counter(found).items():
        if count > 1 and not all(isinstance(value, Struct) or callable(value) for value in values):
            raise InputError(f"the axis {name} lists {label} twice")
        if count > 1:
            return [f"{label} {place}" for place, label in enumerate(found, 1)]
    return found


def words(value: Any) -> str:
    if isinstance(value, tuple):
        return (" x " if all(isinstance(item, int) for item in value) else ", ").join(
            map(words, value)
        )
    data = describe(value)
    text = str(data.get("name", data) if isinstance(data, dict) else data)
    return text.lower() if isinstance(value, bool | None) else text.removeprefix(USERS)
