"""A list of statements under construction, and the values that they compute."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxctl.results.export.language import Array, Language, grouped
from jaxctl.results.export.statements import VARIABLE, Statement, as_text, pruned, share_arrays

Index = Sequence[int | str]
"""A number or an expression for each axis."""
BOOL, INT = np.dtype(bool), np.dtype(np.int32)


class Value(NamedTuple):
    """An array, as the expression for any one of its elements.

    Operations on elements only build longer expressions, so a chain of them becomes one loop.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    at: Callable[[Index], str]
    computed: bool = False
    """Whether the expression does work, which a second use would repeat."""
    name: str = ""
    """The variable that holds all of it, in order."""
    known: Any = None
    """Its numbers, if they are the same at every call."""
    source: str = ""
    """The policy's field that those numbers come from."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def text(self) -> str:
        """The expression for a typical element."""
        return self.at(["i" if size > 1 else 0 for size in self.shape])


def plus(*terms: int | str) -> int | str:
    number = sum(int(term) for term in terms if not isinstance(term, str))
    texts = [term for term in terms if isinstance(term, str)]
    return " + ".join(texts + [str(number)] * (number != 0)) if texts else number


def times(index: int | str, factor: int) -> int | str:
    if not isinstance(index, str):
        return index * factor
    return index if factor == 1 else f"{grouped(index)} * {factor}"


def flat(index: Index, shape: Sequence[int]) -> int | str:
    return plus(*(times(at, math.prod(shape[axis + 1 :])) for axis, at in enumerate(index)))


def variable(name: str, shape: tuple[int, ...], dtype: np.dtype) -> Value:
    """One with a single element is a bare number."""
    if math.prod(shape) == 1:
        return Value(shape, dtype, lambda _: name, name=name)
    return Value(shape, dtype, lambda index: f"{name}[{flat(index, shape)}]", name=name)


class Program:
    def __init__(self, language: Language) -> None:
        self.language = language
        self.origins: list[Any] = []
        """Where the operation under way was traced, and the calls around it, outermost first."""
        self._statements: list[Statement] = []
        self._names = (f"${number}$" for number in itertools.count())
        self._labels: dict[str, str] = {}
        self._tables: dict[tuple[str, bytes], Array] = {}
        self._depth = 0

    def constant(self, numbers: Any, source: str = "") -> Value:
        """Its numbers are written where they are used, unless a loop or look-up needs a table."""

        @functools.cache
        def table() -> str | None:
            if (content := numbers.tobytes()) == content[: numbers.itemsize] * numbers.size:
                return None
            note = f"Shape {numbers.shape}{f', from {source}' * bool(source)}"
            new = Array(next(self._names), numbers, note)
            return self._tables.setdefault((numbers.dtype.name, content), new).name

        def at(index: Index) -> str:
            place = flat(index, numbers.shape)
            if isinstance(place, str) and table():
                return f"{table()}[{place}]"
            return self.language.literal(numbers.flat[0 if isinstance(place, str) else place])

        return Value(numbers.shape, numbers.dtype, at, known=numbers, source=source)

    def apply(self, operation: str, dtype: np.dtype, *operands: str) -> str:
        """The expression for an operation whose result has `dtype`."""
        known = self.language.operations
        whole = dtype.kind in "iu"
        template = (whole and known.get(f"{operation}_int")) or known[operation]
        if template.endswith(")"):
            text = template.replace("@", self.language.prefix).format(*operands)
        else:
            text = template.format(*map(grouped, operands))
        # C widens small integers, and helpers serve every kind of integer.
        widened = dtype.itemsize < 4 or re.search("(max|min|div|rem)_int|shift", template)
        return self.language.cast(text, dtype) if whole and widened else text

    def declare(self, shape: tuple[int, ...], dtype: np.dtype) -> Value:
        name = next(self._names)
        if text := self.language.declare(name, dtype, math.prod(shape)):
            self._statements.append(Statement(name, text, declares=math.prod(shape) > 1))
        return variable(name, shape, dtype)

    def write(self, target: Value, value: Value, place: Callable[[Index], Index] = tuple) -> None:
        """Put each element of `value` in the variable `target`, at `place(its index)`."""
        if value.size:
            index, counters = self._counters(value.shape)
            text = f"{target.at(place(index))} = {value.at(index)}{self.language.end}"
            self._statements.append(Statement(target.name, self.language.for_each(counters, text)))

    def write_all(self, targets: Sequence[Value], values: Sequence[Value]) -> None:
        """All at once: each value is read before any target changes."""
        pairs = []
        for target, value in zip(targets, values, strict=True):
            others = [each for each in targets if each is not target or each.size > 1]
            if value.size and value.name != target.name:
                stale = any(each.name in value.text for each in others)
                pairs.append((target, self.copy(value) if stale else value))
        for pair in pairs:
            self.write(*pair)

    def mutable(self, value: Value) -> Value:
        """A new variable that begins as `value`."""
        self.write(target := self.declare(value.shape, value.dtype), value)
        return target

    def copy(self, value: Value, label: str = "") -> Value:
        """`value` as it is now. A `label` names the variable, and is unique among the labels."""
        if value.size == 1:
            copy = variable(name := next(self._names), value.shape, value.dtype)
            text = self.language.define(name, value.dtype, value.text)
            self._statements.append(Statement(name, text))
        else:
            copy = self.mutable(value)
        self._labels[copy.name] = label
        return copy

    def stored(self, value: Value) -> Value:
        """`value`, fit to be read many times."""
        return self.copy(value) if value.computed else value

    def refuse(self, problem: str, operands: Sequence[Value], result: Any) -> Value:
        """A value that cannot be computed. That is an error only if something needs it."""
        reads = " ".join(x.text for x in operands if x.known is None)
        self._statements.append(Statement(name := next(self._names), reads, problem=problem))
        return variable(name, result.shape, result.dtype)

    @contextlib.contextmanager
    def block(self, kind: str, *words: Any) -> Iterator[None]:
        outer, self._statements = self._statements, []
        yield
        outer.append(Statement("", self.language.blocks[kind].format(*words), self._statements))
        self._statements = outer

    @contextlib.contextmanager
    def loop(self, shape: Sequence[int]) -> Iterator[Index]:
        """Visits every index in order."""
        index, counters = self._counters(shape)
        with contextlib.ExitStack() as blocks:
            for counter in counters:
                blocks.enter_context(self.block("for", *counter))
            self._depth += len(counters)
            yield index
            self._depth -= len(counters)

    def _counters(self, shape: Sequence[int]) -> tuple[Index, list[tuple[str, int]]]:
        names = ("ijkmn"[n] if n < 5 else f"i{n}" for n in itertools.count(self._depth))
        index = [0 if size == 1 else next(names) for size in shape]
        return index, [pair for pair in zip(index, shape, strict=True) if isinstance(pair[0], str)]  # type: ignore[misc]

    def finish(self) -> tuple[str, list[Array]]:
        """The statements that the input or the memory depends on, and the tables that they read."""
        text = as_text(share_arrays(pruned(self._statements)), self.language.close)
        used, numbers = dict.fromkeys(VARIABLE.findall(text)), itertools.count(1)
        tables = [table for table in self._tables.values() if table.name in used]
        names = {t.name: f"{self.language.prefix}table{n}" for n, t in enumerate(tables, 1)}
        for name in used:
            names[name] = names.get(name) or self._labels.get(name) or f"v{next(numbers)}"
        text = VARIABLE.sub(lambda found: names[found[0]], text)
        return text, [table._replace(name=names[table.name]) for table in tables]
