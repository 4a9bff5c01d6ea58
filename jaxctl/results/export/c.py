"""A policy as one C99 header."""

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
    grouped,
    rows,
)

_USE = """\
How to call it:
    {name}_memory memory;
    {name}_reset(&memory);                    // before each episode
    {name}_act(&memory, observation, input);  // at each step

This is C99. Link it with the maths library (-lm). It needs an int of 32 bits."""

_FILE = """\
{about}

#ifndef {name}_INCLUDED
#define {name}_INCLUDED

#include <math.h>

#define {name}_OBSERVATION_SIZE {observed}
#define {name}_INPUT_SIZE {inputs}

// What the policy remembers from one step to the next.
typedef struct {{
{memory}
}} {name}_memory;

{definitions}// Begins an episode.
static inline void {name}_reset({name}_memory *memory) {{
    for (unsigned i = 0; i < sizeof *memory; i++) ((char *)memory)[i] = 0;
}}

// Writes the plant's input for one observation.
static inline void {name}_act({name}_memory *memory, const float *observation, float *input) {{
{body}
}}

#endif
"""
_HELPERS = {
    "max": "float @max(float a, float b) { return a > b || a != a ? a : b; }",
    "min": "float @min(float a, float b) { return a < b || a != a ? a : b; }",
    "max_int": "long long @max_int(long long a, long long b) { return a > b ? a : b; }",
    "min_int": "long long @min_int(long long a, long long b) { return a < b ? a : b; }",
    "div_int": "long long @div_int(long long a, long long b) { return b ? a / b : -1; }",
    "rem_int": "long long @rem_int(long long a, long long b) { return b ? a % b : a; }",
    "shift_left": "unsigned @shift_left(unsigned a, unsigned by) { return by < 32 ? a << by : 0; }",
    "shift_right": """\
long long @shift_right(long long a, unsigned by) {
    return a >> (by < 32 ? by : 32);
}""",
    "clip": "int @clip(int i, int last) { return i < 0 ? 0 : i > last ? last : i; }",
    "to_int": """\
int @to_int(float x) {
    return fabsf(x) < 2147483648.0f ? (int)x : x > 0 ? 2147483647 : x < 0 ? -2147483647 - 1 : 0;
}""",
}


class C(Language):
    types: ClassVar = {
        "float32": "float",
        "bool": "int",
        "int32": "int",
        "uint32": "unsigned",
        "int16": "short",
        "uint16": "unsigned short",
        "int8": "signed char",
        "uint8": "unsigned char",
    }
    operations: ClassVar = (
        OPERATORS
        | {name: f"{name}f({{}})" for name in (*FUNCTIONS, "erf", "erfc")}
        | {name: f"@{name}({{}}, {{}})" for name in _HELPERS}
        | {"to_int": "@to_int({})", "abs": "fabsf({})", "round": "rintf({})", "not": "!{}"}
        | {"pow": "powf({}, {})", "atan2": "atan2f({}, {})", "rem": "fmodf({}, {})"}
        | {"where": "{} ? {} : {}"}
    )
    helpers: ClassVar = {name: f"static inline {code}" for name, code in _HELPERS.items()}
    quotient, memory, end, close = "/", "memory->", ";", "}"
    blocks: ClassVar = {
        "if": "if ({}) {{",
        "while": "while ({}) {{",
        "for": "for (int {0} = 0; {0} < {1}; {0}++) {{",
    }

    def __init__(self, name: str) -> None:
        self.name, self.prefix = name, f"{name}_"

    def literal(self, number: np.generic) -> str:
        return _literals(np.array([number]))[0]

    def cast(self, text: str, dtype: np.dtype) -> str:
        return f"({self.types[dtype.name]}){grouped(text)}"

    def define(self, name: str, dtype: np.dtype, text: str) -> str:
        return f"const {self.types[dtype.name]} {name} = {text};"

    def declare(self, name: str, dtype: np.dtype, size: int) -> str:
        return f"{self.types[dtype.name]} {name}{f'[{size}]' * (size > 1)};"

    def for_each(self, counters: Sequence[tuple[str, int]], statement: str) -> str:
        loops = [self.blocks["for"].format(*counter).removesuffix(" {") for counter in counters]
        return "\n".join("    " * depth + line for depth, line in enumerate([*loops, statement]))

    def file(self, parts: Parts) -> str:
        fields = [
            f"{self.declare(name, like.dtype, like.size)}  {comment('//', [note])}"
            for name, like, note in parts.memory
        ]
        unread = [f"(void){name};" for name in ("memory", "observation") if not _reads(parts, name)]
        definitions = [*map(self._table, parts.tables), *self.helpers_in(parts.body)]
        return _FILE.format(
            about=comment("//", [*parts.about, "", *_USE.format(name=self.name).splitlines()]),
            name=self.name,
            observed=parts.observed,
            inputs=parts.input.size,
            memory=textwrap.indent(
                "\n".join(fields or ["char unused;  // It needs none."]), "    "
            ),
            definitions="".join(f"{each}\n\n" for each in definitions),
            body=textwrap.indent("\n".join([*unread, parts.body]), "    "),
        )

    def _table(self, table: Array) -> str:
        head = f"static const {self.types[table.numbers.dtype.name]} {table.name}"
        numbers = rows(_literals(table.numbers.ravel()), ", ")
        return f"{comment('//', [table.note])}\n{head}[{table.numbers.size}] = {{\n{numbers}\n}};"


def _reads(parts: Parts, name: str) -> bool:
    return f"{name}->" in parts.body or f"{name}[" in parts.body


def _literals(numbers: np.ndarray) -> list[str]:
    """NumPy prints a float32 with the fewest digits that give it back exactly."""
    if numbers.dtype.kind != "f":
        return [f"{int(number)}{'u' * (numbers.dtype == np.uint32)}" for number in numbers.tolist()]
    special = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}
    return [special.get(word) or f"{word}f" for word in numbers.astype(str).tolist()]
