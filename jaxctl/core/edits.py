"""Noticing that a class was edited, so that no old compile answers for the new code.

A notebook's `%autoreload`, or an assignment to a class, changes what a plant computes without
changing anything that JAX compares. Each class therefore has an edition, which JAX does compare.
"""

import dis
import functools
import itertools
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

_EDITIONS: weakref.WeakKeyDictionary[type, tuple[list[Any], list[Any], int]]
_EDITIONS = weakref.WeakKeyDictionary()
_NUMBERS = itertools.count()
_LARGEST_WATCHED_ARRAY = 2**16


def is_built_in(kind: Any) -> bool:
    return kind.__module__.startswith("jaxctl.")


def edition(kind: type) -> int:
    """A number that changes whenever `kind` is edited."""
    ours: list[Any] = []
    theirs: list[Any] = []
    seen: set[int] = set()
    for base in kind.__mro__[:-2]:
        if is_built_in(base):
            ours += vars(base).values()
        else:
            for name, value in vars(base).items():
                theirs += () if name.startswith("__") else _parts(value, base.__module__, seen)
    marks = [*ours, *(part if type(part) is bytes else id(part) for part in theirs)]
    before = _EDITIONS.get(kind)
    if before is not None and before[0] == marks:
        return before[2]
    # The parts are kept, so that no other object can take over their ids.
    _EDITIONS[kind] = marks, theirs, next(_NUMBERS)
    return _EDITIONS[kind][2]


def _parts(value: Any, module: str, seen: set[int]) -> Iterator[Any]:
    """`value`; and for a function of the user's module, its code and the variables it reads."""
    yield value
    if isinstance(value, np.ndarray) and value.nbytes <= _LARGEST_WATCHED_ARRAY:
        yield value.tobytes()
    function = value.fget if type(value) is property else value
    if isinstance(value, staticmethod | classmethod):
        function = value.__func__
    if type(function) is types.FunctionType and id(function) not in seen:
        seen.add(id(function))
        yield function.__code__
        if function.__module__ == module:
            for name in _global_names(function.__code__):
                yield from _parts(function.__globals__.get(name), module, seen)


@functools.lru_cache(maxsize=4096)
def _global_names(code: types.CodeType) -> list[str]:
    names = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    inner = [_global_names(part) for part in code.co_consts if isinstance(part, types.CodeType)]
    return list(dict.fromkeys(itertools.chain(names, *inner)))
