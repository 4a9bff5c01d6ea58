"""Timing, and running things in fresh processes."""

import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
PEERS_PYTHON = os.environ.get("PEERS_PYTHON", str(ROOT / ".venv-peers/bin/python"))
WIDE_VECTORS = {"XLA_FLAGS": "--xla_cpu_prefer_vector_width=512"}


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def warm(call, repeats=5):
    """The result of a first call, which compiles, and the best time of the next ones.

    The best, since a shared machine only ever adds time. Baselines get the same treatment.
    """
    import jax

    result = jax.block_until_ready(call())
    times = [seconds(lambda: jax.block_until_ready(call())) for _ in range(repeats)]
    return result, min(times)


def baseline(module, function, python=sys.executable, env=None, **arguments):
    """What `benchmarks.baselines.<module>.<function>(**arguments)` returns, in a fresh process."""
    program = (
        f"import json, sys; from benchmarks.baselines.{module} import {function} as f; "
        "print(json.dumps(f(**json.load(sys.stdin))))"
    )
    return json.loads(output([python, "-c", program], env, json.dumps(arguments)).splitlines()[-1])


def output(command, env=None, stdin=""):
    # `jaxctl.setup()` leaves its flags in the environment, and a child must not inherit them.
    clean = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    done = subprocess.run(
        command, input=stdin, env=clean | (env or {}), cwd=ROOT, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    return done.stdout


def run_command(arguments, out, env=None):
    """A command's summary, with its whole time as `wall_s` and its peak memory as `peak_mib`."""
    command = [sys.executable, "-m", "jaxctl", *map(str, arguments), "--out", out, "--overwrite"]
    # A child's peak memory starts at its parent's, so a small parent stands between.
    program = (
        "import resource, subprocess, sys, time; began = time.perf_counter(); "
        "subprocess.run(sys.argv[1:], check=True); print(time.perf_counter() - began, "
        "resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    wall_s, peak = output([sys.executable, "-c", program, *command], env).split()[-2:]
    summary = json.loads((Path(out) / "summary.json").read_text())
    peak_mib = int(peak) / (2**20 if sys.platform == "darwin" else 2**10)
    return summary | {"wall_s": float(wall_s), "peak_mib": peak_mib}


def require_agreement(what, ours, theirs, tolerance):
    if not abs(ours - theirs) <= tolerance * abs(theirs):
        raise SystemExit(f"{what}: jaxctl gives {ours}, and the baseline {theirs}")


def show(title, header, rows):
    """A Markdown table, as the docs hold it."""
    print(f"\n### {title}\n")
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
