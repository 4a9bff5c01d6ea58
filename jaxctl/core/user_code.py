"""Importing a class from a user's own file or module."""

import functools
import importlib.util
import sys
from pathlib import Path
from typing import Any

from jaxctl.core.errors import InputError, explain, unknown
from jaxctl.core.struct import Struct


def import_class(name: str, folder: Path = Path()) -> type:
    """The class that `file.py:Class` or `module:Class` names. Both are looked for in `folder`."""
    module_name, _, class_name = name.rpartition(":")
    path = folder / module_name.replace("\\", "/")
    path = path if path.suffix == ".py" else path.with_name(f"{path.name}.py")
    if not module_name or (module_name.endswith(".py") and not path.is_file()):
        raise InputError(f"{name}: expected FILE.py:Class, and there is no file {path}")
    try:
        module = (
            _import_file(path.resolve(), path.read_bytes())
            if path.is_file()
            else importlib.import_module(module_name)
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
def _import_file(path: Path, source: bytes) -> Any:
    # Under a name of its own, so that a file called `random.py` or `signal.py` is still the user's.
    spec: Any = importlib.util.spec_from_file_location(f"_jaxctl_user_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    exec(compile(source, path, "exec"), vars(module))
    return module
