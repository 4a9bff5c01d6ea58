"""The error for mistakes that a user can mend, and helpers that word its message."""

import difflib
import re
import sysconfig
import traceback
from collections.abc import Collection, Iterable
from pathlib import Path

import jax


class InputError(ValueError):
    """Bad input. The command line prints the message as one line and exits with status 2."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest valid one."""
    valid = sorted(known)
    nearest = difflib.get_close_matches(name, valid, 1, cutoff=0.5)
    advice = (
        f"did you mean {nearest[0]}?" if nearest else f"there are: {', '.join(valid) or 'none'}"
    )
    return InputError(f"unknown {what} {name!r}; {advice}")


def letters(word: str) -> str:
    """`word` without letter case or separators, so that "Learning-Rate" equals learning_rate."""
    return re.sub(r"[\s_-]+", "", word.lower())


def known_name(what: str, word: str, known: Collection[str]) -> str:
    """The known name that `word` spells, in any letter case and with any separators."""
    matches = [word] if word in known else [n for n in known if letters(n) == letters(word)]
    if len(matches) != 1:
        raise unknown(what, word, known)
    return matches[0]


def user_place(error: Exception) -> str:
    """Where in the user's own code `error` arose, as " (file, line N)"; or nothing."""
    folders = (
        sysconfig.get_path("stdlib"),
        Path(jax.__file__).parents[1],
        Path(__file__).parents[1],
    )
    libraries = (*map(str, folders), "<")
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(libraries)]
    return f" ({Path(theirs[-1].filename).name}, line {theirs[-1].lineno})" if theirs else ""


def explain(error: Exception) -> str:
    """An exception from the user's code, in one line."""
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line}{user_place(error)}"
