"""Builds the kernels for NVIDIA cards without one, and reads what the compiler made of them.

``python -m tests.cuda.compiling`` prints a line of JSON for each. ``--all`` tries many more sizes.
"""

import itertools
import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

from m3n_torch.ops.chain import cuda
from m3n_torch.ops.chain.cuda import launching, layout
from tests.cuda import workload
from tests.cuda.calls import GROUPS, calls
from tests.cuda.workload import BARE, CHUNKED, DOUBLE, TILED, USUAL, Case

REPRESENTATIVE = [
    *itertools.product([USUAL, CHUNKED], [80, 90]),
    (TILED, 90),
    (DOUBLE, 80),
    (BARE, 90),
]


def many_sizes():
    sizes = [2, 9, 32, 64, 100, 256, 1024]
    kinds = [(torch.float32, "shared", 90), (torch.float64, "per_step", 80)]
    for size, (dtype, transitions, capability) in itertools.product(sizes, kinds):
        yield Case(size, dtype, transitions, False, GROUPS), capability


def launches(case):
    """The kernel and arguments of each distinct launch that the ops make. None is run."""
    found = {}

    def record(kernel, grid, arguments):
        found[kernel.fn, launching._kinds(arguments)] = kernel, arguments

    launching._run = record
    for group in case.groups:
        for name, arguments in calls(group, case.problem()):
            getattr(cuda, name)(*arguments)
    return found.values()


def inspect(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", cubin.name]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.search(r"\bSTG\b", listing), "the listing holds no machine code"
    return {
        "kernel": compiled.name,
        "registers": int(re.search(r"REG:(\d+)", listing)[1]),
        "shared_bytes": compiled.metadata.shared,
        # Loads and stores of local memory. The stack's size would not do: assertions reserve some.
        "spills": len(re.findall(r"\b(?:LDL|STL)\b", listing)),
        "asserts": "__assertfail" in compiled.asm["ptx"],
    }


if __name__ == "__main__":
    layout.MIN_CHUNKED_LENGTH = workload.MIN_CHUNKED_LENGTH
    for case, capability in many_sizes() if "--all" in sys.argv else REPRESENTATIVE:
        for kernel, arguments in launches(case):
            target = GPUTarget("cuda", capability, 32)
            report = inspect(launching.compile_kernel(kernel, arguments, target))
            print(json.dumps({"case": str(case), "capability": capability, **report}), flush=True)
