"""A policy as source code that runs without JAX, generated from the program that JAX traces."""

from pathlib import Path

import jax

from jaxctl.core.errors import InputError, explain
from jaxctl.core.fields import resolve
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy
from jaxctl.results.result import write_whole


def export(
    plant: Plant | str, policy: Policy | str, out: str | Path, overwrite: bool = False
) -> Path:
    """Write `policy`, as it drives `plant`, to the file `out`, and give that file's path.

    NAME.h is a C99 header with `NAME_memory`, `NAME_reset` and `NAME_act`. NAME.py needs only
    NumPy, and has a class `Controller`. Both compute in float32, and give only inputs that the
    plant allows. An existing file is replaced only with `overwrite`.

    >>> import runpy, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = jaxctl.export("mountain_car", jaxctl.EnergyPolicy((1, 0)), f"{folder}/car.py")
    ...     controller = runpy.run_path(str(path))["Controller"]()
    >>> float(controller([-0.5, -0.01]))
    -1.0
    """
    # Every command imports this module, and only one needs the translator.
    from jaxctl.results.export import c, controller, python
    from jaxctl.results.export.language import identifier

    plant, policy, out = (
        resolve("plant", plant, Plant),
        resolve("policy", policy, Policy),
        Path(out),
    )
    languages = {".h": c.C, ".py": python.Python}
    if out.suffix not in languages:
        raise InputError(f"cannot export to {out}: the name must end in .h for C, or .py for NumPy")
    if out.is_dir() or not out.parent.is_dir():
        raise InputError(f"cannot write {out}: it must name a file in a folder that exists")
    if (out.exists() or out.is_symlink()) and not overwrite:
        raise InputError(f"{out} exists; choose another name, or ask to overwrite it (--overwrite)")
    name = identifier(out.stem)
    language = languages[out.suffix](name if name[:1].isalpha() else f"policy{name}")
    try:
        with jax.enable_x64(False):
            code = controller.source_code(plant, policy, language)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot export this {type(policy).__name__}: {explain(error)}") from error
    try:
        with write_whole(out) as file:
            file.write(code.encode())
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None
    return out
