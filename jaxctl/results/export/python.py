"""A policy as one Python file that needs only NumPy."""

import re
import textwrap
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from jaxctl.results.export.language import (
    FUNCTIONS,
    OPERATORS,
    Array,
    Language,
    Parts,
    comment,
    rows,
)

_USE = """\
How to call it:
    controller = Controller()
    controller.reset()           # before each episode
    u = controller(observation)  # at each step"""

# Python reads an encoding from a comment on the first two lines, so no user's text goes there.
_FILE = '''\
"""A controller that needs only NumPy."""

{about}

import numpy as np

f32, i32 = np.float32, np.int32


{definitions}def flatten(point):
    """The numbers in a point, in JAX's order: a dict's by sorted key."""
    if hasattr(point, "__dataclass_fields__"):
        point = [getattr(point, name) for name in point.__dataclass_fields__]
    if isinstance(point, dict):
        point = [point[key] for key in sorted(point)]
    if isinstance(point, (list, tuple)):
        return [number for part in point for number in flatten(part)]
    return np.ravel(point)


class Controller:
    def __init__(self):
        self.reset()

    def reset(self):
        """Begin an episode."""
{memory}
    def __call__(self, observation):
        """The plant's input for one observation."""
        observation = np.array(flatten(observation), f32)
        if len(observation) != {observed}:
            raise ValueError(f"an observation has {observed} numbers, not {{len(observation)}}")
        # Both sides of np.where are computed, and the unused one may overflow.
        with np.errstate(all="ignore"):
            return self._act(observation)

    def _act(self, observation):
        input = np.empty({inputs}, {input_type})
{body}
        return input{shaped}
'''
_HELPERS = {
    "div_int": """
        def div_int(a, b):
            a, b = np.int64(a), np.int64(b)
            return np.where(b == 0, -1, (a - np.fmod(a, b)) // b)""",
    "rem_int": """
        def rem_int(a, b):
            return np.where(b == 0, a, np.fmod(a, b))""",
    "clip": """
        def clip(index, last):
            return np.minimum(np.maximum(index, 0), last)""",
    "to_int": """
        def to_int(x):
            whole = np.minimum(np.maximum(np.float64(x), -(2**31)), 2**31 - 1)
            return i32(np.where(x == x, whole, 0))""",
    **{
        name: f"""
        def {name}(x):
            import math

            return f32(np.vectorize(math.{name})(x))"""
        for name in ("erf", "erfc")
    },
}
_OF_TWO = {
    "max": "np.maximum",
    "min": "np.minimum",
    "pow": "np.power",
    "atan2": "np.arctan2",
    "rem": "np.fmod",
    "shift_left": "np.left_shift",
    "shift_right": "np.right_shift",
} | {name: name for name in ("div_int", "rem_int", "clip")}


class Python(Language):
    types: ClassVar = {"float32": "f32", "int32": "i32", "bool": "np.bool_"} | {
        name: f"np.{name}" for name in ("uint32", "int16", "uint16", "int8", "uint8")
    }
    operations: ClassVar = (
        OPERATORS
        | {name: f"np.{re.sub('^a', 'arc', name)}({{}})" for name in FUNCTIONS}
        | {name: f"{function}({{}}, {{}})" for name, function in _OF_TWO.items()}
        | {name: f"{name}({{}})" for name in ("to_int", "erf", "erfc")}
        | {"abs": "np.abs({})", "round": "np.rint({})", "not": "~{}"}
        | {"where": "np.where({}, {}, {})"}
    )
    helpers: ClassVar = _HELPERS
    quotient, memory, end, close = "//", "self.", "", ""
    blocks: ClassVar = {"if": "if {}:", "while": "while {}:", "for": "for {} in range({}):"}

    def literal(self, number: np.generic) -> str:
        return self.cast(
            str(number) if np.isfinite(np.asarray(number)) else f'"{number}"', number.dtype
        )

    def cast(self, text: str, dtype: np.dtype) -> str:
        return f"{self.types[dtype.name]}({text})"

    def define(self, name: str, dtype: np.dtype, text: str) -> str:
        return f"{name} = {text}"

    def declare(self, name: str, dtype: np.dtype, size: int) -> str:
        return f"{name} = np.empty({size}, {self.types[dtype.name]})" * (size > 1)

    def for_each(self, counters: Sequence[tuple[str, int]], statement: str) -> str:
        """The counters are arrays, so that NumPy does the loops."""
        if not counters:
            return statement
        names, sizes = zip(*counters, strict=True)
        grid = f"np.ogrid[{', '.join(f':{size}' for size in sizes)}]"
        return (
            f"{', '.join(names)} = {grid if sizes[1:] else f'np.arange({sizes[0]})'}\n{statement}"
        )

    def file(self, parts: Parts) -> str:
        fields = [
            f"self.{name} = np.zeros({like.size if like.size > 1 else ()}, "
            f"{self.types[like.dtype.name]})  {comment('#', [note])}\n"
            for name, like, note in parts.memory
        ]
        definitions = [*map(self._table, parts.tables), *self.helpers_in(parts.body)]
        return _FILE.format(
            about=comment("#", [*parts.about, "", *_USE.splitlines()]),
            definitions="".join(f"{each}\n\n\n" for each in definitions),
            memory=textwrap.indent("".join(fields), " " * 8),
            observed=parts.observed,
            inputs=parts.input.size,
            input_type=self.types[parts.input.dtype.name],
            body=textwrap.indent(parts.body, " " * 8),
            shaped=f".reshape({parts.input.shape})" if parts.input.ndim else "[0]",
        )

    def _table(self, table: Array) -> str:
        """Python reads a long string much faster than it compiles a long list."""
        numbers, kind = table.numbers.ravel(), self.types[table.numbers.dtype.name]
        words = (numbers if numbers.dtype.kind == "f" else numbers.astype(int)).astype(str).tolist()
        text = f'np.array("""\n{rows(words, " ")}\n""".split(), float).astype({kind})'
        return f"{comment('#', [table.note])}\n{table.name} = {text}"
