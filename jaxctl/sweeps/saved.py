"""How a sweep's policies are saved, and how the best one is made again."""

import collections
import contextlib
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np

from jaxctl.core.box import Box
from jaxctl.core.errors import InputError, unknown
from jaxctl.core.fields import default_of, is_number
from jaxctl.core.struct import field_at
from jaxctl.core.trees import host_row, unflatten
from jaxctl.engine.checkpoints import Arrays
from jaxctl.engine.episodes import THETA, ClosedLoop
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy, theta_of
from jaxctl.policies.scaled import ScaledPolicy
from jaxctl.results.description import FindClass, build, describe
from jaxctl.results.loading import Controller
from jaxctl.results.result import Result, to_json
from jaxctl.sweeps.axes import words


def _ranges(plant: Plant) -> list[float]:
    """What gives a generic policy's parameters their meaning."""
    return host_row((plant.observation_bounds, _listed(plant.actions))).tolist()


def save_group(number: int, loop: ClosedLoop, thetas: Any, arrays: Arrays) -> dict[str, Any]:
    """Put a group's `thetas` in `arrays`, and describe its plant and policy for the summary."""

    def put(path: Any, leaf: np.ndarray) -> str:
        name = "_".join(
            ["theta", str(number), *(jax.tree_util.keystr((key,), simple=True) for key in path)]
        )
        while name in arrays:
            name += "_"
        arrays[name] = leaf
        return name

    names = jax.tree.map_with_path(put, thetas)
    plain = isinstance(names, str) or (type(names) is dict and to_json(names) == names)
    parts = {
        "plant": describe(loop.plant),
        "policy": describe(loop.policy),
        "ranges": _ranges(loop.plant),
    }
    return parts | ({"theta": names} if plain else {"theta_tree": _tree_data(names)})


def _tree_data(tree: Any) -> Any:
    """A pytree of names as JSON that keeps its kinds of container, and its keys' types."""
    if isinstance(tree, str | None):
        return tree
    children = jax.tree.leaves_with_path(tree, lambda node: node is not tree)
    keys = [getattr(key, "name", getattr(key, "key", None)) for (key,), _ in children]
    named = all(hasattr(key, "name") for (key,), _ in children)
    kind = "dict" if isinstance(tree, Mapping) else "fields" if named else "list"
    return {
        kind: [[key, _tree_data(child)] for key, (_, child) in zip(keys, children, strict=True)]
    }


def _tree_of(data: Any) -> Any:
    if isinstance(data, str | None):
        return data
    ((kind, pairs),) = data.items()
    if kind == "list":
        return [_tree_of(child) for _, child in pairs]
    items = {key: _tree_of(child) for key, child in pairs}
    return (
        items
        if kind == "dict"
        else collections.namedtuple("Saved", items, rename=True)(*items.values())
    )


def best_policy(result: Result, where: Mapping[str, Any], find_class: FindClass) -> Controller:
    """The best restart of the best setting, among those `where` the axes have given labels."""
    axes, arrays = result.labels, result.arrays
    rank = arrays["rank"].astype(float)
    for name, label in where.items():
        if name not in axes:
            raise unknown("axis", name, axes)
        known = axes[name].tolist()
        label = label if is_number(label) and is_number(known[0]) else words(label)
        if label not in known:
            raise unknown(f"value of {name}", str(label), map(str, known))
        np.moveaxis(rank, list(axes).index(name), 0)[axes[name] != label] = np.inf
    at = np.unravel_index(np.argmin(rank), rank.shape)
    if arrays["diverged"][at].all():
        raise InputError("every restart of that setting diverged, so it has no policy")
    group = next(
        group
        for group in result.summary["groups"]
        if all(fixed in (None, index) for fixed, index in zip(group["place"], at, strict=True))
    )
    real = (index for index, fixed in zip(at, group["place"], strict=True) if fixed is None)
    row, names = (
        () if group.get("fixed") else (*real, arrays["best_restart"][at]),
        group.get("theta") or _tree_of(group["theta_tree"]),
    )
    loop = ClosedLoop(*(build(group[part], part, find_class) for part in ("plant", "policy")))
    saved, now = group["ranges"], _ranges(loop.plant)
    if len(saved) == len(now) and not np.allclose(np.float64(saved), now, rtol=1e-5, atol=0):
        loop = loop.replace(policy=_with_saved_ranges(loop, saved, group["paths"]))
    elif len(saved) != len(now):
        raise _changed(loop.plant)
    theta = jax.tree.map(lambda name: arrays[name][row], names)
    if "theta_tree" in group and (like := _own_structure(loop)).num_leaves == len(
        jax.tree.leaves(theta)
    ):
        theta = like.unflatten(jax.tree.leaves(theta))
    values = {name: axes[name][index].item() for name, index in zip(axes, at, strict=True)}
    loop = loop.bind({path: values[name] for path, name in group["paths"].items()} | {THETA: theta})
    return Controller(loop.plant, loop.policy, group["horizon"])


def _changed(plant: Plant) -> InputError:
    return InputError(
        f"the bounds or actions of {type(plant).__name__} have changed since the sweep, "
        "and its policy depends on them"
    )


def _with_saved_ranges(loop: ClosedLoop, saved: list[float], paths: Collection[str]) -> Policy:
    """The policy with the ranges that it was trained on, which the plant's code has changed."""
    # What was saved holds for the first setting, and an axis may have moved it.
    if not isinstance(loop.policy, ScaledPolicy) or any(p.startswith("plant.") for p in paths):
        raise _changed(loop.plant)
    ranges = loop.plant.observation_bounds, _listed(loop.plant.actions)
    seen, actions = jax.device_get(unflatten(ranges, list(np.array(saved, float))))
    box = loop.policy.observation_range or Box(*seen)
    return loop.policy.replace(observation_range=box, actions=loop.policy.actions or actions)


def _listed(actions: Any) -> Any:
    return tuple(actions) if isinstance(actions, range) else actions


def _own_structure(loop: ClosedLoop) -> Any:
    """The policy's own classes of parameters, if it makes any: a folder has only their fields."""
    with contextlib.suppress(InputError):
        default = loop.policy.replace(theta=default_of(field_at(loop, THETA)[1]))
        return jax.tree.structure(theta_of(loop.plant, default))
    return jax.tree.structure(None)
