"""Each command on a small job, first and second run: a second run must compile nothing."""

import sys
import tempfile
from pathlib import Path

from benchmarks import measure

COMMANDS = [
    "histograms --out histograms",
    "generalization --restarts 64",
    "partitions --cells 2 --restarts 2 --iterations 200",
    "rates --iterations 10000",
    "tabular --restarts 16 --success-steps 10000 --map-restarts 0",
    "elman --restarts 8 --success-steps 1000",
    f"sweep {measure.ROOT}/examples/boat.toml --restarts 2",
    f"check {measure.ROOT}/examples/boat.py:Boat",
    "throughput --only energy --lanes 4096",
    "evaluate histograms --starts starts.csv",
    "animate histograms --overwrite",
]
PROGRAM = """
import collections, os, sys, jax, jaxctl.cli
events = collections.Counter()
jax.monitoring.register_event_listener(lambda event, **_: events.update([event.split("/")[-1]]))
os.chdir(sys.argv[1])
jaxctl.setup()
status = jaxctl.cli.run(sys.argv[2:])
print(events["cache_hits"], events["compile_requests_use_cache"] - events["cache_hits"], flush=True)
os._exit(status)
"""


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "starts.csv").write_text("-0.5,0\n")
        for command in map(str.split, COMMANDS):
            env, outputs = {"XDG_CACHE_HOME": f"{folder}/cache/{command[0]}"}, []
            env["MPLCONFIGDIR"] = f"{folder}/matplotlib"

            def run(command=command, env=env, outputs=outputs):
                outputs.append(
                    measure.output([sys.executable, "-c", PROGRAM, folder, *command], env)
                )

            times = [f"{measure.seconds(run):.1f}" for _ in range(2)]
            hits, misses = outputs[1].split()[-2:]
            measure.require_agreement(
                f"programs that {command[0]} compiled again", int(misses), 0, 0
            )
            rows.append([f"`{command[0]}`", *times, hits])
    measure.show("Start-up", ["Command", "First run (s)", "Second (s)", "Cache hits"], rows)


if __name__ == "__main__":
    main()
