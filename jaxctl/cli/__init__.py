"""The `jaxctl` command. Each subcommand is a module with a `Config`."""

import argparse
import contextlib
import gc
import os
import signal
import sys
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from jaxctl.core.errors import InputError
from jaxctl.core.fields import REQUIRED, choices, help_line, kinds
from jaxctl.core.runtime import setup
from jaxctl.results.commands import COMMANDS, module_of
from jaxctl.results.config import flag_name
from jaxctl.results.result import Result
from jaxctl.version import __version__


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def _add_flags(parser: argparse.ArgumentParser, config: Any) -> None:
    for field in config._fields:
        kind, presets = kinds(field)[0], getattr(config, "presets", {}).items()
        by_preset = [
            f"{name}: {values[field.name]}" for name, values in presets if field.name in values
        ]
        words = help_line(field) + (f" [{'; '.join(by_preset)}]" if by_preset else "")
        spec: dict[str, Any] = {"help": words.replace("%", "%%")}
        if typing.get_origin(kind) is tuple:
            kind, spec["nargs"] = typing.get_args(kind)[0], "+"
        if kind is bool:
            spec["action"] = argparse.BooleanOptionalAction
        elif options := choices(field):
            spec |= {"choices": options, "type": type(options[0])}
        else:
            spec |= {
                "type": kind,
                "metavar": {int: "N", float: "X", Path: "PATH"}.get(kind, "NAME"),
            }
        if field.default is REQUIRED and not field.metadata.get("flag"):
            parser.add_argument(field.name, **spec | {"metavar": field.name.upper()})
        else:
            required = field.default is REQUIRED
            parser.add_argument(
                flag_name(field.name), default=field.default, required=required, **spec
            )


def _dispatch(arguments: Sequence[str]) -> None:
    parser = _Parser(prog="jaxctl", description="Thousands of small control experiments at once.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, purpose) in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        # Only the chosen command is imported: start-up is much of a short run.
        if name in arguments[:1]:
            module = module_of(name)
            _add_flags(command, module.Config)
    values = vars(parser.parse_args(arguments))
    del values["command"]
    config = module.Config(**values)
    if hasattr(module, "main"):
        module.main(config)
    else:
        result = module.run(config)
        print(module.report(result), _footer(result), sep="\n")


def _footer(result: Result) -> str:
    if "figures" not in result.summary:
        return "Process 0 saves the results."
    timing, steps = result.summary["timing"], result.summary["steps"]
    if "total_s" in timing:
        return f"Took {timing['total_s']:.1f} s. Saved in {result.summary['config']['out']}"
    nominal = f" of {steps['nominal']:,} nominal" if "nominal" in steps else ""
    return (
        f"{steps['live']:,} live steps{nominal} in {timing['run_s']:.2f} s, "
        f"after {timing['compile_s']:.2f} s of compiling\n"
        f"Saved in {result.summary['config']['out']}"
    )


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    try:
        _dispatch(arguments)
    except InputError as error:
        return _fail(2, " ".join(str(error).splitlines()))
    except BrokenPipeError:
        return 1
    except OSError as error:
        return _fail(1, f"{error}; the same command resumes the run")
    except KeyboardInterrupt as stop:
        number = stop.args[0] if stop.args else signal.SIGINT
        return _fail(128 + number, "interrupted; the same command resumes the run")
    return 0


def _fail(status: int, message: str) -> int:
    print(f"jaxctl: {message}", file=sys.stderr)
    return status


def _interrupt(number: int, frame: object) -> NoReturn:
    raise KeyboardInterrupt(number)


def main(*command: str) -> NoReturn:
    """The entry point. A script names its command; the rest comes from the command line."""
    # Tracing and plotting make many objects and little garbage.
    gc.freeze()
    gc.set_threshold(200_000)
    signal.signal(signal.SIGTERM, _interrupt)
    setup()
    status = run([*command, *sys.argv[1:]])
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(BrokenPipeError):
            stream.flush()
    # An ordinary exit spends 0.4 s freeing objects, and waits for an interrupted computation.
    # Profilers and debuggers need it, though.
    if sys.gettrace() is None and sys.getprofile() is None and "cProfile" not in sys.modules:
        os._exit(status)
    sys.exit(status)
