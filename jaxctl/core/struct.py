"""Frozen dataclasses that are pytrees: the base of every plant, policy and learner."""

import copy
import dataclasses
import functools
import inspect
import typing
from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import jax

from jaxctl.core import fields
from jaxctl.core.edits import edition, is_built_in
from jaxctl.core.errors import InputError, unknown
from jaxctl.core.ranges import Limits

T = TypeVar("T")
_CHECKED_EDITIONS: dict[int, int] = {}

# A real setting: a Python float where it is written down, an array once it is traced or swept.
Real = float | jax.Array


@dataclass_transform(frozen_default=True)
class Struct:
    """Subclasses become frozen dataclasses that check their fields, and JAX pytrees.

    `class Boat(Plant, name="boat")` registers a class, so that its name can stand for it.
    """

    _is_struct: ClassVar[bool] = True
    _fields: ClassVar[tuple[dataclasses.Field, ...]]
    limits: ClassVar[Mapping[str, Limits]] = {}
    """Ranges by field name, as an alternative to declaring them with `setting`."""

    def __init_subclass__(cls, name: str | None = None) -> None:
        _declare_fields(cls)
        dataclasses.dataclass(frozen=True)(cls)
        cls._fields, construct = dataclasses.fields(cls), cls.__init__  # type: ignore[arg-type]

        @functools.wraps(construct)
        def construct_and_check(self: Struct, *arguments: Any, **keywords: Any) -> None:
            construct(self, *arguments, **keywords)
            for field in self._fields:
                value = getattr(self, field.name)
                vars(self)[field.name] = fields.checked(self._label(field.name), field, value)
            self._check_together()

        cls.__init__ = construct_and_check  # type: ignore[assignment]
        jax.tree_util.register_pytree_with_keys(
            cls, _flatten_with_names, functools.partial(_unflatten, cls), _flatten
        )
        helps = [
            f"- `{f.name}`: {fields.help_line(f)}" for f in cls._fields if f.metadata.get("help")
        ]
        cls.__doc__ = "\n".join([inspect.cleandoc(cls.__doc__ or ""), "", *helps]).strip()
        if name is not None:
            if name in fields.REGISTRY and is_built_in(fields.REGISTRY[name]) > is_built_in(cls):
                raise InputError(f"jaxctl already has a class named {name!r}")
            fields.REGISTRY[name] = cls

    def __post_init__(self) -> None:
        """Runs before the fields are checked."""

    def _label(self, field: str) -> str:
        """What an error message calls a field."""
        return f"{type(self).__name__}.{field}"

    def _check_together(self) -> None:
        """Refuse values that are each in range, but do not fit one another."""

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        for name in changes.keys() - {field.name for field in self._fields}:
            raise unknown(f"field of {type(self).__name__}", name, vars(self))
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def _declare_fields(cls: type[Struct]) -> None:
    """Give every field of `cls` a `dataclasses.field`, which keeps what a base class declared."""
    inherited, types = getattr(cls, "__dataclass_fields__", {}), inspect.get_annotations(cls)
    limits = vars(cls).get("limits", {})
    for name in [*types, *(n for n in inherited if n in vars(cls) or n in limits)]:
        base = inherited.get(name)
        value = vars(cls).get(name, fields.default_of(base) if base else fields.REQUIRED)
        if isinstance(value, property) or hasattr(Struct, name):
            continue
        kind = types.setdefault(name, base and base.type)
        if typing.get_origin(kind) is ClassVar or str(kind).startswith("ClassVar"):
            continue
        declared = base.metadata if base else {}
        if isinstance(value, dataclasses.Field):
            declared, value = value.metadata, fields.default_of(value)
        default: Any = {"default": fields.REQUIRED if value is dataclasses.MISSING else value}
        if type(value).__hash__ is None:
            default = {"default_factory": functools.partial(copy.copy, value)}
        default["kw_only"] = declared.get("keyword", False)
        setattr(
            cls, name, dataclasses.field(**default, metadata={**declared, **limits.get(name, {})})
        )
    cls.__annotations__ = types


def _flatten(struct: Struct) -> tuple[list[Any], tuple]:
    kind, values = type(struct), vars(struct)
    number = edition(kind)
    if number != _CHECKED_EDITIONS.get(id(kind)):
        _require_unchanged_defaults(kind)
        _CHECKED_EDITIONS[id(kind)] = number
    names, statics = [], []
    for field in kind._fields:
        if fields.is_static(field, values[field.name]):
            statics.append((field.name, values[field.name]))
        else:
            names.append(field.name)
    return [values[name] for name in names], (tuple(names), tuple(statics), number)


def _flatten_with_names(struct: Struct) -> tuple[list[Any], tuple]:
    children, layout = _flatten(struct)
    return list(zip(map(jax.tree_util.GetAttrKey, layout[0]), children, strict=True)), layout


def _unflatten(kind: type[Struct], layout: tuple, children: Any) -> Struct:
    # JAX fills pytrees with placeholders of its own, which the constructor would refuse.
    struct = object.__new__(kind)
    vars(struct).update(zip(layout[0], children, strict=True), **dict(layout[1]))
    if not is_built_in(kind):
        struct.__post_init__()
    return struct


def _require_unchanged_defaults(kind: type[Struct]) -> None:
    """A dataclass ignores a default that is assigned to it later, and would give the old answer."""
    for field in kind._fields:
        now = getattr(kind, field.name, dataclasses.MISSING)
        if now is not field.default and field.default is not dataclasses.MISSING:
            if isinstance(now, property) or (fields.is_number(now) and now == field.default):
                continue
            raise InputError(
                f"assigning {kind.__name__}.{field.name} does not change a field; set it back to "
                f"{field.default!r}, and write {kind.__name__}({field.name}={now!r})"
            )


def field_values(struct: Struct) -> dict[str, Any]:
    """Each field's value, in the order of their declaration."""
    return {field.name: getattr(struct, field.name) for field in struct._fields}


def field_at(root: Any, path: str, what: str = "field") -> tuple[Any, dataclasses.Field]:
    """The struct that holds the field at a dotted path such as "plant.gravity", and that field."""
    for depth, name in enumerate(names := path.split(".")):
        declared = {field.name: field for field in root._fields} if isinstance(root, Struct) else {}
        if name not in declared:
            if fields.is_number(getattr(root, name, None)):
                raise InputError(f"{path} is no field; to vary it, annotate it as `{name}: float`")
            paths = field_paths(root, ".".join([*names[:depth], ""]))
            raise unknown(what + f" of {type(root).__name__}" * (depth > 0), path, paths)
        owner, root = root, getattr(root, name)
    return owner, declared[name]


def field_paths(node: Any, prefix: str = "") -> list[str]:
    """The dotted path of every field at any depth."""
    items = field_values(node).items() if isinstance(node, Struct) else ()
    return [
        path
        for name, value in items
        for path in (prefix + name, *field_paths(value, f"{prefix}{name}."))
    ]


def with_overrides(root: T, overrides: Mapping[str, Any]) -> T:
    """A copy with the fields at dotted paths, such as "plant.gravity", replaced."""

    def put(node: Any, name: str, *rest: str, value: Any) -> Any:
        return node.replace(
            **{name: put(getattr(node, name), *rest, value=value) if rest else value}
        )

    for path, value in overrides.items():
        field_at(root, path)
        root = put(root, *path.split("."), value=value)
    return root
