"""Findings as aligned text."""

from collections.abc import Sequence
from typing import Any


def cell(value: Any, form: str = ".2f") -> str:
    """A number in the given format, or a dash where there is none."""
    return "-" if value is None or value != value else format(float(value), form)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 1) -> str:
    """The first `labels` columns are aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join(
        "  ".join(
            text.ljust(width) if place < labels else text.rjust(width)
            for place, (text, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in (header, *rows)
    )


def interval(estimate: dict[str, Any], form: str = ".2f") -> str:
    """An estimate and its interval: "5 (4 to 7)"."""
    value, low, high = (cell(estimate[name], form) for name in ("value", "low", "high"))
    return value if low == "-" else f"{value} ({low} to {high})"
