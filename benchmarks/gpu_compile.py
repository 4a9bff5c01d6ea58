"""Every profiler case compiled for an H100, on a machine with no GPU: `make gpu-compile`.

Nothing runs, so this gives launches, host round trips and scratch memory, and never a time.
"""

import argparse
import contextlib
import os
import re
import sys
from unittest import mock

os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"

import jax
import numpy as np
from jax.experimental import topologies

import jaxctl
from benchmarks.measure import show
from jaxctl.cli import throughput
from jaxctl.engine.profiling import Workload

H100 = """
gpu_device_info {
  cuda_compute_capability { major: 9 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  device_memory_size: 84929347584 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 7 } runtime_version { major: 13 }
"""
FREE = {"get-tuple-element", "parameter", "tuple", "constant", "bitcast"}
ROUND_TRIP = np.array([0, 1])
MIB = 2**20
DEFAULTS = {
    "mountain car, default table": Workload(
        jaxctl.MountainCar(), learner=jaxctl.TabularQ(), horizon=4096
    ),
    "pendulum, default Elman Q": Workload(jaxctl.Pendulum(), learner=jaxctl.ElmanQ(), horizon=2048),
}


@contextlib.contextmanager
def on_an_h100():
    """jaxctl takes the paths that it would on a GPU, and leaves its arrays unplaced."""
    topology = topologies.get_topology_desc(platform="cuda", target_config=H100, topology="1x1x1")
    with (
        mock.patch.object(jax, "default_backend", return_value="gpu"),
        mock.patch.object(jax, "device_put", lambda array, _: array),
    ):
        yield jax.NamedSharding(jax.sharding.Mesh(topology.devices, ("gpu",)), jax.P())


def count_launches(text, turns_if_unknown=1):
    """A compiled program's launches and host round trips.

    A loop of unknown length asks the host at each turn, and so does a branch.
    """
    bodies = dict(re.findall(r"^(?:ENTRY )?%([\w.\-]+) \(.*?\{\n(.*?)^\}", text, re.S | re.M))

    def count(name):
        total = np.zeros(2)
        for line in bodies[name].splitlines():
            kind = re.search(r"[\]\}\)] ([\w\-]+)\(", line)[1]
            inner = dict(re.findall(r"(body|condition|to_apply)=%([\w.\-]+)", line))
            if kind == "while" and (turns := re.search(r'known_trip_count":\{"n":"(\d+)', line)):
                total += int(turns[1]) * count(inner["body"])
            elif kind == "while":
                turn = count(inner["body"]) + count(inner["condition"]) + ROUND_TRIP
                total += turns_if_unknown * turn
            elif kind == "conditional":
                branches = re.findall(r"%([\w.\-]+)", re.search(r"_computations?=.*", line)[0])
                total += np.max([count(branch) for branch in branches], 0) + ROUND_TRIP
            elif kind == "call":
                total += count(inner["to_apply"])
            else:
                total += kind not in FREE, 0
        return total

    return count(re.search(r"^ENTRY %([\w.\-]+)", text, re.M)[1])


def hazards(text):
    """What would make a lowered program inexact, or differ from run to run, on a GPU."""
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*f32>", text)
    scatters = re.findall(r'"stablehlo\.scatter"(.*?)stablehlo\.return', text, re.S)
    found = {
        "TF32": any("HIGHEST" not in each for each in products),
        "scatter-add": any(
            re.search(r"stablehlo\.(add|subtract).*<f\d+>", each)
            and "unique_indices = true" not in each
            for each in scatters
        ),
    }
    return [name for name, there in found.items() if there]


def row(name, job, there):
    shapes = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=there),
        jax.eval_shape(job.arguments),
    )
    lowered = jax.jit(job.function).lower(*shapes)
    compiled = lowered.compile()
    launches, trips = count_launches(compiled.as_text())
    memory = compiled.memory_analysis()
    data, scratch = (
        memory.argument_size_in_bytes + memory.output_size_in_bytes,
        memory.temp_size_in_bytes,
    )
    flags = hazards(lowered.as_text()) + ["scratch"] * (scratch > 4 * data + 256 * MIB)
    steps = job.nominal_steps / job.lanes
    return [
        name,
        f"{job.lanes:,}",
        f"{launches / steps:.2f}",
        f"{trips:.0f}",
        f"{data / MIB:,.0f}",
        f"{scratch / MIB:,.0f}",
        ", ".join(flags) or "none",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="just the cases whose name matches this")
    parser.add_argument("--lanes", type=int, default=65_536)
    arguments = parser.parse_args()
    workloads = throughput._workloads(throughput.Config()) | DEFAULTS
    with on_an_h100() as there:
        rows = [
            row(name, each.job(arguments.lanes), there)
            for name, each in workloads.items()
            if re.search(arguments.only, name, re.I)
        ]
    header = ["Case", "Lanes", "Launches a step", "Round trips", "Data MiB", "Scratch MiB", "Flags"]
    show(f"Compiled for an H100 by JAX {jax.__version__}, and not run", header, rows)
    sys.exit(any(each[-1] != "none" for each in rows))


if __name__ == "__main__":
    main()
