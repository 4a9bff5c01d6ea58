"""Reading start states from .npy, or from CSV as spreadsheets, pandas and NumPy write it."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxctl.core.errors import InputError
from jaxctl.plants.base import Plant
from jaxctl.plants.starts import find_columns, require_whole

MAX_STARTS = 2_000_000
_MAX_BYTES = 2**28


def load_starts(path: Path, plant: Plant) -> np.ndarray:
    """The file's starts as float64 [rows, variables], each checked against the plant's bounds."""
    plant = plant.unwrapped
    columns, (low, high) = plant.variable_names, plant.bounds_rows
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
        require_whole(plant, rows, lambda row: f"{place} {numbers[row]}")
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
    """The whole file has one separator, that of its last row, and one decimal mark."""
    lines = [line.strip(" ") for line in path.read_text(encoding="utf-8-sig").splitlines()]
    last = next((line for line in reversed(lines) if re.match(r"(?!# )(?!#\D).*\d", line)), "")
    separator = next((mark for mark in ";\t|," if mark in last.strip()), " ")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = [(reader.line_num, cells) for cells in reader if "".join(cells).strip()]
    places, width, rows = _find_table(rows, columns)
    texts, numbers = [], []
    for line, cells in rows:
        # A "#" begins a comment, but not in a spreadsheet's error (#N/A) or in a label such as #1.
        label = 0 not in places and len(cells) == width and not cells[0].startswith("# ")
        if (
            cells[0].startswith("#")
            and not label
            and not re.fullmatch(r"#[A-Z#/0]+[!?]?", cells[0])
        ):
            continue
        if "".join(cells[width:]).strip():
            raise InputError(
                f"line {line} has more cells than there are columns "
                "(decimal commas need semicolons between the columns)"
            )
        texts += [cells[place].strip() if place < len(cells) else "" for place in places]
        numbers.append(line)

    def refusal(place: int, cause: str) -> InputError:
        row, column = divmod(place, len(columns))
        return InputError(f"line {numbers[row]}: {columns[column]} is {texts[place]!r}, {cause}")

    values = list(map(_number, texts))
    if None in values:
        raise refusal(values.index(None), "not a number")
    commas, points = ([i for i, text in enumerate(texts) if mark in text] for mark in ",.")
    marked = commas + points if commas or separator == ";" else []
    grouped = [i for i in marked if re.fullmatch(r"\D?[1-9]\d{0,2}[.,]\d{3}", texts[i])]
    if (commas and points) or len(grouped) == len(marked) > 0:
        cure = "write all numbers with one decimal mark, and no thousands separator"
        raise refusal((grouped or marked)[0], f"which can be read in two ways: {cure}")
    return np.array(values, np.float64).reshape(-1, len(columns)), np.array(numbers)


def _find_table(
    rows: list[tuple[int, list[str]]], columns: Sequence[str]
) -> tuple[list[int], int, Any]:
    """The places of `columns`, the table's width, and the rows below any title and header."""
    expected, positions, names = ", ".join(columns), list(map(str, range(len(columns)))), []
    for place, (line, cells) in enumerate(rows):
        # `numpy.savetxt` writes its header as a comment, with whatever separator it was given.
        comment = cells[0].startswith("#")
        for header in (re.findall(r"\w+", " ".join(cells)), cells)[:: -1 if cells[0] != "#" else 1]:
            fits = header is cells or (comment and len(header) == len(columns))
            if fits and (places := find_columns(header, columns)):
                return places, len(header), rows[place + 1 :]
        filled = [index for index, cell in enumerate(cells) if cell.strip()]
        numeric = [_number(cells[index]) is not None for index in filled]
        if cells == ["", *positions]:
            # pandas numbers the rows and the columns of a bare array.
            return filled, len(cells), rows[place + 1 :]
        if cells == positions and place + 1 < len(rows):
            raise InputError(
                f"line {line} may be a start, or pandas's header: name the columns {expected}"
            )
        titled = not re.search(r"\d", cells[filled[0]]) and len(filled) != len(columns)
        if comment or not any(numeric) or titled:
            names = [cells[index].strip("# ") for index in filled if cells[index] != "#"]
            continue
        # Other names could stand in any order, so reading by position would be a guess.
        if len(columns) <= len(names) <= len(filled) or len(names) == len(filled):
            raise InputError(
                f"the columns are named {', '.join(names)}, but must include {expected}"
            )
        if len(filled) != len(columns):
            raise InputError(
                f"line {line} has {len(filled)} values and no header; expected {expected}"
            )
        return filled, filled[-1] + 1, rows[place:]
    return [], 0, []


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
