"""Finished statements: which of them are needed, and which arrays can share their room."""

import collections
import re
import textwrap
from typing import NamedTuple

from jaxctl.core.errors import InputError

# A variable is called $number$ until it is known which ones remain.
VARIABLE = re.compile(r"\$\d+\$")


class Statement(NamedTuple):
    target: str
    """The variable that it makes or writes."""
    text: str
    body: list["Statement"] | None = None
    """What is inside, if `text` opens a block."""
    declares: bool = False
    """Whether it makes room for an array."""
    problem: str = ""
    """Why it cannot be exported, if it cannot."""


def pruned(statements: list[Statement]) -> list[Statement]:
    """Those that the input or the memory depends on."""
    needed: set[str] = set()

    def needed_of(block: list[Statement]) -> list[Statement]:
        kept = []
        for each in reversed(block):
            if each.body is None:
                keep = each.target in needed or not VARIABLE.fullmatch(each.target)
            else:
                each = each._replace(body=needed_of(each.body))
                keep = bool(each.body)
            if keep:
                kept.append(each)
                needed.update(VARIABLE.findall(each.text))
        return kept[::-1]

    # A loop can need what it computes later, so one pass backwards is not enough.
    while True:
        before, kept = len(needed), needed_of(statements)
        if len(needed) == before:
            return kept


def share_arrays(block: list[Statement], renamed: dict[str, str] | None = None) -> list[Statement]:
    """An array takes the room of a like one that is no longer needed, to keep the stack small."""
    renamed, kept = dict(renamed or {}), []
    last = {name: place for place, each in enumerate(block) for name in _mentioned(each)}
    # For each declaration without its name: the arrays that it made, and the last use of each.
    rooms: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for place, each in enumerate(block):
        if each.declares:
            alike = rooms[each.text.replace(each.target, "")]
            room = next((name for name, end in alike.items() if end < place), each.target)
            alike[room], renamed[each.target] = last[each.target], room
            if room != each.target:
                continue
        text = VARIABLE.sub(lambda found: renamed.get(found[0], found[0]), each.text)
        kept.append(each._replace(text=text, body=each.body and share_arrays(each.body, renamed)))
    return kept


def _mentioned(statement: Statement) -> list[str]:
    inner = (name for each in statement.body or () for name in _mentioned(each))
    return [*VARIABLE.findall(statement.text), *inner]


def as_text(block: list[Statement], close: str) -> str:
    lines = []
    for each in block:
        if each.problem:
            raise InputError(each.problem)
        lines.append(each.text)
        if each.body:
            lines += [textwrap.indent(as_text(each.body, close), "    "), close]
    return "\n".join(filter(None, lines))
