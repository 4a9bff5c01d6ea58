"""Reading a sweep from a TOML file."""

import functools
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxctl.core.errors import InputError, known_name
from jaxctl.core.fields import default_of, is_number
from jaxctl.core.ranges import require_count, require_real
from jaxctl.core.struct import Struct, field_at, field_paths, with_overrides
from jaxctl.core.user_code import import_class
from jaxctl.plants.starts import as_starts
from jaxctl.results.description import FindClass, keyed, read_field
from jaxctl.results.loading import load_policy
from jaxctl.results.starts_file import load_starts
from jaxctl.sweeps.axes import Axes, as_axes
from jaxctl.sweeps.study import Study

_MAX_BYTES = 2**24
_RANGE = ("from", "to", "count", "log")
_STUDY = {field.name: field for field in Study._fields if field.name != "fixed_starts"}


def read_sweep(path: Path) -> tuple[Study, Axes, dict[str, Any]]:
    """The study, its axes, and whichever of `restarts`, `seed` and `dtype` the file gives."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"the file is larger than {_MAX_BYTES >> 20} MiB")
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        table = keyed(table, "key", [*_STUDY, "classes", "axes", "restarts", "seed", "dtype"])
        return _read(table, path.parent)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (InputError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None


def _read(table: dict[str, Any], folder: Path) -> tuple[Study, Axes, dict[str, Any]]:
    find_class = functools.partial(import_class, folder=folder)
    given = {name: table.pop(name) for name in (*_STUDY, "classes") if name in table}
    study = make_study(given, folder)
    if not isinstance(listed := table.pop("axes", {}), Mapping):
        raise InputError("axes must be a table: put [axes] above them")
    axes = _axes(study, list(_flat(listed)), find_class)
    for name in axes.keys() & given.keys():
        if isinstance(given[name], Mapping) and type(getattr(study, name)) not in map(
            type, axes[name]
        ):
            raise InputError(
                f"the axis {name} would discard [{name}]; give each value its own table"
            )
    return study, as_axes(axes), table


def make_study(keys: dict[str, Any], folder: Path = Path()) -> Study:
    """From a file's keys, or a call's. Names and tables stand for what they do in a file."""
    find_class, keys = functools.partial(import_class, folder=folder), dict(keys)
    starts = keys.pop("starts") if not is_number(keys.get("starts", 0)) else None
    keys = _with_saved_policy(keys, folder, find_class)
    if "plant" not in keys:
        raise InputError('it names no plant; add plant = "pendulum" or "my_file.py:MyClass"')
    given = keyed(keys, "key", _STUDY).items()
    study = Study(
        **{
            n: read_field(_STUDY[n], data, n, find_class, default_of(_STUDY[n]))
            for n, data in given
        }
    )
    if isinstance(starts, str | Path):
        starts = load_starts(folder / str(starts).replace("\\", "/"), study.plant)
    elif starts is not None:
        with jax.enable_x64(True):
            starts = np.asarray(as_starts(study.plant, starts), np.float64)
        if not np.isfinite(starts).all():
            raise InputError("starts must be a count, a file, or rows of finite numbers")
    return study.replace(fixed_starts=starts)


def _with_saved_policy(keys: dict[str, Any], folder: Path, find_class: FindClass) -> dict[str, Any]:
    """`policy = {saved = FOLDER}` is that run's best policy. Its plant and horizon are defaults."""
    names, policy = keys.pop("classes", []), keys.get("policy")
    if not isinstance(policy, Mapping) or "saved" not in map(str.lower, policy):
        return keys
    if not isinstance(place := keyed(policy, "key beside saved", ["saved"])["saved"], str | Path):
        raise InputError(f"policy.saved must be a result folder's path in quotes, not {place!r}")
    if "plant" in keys:
        keys["plant"] = read_field(_STUDY["plant"], keys["plant"], "plant", find_class, None)
    names = [names] if isinstance(names, str) else names
    classes = [find_class(name) if isinstance(name, str) else name for name in names]
    classes += [keys["plant"].unwrapped] if "plant" in keys else []
    saved = load_policy(folder / str(place).replace("\\", "/"), *classes)
    return {"plant": saved.plant, "horizon": saved.horizon} | keys | {"policy": saved.policy}


def named_axes(study: Study, axes: Axes) -> Axes:
    """A call's axes, with any names among their values looked up."""
    named = {
        name for name, values in axes.items() if any(isinstance(value, str) for value in values)
    }
    return axes | _axes(study, [(name, axes[name]) for name in axes if name in named], import_class)


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML nests `plant.gravity` unless it is quoted."""
    for key, value in table.items():
        if isinstance(value, Mapping) and not {"from", "to", "count"} & set(map(str.lower, value)):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _axes(study: Study, listed: list[tuple[str, Any]], find_class: FindClass) -> Axes:
    axes = {}
    # Whole parts first, since they decide which fields there are.
    for key, data in sorted(listed, key=lambda axis: axis[0].count(".")):
        try:
            name = known_name("axis", key, list(field_paths(study)))
        except InputError:
            field_at(study, key, "axis")
            raise
        data = _range(name, data) if isinstance(data, Mapping) else data
        if not isinstance(data, list) or not data:
            raise InputError(f"the axis {name} needs a list of values, or from, to and count")
        owner, field = field_at(study, name)
        values = [
            read_field(
                field, item, f"value {place} of {name}", find_class, getattr(owner, field.name)
            )
            for place, item in enumerate(data, 1)
        ]
        axes[key] = name, values
        if isinstance(values[0], Struct):
            study = with_overrides(study, {name: values[0]})
    ordered = dict(axes[key] for key, _ in listed)
    if len(ordered) < len(listed):
        raise InputError("an axis is given twice")
    return ordered


def _range(name: str, table: Mapping[str, Any]) -> list[float]:
    given = keyed(table, f"key in the axis {name}", _RANGE)
    log = given.get("log", False)
    if not isinstance(log, bool):
        raise InputError(f"`log` of {name} must be true or false")
    for end in ("from", "to"):
        require_real(f"`{end}` of {name}", given.get(end), {"above": 0} if log else {})
    require_count(f"`count` of {name}", given.get("count"), 10**5, least=2)
    spaced: Any = np.geomspace if log else np.linspace
    values = spaced(given["from"], given["to"], given["count"])
    return [float(f"{value:.12g}") for value in values]
