"""Reading a sweep from a TOML file."""

import dataclasses
import functools
import importlib
import importlib.util
import sys
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxctl.engine.evaluate import as_starts
from jaxctl.errors import (
    InputError,
    explain,
    require_count,
    require_instance,
    require_real,
    unknown,
)
from jaxctl.plants.base import Plant
from jaxctl.results.starts_file import load_starts
from jaxctl.struct import Struct, as_array, with_settings
from jaxctl.sweeps.description import OWN, FindClass, build, field_value, keyed, nearest
from jaxctl.sweeps.study import Axes, Study, field_at, field_paths, is_number

_MAX_BYTES = 2**24
_RANGE = ("from", "to", "count", "log")
_STUDY = {field.name: field for field in dataclasses.fields(Study) if field.name != "fixed_starts"}


def import_class(name: str, folder: Path = Path()) -> type:
    """The class that `file.py:Class` or `module:Class` names. Both are looked for in `folder`."""
    module_name, _, class_name = name.rpartition(OWN)
    path = folder / module_name.replace("\\", "/")
    path = path if path.suffix == ".py" else path.with_name(f"{path.name}.py")
    if not module_name or (module_name.endswith(".py") and not path.is_file()):
        raise InputError(f"{name}: expected FILE.py:Class, and there is no file {path}")
    try:
        module = (
            _import_file(path.resolve()) if path.is_file() else importlib.import_module(module_name)
        )
    except Exception as error:
        raise InputError(f"importing {module_name} failed: {explain(error)}") from error
    classes = {
        key: kind
        for key, kind in vars(module).items()
        if isinstance(kind, type) and issubclass(kind, Struct)
    }
    if class_name not in classes:
        raise unknown(f"subclass of a jaxctl class in {module_name}:", class_name, classes)
    return classes[class_name]


@functools.cache
def _import_file(path: Path) -> Any:
    # Under a name of its own, so that a file called `random.py` or `signal.py` is still the user's.
    spec: Any = importlib.util.spec_from_file_location(f"_jaxctl_user_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    spec.loader.exec_module(module)
    return module


def read_sweep(path: Path) -> tuple[Study, Axes, dict[str, Any]]:
    """The study, its axes, and whichever of `restarts`, `seed` and `dtype` the file gives."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"the file is larger than {_MAX_BYTES >> 20} MiB")
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        table = keyed(table, "key", [*_STUDY, "axes", "restarts", "seed", "dtype"])
        return _read(table, path.parent)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (InputError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None


def _read(table: dict[str, Any], folder: Path) -> tuple[Study, Axes, dict[str, Any]]:
    find_class = functools.partial(import_class, folder=folder)
    if "plant" not in table:
        raise InputError('it names no plant; add plant = "pendulum" or "my_file.py:MyClass"')
    given = {name: table.pop(name) for name in _STUDY if name in table}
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
    return study, axes, table


def make_study(keys: dict[str, Any], folder: Path = Path()) -> Study:
    """From a file's keys, or a call's. Names and tables stand for what they do in a file."""
    find_class, keys = functools.partial(import_class, folder=folder), dict(keys)
    starts = keys.pop("starts") if not is_number(keys.get("starts", 0)) else None
    values = {"learner": build("qsgd", "learner")}
    for name, data in keyed(keys, "key", _STUDY).items():
        values[name] = field_value(_STUDY[name], data, name, find_class, values.get(name))
    study = Study(**values)
    require_instance("plant", study.plant, Plant)
    if isinstance(starts, str | Path):
        starts = load_starts(folder / str(starts).replace("\\", "/"), study.plant)
    elif starts is not None:
        if as_array(starts).dtype.kind not in "fiu" or not np.isfinite(starts).all():
            raise InputError("starts must be a count, a file, or rows of finite numbers")
        starts = np.reshape(starts, as_starts(study.plant, starts).shape).astype(np.float64)
    return study.replace(fixed_starts=starts)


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
            name = nearest("axis", key, list(field_paths(study)))
        except InputError:
            field_at(study, key)
            raise
        data = _range(name, data) if isinstance(data, Mapping) else data
        if not isinstance(data, list) or not data:
            raise InputError(f"the axis {name} needs a list of values, or from, to and count")
        owner, field = field_at(study, name)
        values = [
            field_value(
                field, item, f"value {place} of {name}", find_class, getattr(owner, field.name)
            )
            for place, item in enumerate(data, 1)
        ]
        axes[key] = name, values
        if isinstance(values[0], Struct):
            study = with_settings(study, {name: values[0]})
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
