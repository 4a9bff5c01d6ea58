"""Reading start states from .npy, or from CSV as spreadsheets, pandas and NumPy write it."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxctl.errors import InputError
from jaxctl.plants.base import Plant

MAX_STARTS = 2_000_000
_MAX_BYTES = 2**28


def load_starts(path: Path, plant: Plant) -> np.ndarray:
    """A starts file whose columns are the variables of the plant's state."""
    names = [name.lower() for name in plant.variable_names]
    return read_starts(path, names, *plant.bounds_rows.tolist())


def read_starts(
    path: Path, columns: Sequence[str], low: Sequence[float], high: Sequence[float]
) -> np.ndarray:
    """The file's starts as float64 [rows, columns], each checked against its bounds."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"the file is larger than {_MAX_BYTES >> 20} MiB")
        if path.suffix.lower() == ".npy":
            rows = _read_npy(path, columns)
            place, numbers = "row", np.arange(1, len(rows) + 1)
        else:
            place, (rows, numbers) = "line", _read_table(path, columns)
        if not 0 < len(rows) <= MAX_STARTS:
            raise InputError(f"it holds {len(rows):,} starts; 1 to {MAX_STARTS:,} are allowed")
        # A bound that went through float32 may lie just outside its float64 self.
        slack = np.nan_to_num(1e-6 * (np.asarray(high) - low), posinf=0)
        for row, column in np.argwhere(
            ~(np.isfinite(rows) & (rows >= low - slack) & (rows <= high + slack))
        )[:1].tolist():
            raise InputError(
                f"{place} {numbers[row]}: {columns[column]} is {rows[row, column]:g}, "
                f"but must lie from {low[column]:g} to {high[column]:g}"
            )
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8 or .npy") from None
    except (ValueError, EOFError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None
    return rows


def _read_npy(path: Path, columns: Sequence[str]) -> np.ndarray:
    # Mapped, so that a header which promises more than the file holds allocates nothing.
    saved = np.lib.format.open_memmap(path, mode="r")
    rows = saved[:, None] if saved.ndim == len(columns) == 1 else np.atleast_2d(saved)
    if rows.dtype.kind not in "fiu" or rows.shape[1:] != (len(columns),):
        raise InputError(
            f"expected numbers of shape [starts, {len(columns)}] ({', '.join(columns)}), "
            f"not {rows.dtype} {list(saved.shape)}"
        )
    return np.array(rows, np.float64)


def _read_table(path: Path, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    delimiter = _delimiter(lines)
    reader = csv.reader(
        (line.strip(" ") for line in lines), delimiter=delimiter, skipinitialspace=True
    )
    places: list[int] = []
    heading: list[str] = []
    rows: list[list[float]] = []
    numbers, width = [], 0
    for cells in reader:
        filled = [place for place, cell in enumerate(cells) if cell.strip()]
        if not filled:
            continue
        line, first = reader.line_num, cells[filled[0]]
        if not places and _is_heading([cells[place] for place in filled], columns):
            heading = _names(cells, delimiter)
            if set(columns) <= set(heading):
                places, width = _named_places(heading, columns), len(heading)
        elif not _is_comment(first):
            if not places:
                places, width = _unnamed_places(filled, heading, columns, line), filled[-1] + 1
            if filled[-1] >= width:
                raise InputError(
                    f"line {line} has more cells than there are columns "
                    "(decimal commas need semicolons between the columns)"
                )
            rows.append(
                [_cell(cells, *column, line) for column in zip(places, columns, strict=True)]
            )
            numbers.append(line)
    return np.array(rows, np.float64).reshape(-1, len(columns)), np.array(numbers)


def _delimiter(lines: list[str]) -> str:
    """Judged from the last row of numbers, since a title may hold any character."""
    sample = next((line for line in reversed(lines) if re.match(r"[^#]*\d", line)), "")
    return next((mark for mark in ";\t|," if mark in sample.strip()), " ")


def _is_comment(cell: str) -> bool:
    """A spreadsheet's errors (#N/A, #DIV/0!, ####) begin with "#" too, but stand for values."""
    return cell.startswith("#") and not re.fullmatch(r"#[A-Z#/0]+[!?]?", cell.strip())


def _is_heading(cells: list[str], columns: Sequence[str]) -> bool:
    """Whether a row above the data is a title or a header, rather than data with a slip in it."""
    numbers = [_number(cell) is not None for cell in cells]
    if _is_comment(cells[0]) or not any(numbers):
        return True
    return not all(numbers) and not re.search(r"\d", cells[0]) and len(cells) != len(columns)


def _names(cells: list[str], delimiter: str) -> list[str]:
    """Cells as column names: "Angular velocity (rad/s)" is angular_velocity."""
    if cells[0].startswith("#") and (delimiter == " " or len(cells) == 1):
        # `numpy.savetxt` writes its header as a comment, with whatever separator it was given.
        return re.findall(r"\w+", " ".join(cells).lower())
    return ["_".join(re.findall(r"\w+", re.split(r"[(\[]", cell)[0].lower())) for cell in cells]


def _named_places(heading: list[str], columns: Sequence[str]) -> list[int]:
    for name in columns:
        if heading.count(name) > 1:
            raise InputError(f"the header names {name} twice")
    return [heading.index(name) for name in columns]


def _unnamed_places(
    filled: list[int], heading: list[str], columns: Sequence[str], line: int
) -> list[int]:
    expected, names = ", ".join(columns), [name for name in heading if name]
    # Other names could stand in any order, so reading by position would be a guess.
    if len(columns) <= len(names) <= len(filled) or len(names) == len(filled) < len(columns):
        raise InputError(f"the columns are named {', '.join(names)}, but must include {expected}")
    if len(filled) != len(columns):
        raise InputError(f"line {line} has {len(filled)} values and no header; expected {expected}")
    return filled


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def _cell(cells: list[str], place: int, name: str, line: int) -> float:
    text = cells[place] if place < len(cells) else ""
    if (number := _number(text)) is None:
        raise InputError(f"line {line}: {name} is {text!r}, not a number")
    return number
