"""Frozen dataclasses that are pytrees: the base of every plant, policy and learner."""

import copy
import dataclasses
import functools
import inspect
import typing
from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxctl.errors import InputError, Limits, unknown

T = TypeVar("T")

# A real setting: a Python float where it is written down, an array once it is traced or swept.
Real = float | jax.Array


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Declare a field that sets a shape or a branch. Changing it recompiles."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Struct:
    """Subclasses become frozen dataclasses whose fields are pytree leaves, unless `static`."""

    limits: ClassVar[Mapping[str, Limits]] = {}
    """The ranges of real fields, as `require_real` takes them. A sweep refuses other values."""

    def __init_subclass__(cls) -> None:
        inherited, types = getattr(cls, "__dataclass_fields__", {}), inspect.get_annotations(cls)
        for name, value in list(vars(cls).items()):
            # `dataclass` would ignore a new default that is not annotated, and refuse an array.
            is_field = name in inherited or name in types
            if (
                not is_field
                or isinstance(value, dataclasses.Field | property)
                or hasattr(Struct, name)
            ):
                continue
            kind = types.setdefault(name, inherited[name].type if name in inherited else Any)
            if typing.get_origin(kind) is not ClassVar:
                metadata = inherited[name].metadata if name in inherited else None
                default: Any = {"default": value}
                if type(value).__hash__ is None:
                    default = {"default_factory": functools.partial(copy.copy, value)}
                setattr(cls, name, dataclasses.field(**default, metadata=metadata))
        cls.__annotations__ = types
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))

    def __post_init__(self) -> None:
        # A misspelt choice would otherwise take the `else` branch of whatever reads it.
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            if typing.get_origin(field.type) is typing.Literal:
                choices, value = typing.get_args(field.type), getattr(self, field.name)
                if value not in choices:
                    raise InputError(f"{field.name} must be one of {choices}, not {value!r}")

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def as_array(value: Any) -> Any:
    """Leave JAX arrays where they are; make anything else a NumPy array, which compiles nothing."""
    try:
        return value if isinstance(value, jax.Array) else np.asarray(value)
    except ValueError:
        raise InputError(f"the rows of {value!r:.80} differ in length") from None


def real_dtype(value: ArrayLike) -> np.dtype:
    """The precision to compute in: float64 if `value` has it and JAX allows it, else float32."""
    wide = as_array(value).dtype == np.float64
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32))


def cast_reals(tree: T, dtype: DTypeLike) -> T:
    """Give every real leaf one strong dtype, so that 1, 1.0 and float32(1) share a compile."""

    def cast(leaf: Any) -> Any:
        array = as_array(leaf)
        is_real = isinstance(leaf, int) or jnp.issubdtype(array.dtype, jnp.floating)
        return array.astype(dtype) if is_real else array

    return jax.tree.map(cast, tree)


def with_settings(tree: T, settings: Mapping[str, Any]) -> T:
    """A copy with the fields at dotted paths, such as "plant.gravity", replaced."""

    def put(node: Any, path: list[str], value: Any) -> Any:
        if not path:
            return value
        names = getattr(node, "_fields", None) or vars(node)
        if path[0] not in names:
            raise unknown(f"field of {type(node).__name__}", path[0], names)
        child = {path[0]: put(getattr(node, path[0]), path[1:], value)}
        return node._replace(**child) if isinstance(node, tuple) else node.replace(**child)  # type: ignore[attr-defined]

    for path, value in settings.items():
        tree = put(tree, path.split("."), value)
    return tree


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def fuses_loops() -> bool:
    """Whether any loop of small operations compiles to one kernel."""
    return on_cpu() and jax.__version_info__ >= (0, 12)


def once(value: T) -> T:
    """Have `value` computed once. XLA otherwise repeats cheap work in everything that uses it.

    On an accelerator the repetition is cheaper than the kernel launch that it saves.
    """
    return jax.lax.optimization_barrier(value) if on_cpu() else value


def select(condition: jax.Array, chosen: T, other: T) -> T:
    """`jnp.where` over two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)
