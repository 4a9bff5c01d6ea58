"""Paths as a user types them, and what to say when one leads to no run."""

from pathlib import Path

from jaxctl.core.errors import InputError
from jaxctl.results.result import ARRAYS, SUMMARY, read_summary


def typed_folder(text: str) -> Path | None:
    """None if nothing was typed."""
    if "\0" in text:
        raise InputError("a path cannot hold a null character")
    try:
        return Path(text.strip()).expanduser() if text.strip() else None
    except RuntimeError:
        raise InputError(f"there is no home folder {Path(text.strip()).parts[0]}") from None


def folder_of_run(text: str) -> Path:
    folder = typed_folder(text)
    if folder is None:
        raise InputError("type the folder of a saved run")
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder.absolute()}")
    if not (folder / SUMMARY).is_file():
        raise InputError(f"the folder {folder} holds no saved run")
    if not (folder / ARRAYS).is_file():
        raise InputError(
            f"the folder {folder} has a summary, but not the {ARRAYS} that holds the policy. "
            f"Run `jaxctl {read_summary(folder)['command']}` to make a whole run"
        )
    return folder
