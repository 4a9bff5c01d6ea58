"""Claiming a result folder, so that no run destroys another, mixes with it, or harms a user's file."""

import contextlib
import hashlib
import itertools
import json
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import filelock
import jax

from jaxctl.core.errors import InputError
from jaxctl.engine.checkpoints import Arrays, Store
from jaxctl.results.result import (
    ARRAYS,
    SUMMARY,
    Result,
    read_arrays,
    read_summary,
    save,
    write_arrays,
    write_whole,
)
from jaxctl.version import __version__

_UNFINISHED = re.compile(r"\.unfinished-[0-9a-f]{24}")
_LOCK, _VERSION = ".lock", "version"
# The hashes of the files that the folder's run wrote. No other file is ever deleted or replaced.
_MANIFEST = ".files.json"


class FolderStore(Store):
    """Checkpoints as files."""

    def __init__(self, folder: Path) -> None:
        # Another back end or JAX rounds differently, so its work is not mixed in.
        self._folder, self._suffix = folder, f"-{jax.default_backend()}-{jax.__version__}.npz"

    def names(self) -> list[str]:
        return [
            path.name.removesuffix(self._suffix) for path in self._folder.glob(f"*{self._suffix}")
        ]

    def read(self, name: str) -> Arrays | None:
        with contextlib.suppress(InputError):
            return read_arrays(self._folder / (name + self._suffix))
        return None

    def write(self, name: str, arrays: Arrays | None) -> None:
        path = self._folder / (name + self._suffix)
        if arrays is None:
            return path.unlink(missing_ok=True)
        with write_whole(path) as file:
            write_arrays(file, arrays)


@contextlib.contextmanager
def claim(
    folder: Path, identity: str, overwrite: bool, files: Sequence[str] = ()
) -> Iterator[Path]:
    """Hold `folder` for a run that will write `files`, and yield the place for its checkpoints."""
    checkpoints = folder / f".unfinished-{identity}"
    with contextlib.ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(filelock.FileLock(folder / _LOCK, timeout=0))
            if not overwrite and (
                occupant := _other_occupant(folder, checkpoints, identity, files)
            ):
                raise InputError(f"{folder} holds {occupant}; choose another --out, or --overwrite")
            checkpoints.mkdir(exist_ok=True)
            (checkpoints / _VERSION).write_text(__version__)
        except filelock.Timeout:
            raise InputError(f"another run is writing to {folder}") from None
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror}") from None
        try:
            yield checkpoints
        finally:
            # A run that saved nothing leaves no claim behind.
            if not any(checkpoints.glob("*.npz")):
                shutil.rmtree(checkpoints, ignore_errors=True)


def _unfinished(folder: Path) -> dict[Path, str]:
    """Each unfinished run's checkpoints, and the version that wrote them. 0.1.0 did not say."""
    places = [path for path in folder.iterdir() if _UNFINISHED.fullmatch(path.name)]
    return {
        p: (p / _VERSION).read_text(errors="replace") if (p / _VERSION).exists() else "0.1.0"
        for p in places
    }


def _other_occupant(folder: Path, ours: Path, identity: str, files: Sequence[str]) -> str | None:
    finished = None
    if (folder / SUMMARY).exists():
        try:
            finished = read_summary(folder).get("identity")
        except InputError:
            return f"a {SUMMARY} that this version cannot read"
    for place, version in _unfinished(folder).items():
        if place != ours and version == __version__:
            return "a different, unfinished run"
        if place != ours and finished != identity and not ours.exists():
            return f"an unfinished run of jaxctl {version}, which only that version can resume"
    if (folder / SUMMARY).exists() and finished != identity:
        return "a different run"
    names = [*files, *[ARRAYS] * (finished is None and not ours.exists())]
    return next((f"a {name} that no run wrote" for name in users_files(folder, names)), None)


def _digest(path: Path) -> str | None:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def _manifest(folder: Path) -> dict[str, list[str | None]]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / _MANIFEST).read_bytes()))
    # A folder that was copied without it, or saved by 0.1.0, has only its summary's word.
    with contextlib.suppress(InputError, KeyError, TypeError):
        summary = read_summary(folder)
        names = [*summary["exports"], *(summary["figures"] if summary["config"]["plots"] else ())]
        return {
            name: [_digest(folder / name)]
            for name in names
            if name.endswith((".png", ".npy", ".csv"))
        }
    return {}


def users_files(folder: Path, names: Sequence[str]) -> list[str]:
    """Those of `names` that exist, and that the folder's run did not write as they now are."""
    there, manifest = [name for name in names if (folder / name).exists()], _manifest(folder)
    return [name for name in there if _digest(folder / name) not in manifest.get(name, ())]


def _write_manifest(folder: Path, manifest: dict[str, list[str | None]]) -> None:
    with write_whole(folder / _MANIFEST) as file:
        file.write(json.dumps(manifest).encode())


def _set_aside(path: Path) -> None:
    names = (
        path.with_name(f"{path.stem}.kept{number or ''}{path.suffix}")
        for number in itertools.count()
    )
    kept = path.rename(next(name for name in names if not name.exists()))
    print(f"jaxctl: no run wrote {path}, so it is kept as {kept.name}", file=sys.stderr)


@contextlib.contextmanager
def write_run_file(folder: Path, name: str) -> Iterator[IO[bytes]]:
    """Like `write_whole`, for a file that belongs to the folder's run and goes when that does."""
    with write_whole(folder / name) as file:
        yield file
        file.flush()
        if users_files(folder, [name]):
            _set_aside(folder / name)
        # The old content is listed too, in case of a crash before the new is in place.
        hashes = [_digest(folder / name), _digest(Path(file.name))]
        _write_manifest(folder, _manifest(folder) | {name: hashes})


def commit(result: Result, folder: Path) -> None:
    """Save a finished run in a claimed folder, and clear away what it replaces."""
    manifest, replaced = _manifest(folder), None
    try:
        replaced = read_summary(folder).get("identity")
    except InputError:
        for path in filter(Path.exists, (folder / SUMMARY, folder / ARRAYS)):
            _set_aside(path)
    stale = {path.name for path in folder.iterdir()} & manifest.keys()
    stale -= set(users_files(folder, list(stale)))
    save(result, folder)
    for name in stale if replaced != result.summary["identity"] else ():
        (folder / name).unlink()
        del manifest[name]
    _write_manifest(folder, manifest)
    for place, version in _unfinished(folder).items():
        if version == __version__:
            shutil.rmtree(place)
        else:
            print(
                f"jaxctl: {place} is an unfinished run of jaxctl {version}, and is left alone",
                file=sys.stderr,
            )
