"""Claiming a result folder, so that no run destroys or mixes with another."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

from jaxctl.errors import InputError
from jaxctl.results.result import ANIMATION, ARRAYS, SUMMARY, Result, read_summary, save

_UNFINISHED = ".unfinished-"
_LOCK = ".lock"


@contextlib.contextmanager
def claim(
    folder: Path, identity: str, overwrite: bool, files: Sequence[str] = ()
) -> Iterator[Path]:
    """Hold `folder` for a run that will write `files`, and yield the place for its checkpoints."""
    lock = filelock.FileLock(folder / _LOCK, timeout=0)
    checkpoints = folder / f"{_UNFINISHED}{identity}"
    with contextlib.ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(lock)
            if not overwrite and (occupant := _other_occupant(folder, identity, files)):
                raise InputError(f"{folder} holds {occupant}; choose another --out, or --overwrite")
            checkpoints.mkdir(exist_ok=True)
        except filelock.Timeout:
            raise InputError(f"another run is writing to {folder}") from None
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror}") from None
        try:
            yield checkpoints
        finally:
            # A run that saved nothing leaves no claim behind.
            with contextlib.suppress(OSError):
                checkpoints.rmdir()


def _other_occupant(folder: Path, identity: str, files: Sequence[str]) -> str | None:
    unfinished = {path.name.removeprefix(_UNFINISHED) for path in folder.glob(f"{_UNFINISHED}*")}
    if unfinished - {identity}:
        return "a different, unfinished run"
    if (folder / SUMMARY).exists():
        try:
            return None if read_summary(folder).get("identity") == identity else "a different run"
        except InputError:
            return f"a {SUMMARY} that this version cannot read"
    clashes = [name for name in (ARRAYS, *files) if (folder / name).exists()]
    return f"a {clashes[0]} that belongs to no run" if clashes and not unfinished else None


def commit(result: Result, folder: Path) -> None:
    """Save a finished run in a claimed folder, and clear away what it replaces."""
    try:
        replaced = read_summary(folder)
    except InputError:
        replaced = result.summary
    save(result, folder)
    if replaced.get("identity") != result.summary["identity"]:
        for file in folder.iterdir():
            listed = file.name in (*replaced.get("figures", ()), *replaced.get("exports", ()))
            if (listed and file.suffix in (".png", ".npy", ".csv")) or file.name == ANIMATION:
                file.unlink()
    for checkpoints in folder.glob(f"{_UNFINISHED}*"):
        shutil.rmtree(checkpoints)
