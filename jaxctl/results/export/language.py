"""What differs between the languages that a policy can be written in, and what they share."""

import re
import textwrap
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

# Templates by the name of a JAX primitive. Integers use NAME_int where there is one.
OPERATORS = {
    name: f"{{}} {sign} {{}}"
    for name, sign in zip(
        "add add_any sub mul div and or xor eq ne lt le gt ge".split(),  # noqa: SIM905
        "+ + - * / & | ^ == != < <= > >=".split(),  # noqa: SIM905
        strict=True,
    )
} | {"neg": "-({})", "not_int": "~{}"}
# Functions of one real number that C and NumPy both have.
FUNCTIONS = """
    acos acosh asin asinh atan atanh cbrt ceil cos cosh exp exp2 expm1 floor log log1p log2 sin sinh
    sqrt tan tanh
""".split()  # noqa: SIM905


class Array(NamedTuple):
    """A table of constants, or one part of the memory."""

    name: str
    numbers: np.ndarray
    note: str


class Parts(NamedTuple):
    """What a generated file is put together from."""

    about: list[str]
    """The lines of its opening comment."""
    tables: list[Array]
    memory: list[Array]
    observed: int
    """How many numbers an observation has."""
    input: np.ndarray
    """Zeros of the input's shape and type."""
    body: str
    """The statements of one call."""


class Language:
    """Arrays are flat in every language, so an element is spelt alike in all of them."""

    types: ClassVar[dict[str, str]]
    """The name of each supported dtype."""
    operations: ClassVar[dict[str, str]]
    helpers: ClassVar[dict[str, str]]
    """Functions that `operations` call as @NAME, where @ stands for `prefix`."""
    quotient: ClassVar[str]
    """Divides two indices."""
    memory: ClassVar[str]
    """Comes before the name of a part of the memory."""
    end: ClassVar[str]
    """Ends a statement."""
    close: ClassVar[str]
    """Ends a block."""
    blocks: ClassVar[dict[str, str]]
    """How `if`, `while` and `for` begin."""

    def __init__(self, name: str) -> None:
        self.name, self.prefix = name, ""

    def literal(self, number: np.generic) -> str:
        raise NotImplementedError

    def cast(self, text: str, dtype: np.dtype) -> str:
        raise NotImplementedError

    def define(self, name: str, dtype: np.dtype, text: str) -> str:
        """A statement that makes a number that never changes."""
        raise NotImplementedError

    def declare(self, name: str, dtype: np.dtype, size: int) -> str:
        """A statement that makes room for an array, or for a bare number if `size` is 1."""
        raise NotImplementedError

    def for_each(self, counters: Sequence[tuple[str, int]], statement: str) -> str:
        """`statement` for every value of the counters, in any order."""
        raise NotImplementedError

    def file(self, parts: Parts) -> str:
        raise NotImplementedError

    def helpers_in(self, body: str) -> list[str]:
        return [
            textwrap.dedent(code).strip().replace("@", self.prefix)
            for name, code in self.helpers.items()
            if re.search(rf"(?<![\w.]){self.prefix}{name}\(", body)
        ]


def grouped(text: str) -> str:
    """`text` in parentheses, unless it is already safe as an operand."""
    depth = 0
    for letter in text:
        depth += (letter in "([") - (letter in ")]")
        if depth == 0 and letter == " ":
            return f"({text})"
    return f"({text})" if text[0] in "!~" else text


def identifier(text: str) -> str:
    """`text` with nothing but ASCII letters, digits and single underscores."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", text))


def comment(mark: str, lines: Sequence[str]) -> str:
    """No text can end the comment, or carry it on: C reads `??/` as a backslash."""
    safe = ("".join(c if c.isprintable() and c != "\\" else " " for c in line) for line in lines)
    return "\n".join(
        f"{mark} {line.replace('??', '? ?').replace('?/', '? /')}".rstrip() for line in safe
    )


def rows(words: Sequence[str], separator: str) -> str:
    """A table's numbers as indented lines."""
    count = max(96 // (max(map(len, words)) + len(separator)), 1)
    lines = (separator.join(words[at : at + count]) for at in range(0, len(words), count))
    return f"{separator.strip()}\n".join(f"    {line}" for line in lines)
