"""A run's findings and arrays, and how they lie on disk."""

import contextlib
import json
import math
import os
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from jaxctl.core.errors import InputError
from jaxctl.results import labelled

FORMAT_VERSION = 1
SUMMARY = "summary.json"
ARRAYS = "arrays.npz"
ANIMATION = "policy.gif"


class Result(NamedTuple):
    """A run's `summary.json` and `arrays.npz`."""

    summary: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def __repr__(self) -> str:
        names = textwrap.shorten(", ".join(self.arrays), 240, placeholder=" ...")
        return f"Result of `{self.summary.get('command')}`, with a summary and the arrays {names}"

    @property
    def labels(self) -> dict[str, np.ndarray]:
        """A sweep's axes, in the order of its arrays' dimensions."""
        if "axes" not in self.summary:
            raise InputError(f"a `{self.summary['command']}` run has no axes; read its `arrays`")
        return {name: self.arrays[f"axis_{name}"] for name in self.summary["axes"]}

    def to_csv(self, path: str | Path) -> None:
        """Write a sweep as a tidy table."""
        with write_whole(Path(path)) as file:
            labelled.write_table(file, self.labels, self.arrays)

    def to_xarray(self) -> Any:
        """A sweep as an `xarray.Dataset`."""
        return labelled.to_dataset(self.labels, self.arrays)


def to_json(value: Any) -> Any:
    """Plain data for strict JSON: NaN becomes null, and an infinity "inf" or "-inf"."""
    if isinstance(value, dict):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return to_json(value.tolist())
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return str(value) if isinstance(value, Path) else value


def _to_disk(file: IO[bytes]) -> None:
    """Flush and close a file, unless that has been done."""
    if not file.closed:
        file.flush()
        os.fsync(file.fileno())
        file.close()


@contextlib.contextmanager
def write_whole(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears under its name only once it is complete and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            _to_disk(file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_arrays(file: IO[bytes], arrays: dict[str, Any]) -> None:
    np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return dict(archive)
    # A damaged archive can raise almost anything from inside `zipfile` and NumPy.
    except Exception as error:
        raise InputError(f"cannot read {path}: {error}") from None


def read_summary(folder: Path) -> dict[str, Any]:
    path = folder / SUMMARY
    try:
        summary = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{folder} holds no finished run: it has no {SUMMARY}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if not isinstance(summary, dict) or not {"format_version", "command"} <= summary.keys():
        raise InputError(f"{path} was not written by jaxctl")
    if summary["format_version"] != FORMAT_VERSION:
        raise InputError(f"{path} has format {summary['format_version']}; upgrade jaxctl")
    return summary


def save(result: Result, folder: Path) -> None:
    """Write both files in full before either replaces an earlier one. The summary comes last."""
    with write_whole(folder / SUMMARY) as summary, write_whole(folder / ARRAYS) as arrays:
        summary.write(json.dumps(result.summary, indent=2, allow_nan=False).encode() + b"\n")
        write_arrays(arrays, result.arrays)
        _to_disk(summary)
        _to_disk(arrays)
        # A crash between the two renames must not pair new arrays with an old summary.
        (folder / SUMMARY).unlink(missing_ok=True)


def load(folder: str | Path) -> Result:
    """The summary and the arrays of the finished run in `folder`."""
    summary, arrays = read_summary(Path(folder)), Path(folder) / ARRAYS
    if not arrays.exists():
        raise InputError(f"{folder} has no {ARRAYS}; run its `{summary['command']}` command again")
    return Result(summary, read_arrays(arrays))
