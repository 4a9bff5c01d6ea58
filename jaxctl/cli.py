"""The `jaxctl` command. Each subcommand is a module with a `Config`."""

import argparse
import contextlib
import dataclasses
import gc
import importlib
import os
import sys
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from jaxctl.errors import InputError
from jaxctl.experiments.config import flag_name, plain_type
from jaxctl.results.result import Result
from jaxctl.runtime import setup
from jaxctl.version import __version__

COMMANDS = {
    "histograms": "Mountain Car: uniform against partitioned policies, over many qSGD restarts",
    "generalization": "Mountain Car: how those policies do from new starts",
    "partitions": "Mountain Car: N x N regions trained jointly, against the optimum",
    "rates": "qSGD's convergence, with sinusoidal and with random probes",
    "tabular": "cart-pole: Q-learning with a table",
    "elman": "cart-pole: Q-learning with an Elman network",
    "sweep": "any plant x learner x named axes x restarts, from a TOML file",
    "check": "name the mistakes in your own plant, and what costs it speed",
    "throughput": "steps a second of each plant, policy and learner on this machine",
    "evaluate": "run a saved run's best policy from each start in a file, and print CSV",
    "animate": "draw a saved run's best policy as a GIF",
    "plot": "redraw a saved run's figures",
    "demo": "serve the interactive page on 127.0.0.1",
}
_MODULES = {"demo": "jaxctl.demo.command"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def _add_flags(parser: argparse.ArgumentParser, config: Any) -> None:
    for field in dataclasses.fields(config):
        kind = plain_type(field)
        spec: dict[str, Any] = {"help": field.metadata["help"]}
        if typing.get_origin(kind) is tuple:
            kind, spec["nargs"] = typing.get_args(kind)[0], "+"
        if kind is bool:
            spec["action"] = argparse.BooleanOptionalAction
        elif typing.get_origin(kind) is typing.Literal:
            spec |= {"choices": typing.get_args(kind), "type": type(typing.get_args(kind)[0])}
        else:
            spec |= {
                "type": kind,
                "metavar": {int: "N", float: "X", Path: "PATH"}.get(kind, "NAME"),
            }
        if field.default is dataclasses.MISSING and field.metadata.get("flag"):
            parser.add_argument(flag_name(field.name), required=True, **spec)
        elif field.default is dataclasses.MISSING:
            spec["metavar"] = field.name.upper()
            parser.add_argument(field.name, **spec)
        else:
            spec["help"] += _default_words(config, field)
            parser.add_argument(flag_name(field.name), default=field.default, **spec)


def _default_words(config: Any, field: dataclasses.Field) -> str:
    if field.default not in (None, ()):
        return f" (default: {field.default})"
    presets = getattr(config, "presets", {}).items()
    values = [f"{name}: {preset[field.name]}" for name, preset in presets if field.name in preset]
    return f" ({'; '.join(values)})" if values else ""


def _dispatch(arguments: Sequence[str]) -> None:
    parser = _Parser(prog="jaxctl", description="Thousands of small control experiments at once.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        # Only the chosen command is imported: start-up is much of a short run.
        if name in arguments[:1]:
            module = importlib.import_module(_MODULES.get(name, f"jaxctl.experiments.{name}"))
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
    timing, steps = result.summary["timing"], result.summary["steps"]
    nominal = f" of {steps['nominal']:,} nominal" if "nominal" in steps else ""
    return (
        f"{steps['live']:,} live steps{nominal} in {timing['run_s']:.2f} s, "
        f"after {timing['compile_s']:.2f} s of compiling\n"
        f"Saved in {result.summary['config']['out']}"
        if "figures" in result.summary
        else "Process 0 saves the results."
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
    except KeyboardInterrupt:
        return _fail(130, "interrupted; the same command resumes the run")
    return 0


def _fail(status: int, message: str) -> int:
    print(f"jaxctl: {message}", file=sys.stderr)
    return status


def main(*command: str) -> NoReturn:
    """The entry point. A script names its command; the rest comes from the command line."""
    # Tracing and plotting make many objects and little garbage.
    gc.freeze()
    gc.set_threshold(200_000)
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
