"""Compiles for an NVIDIA H100 on a machine that has none, and reads the cost off the result.

It needs JAX's CUDA plugin and NVIDIA's compiler, which `make test-gpu-compile` installs. The text
of a compiled program is not a stable format, so that target pins JAX.
"""

import math
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import jax
from jax.experimental import topologies

# The device, as XLA's GpuTargetConfigProto. The numbers are those of an H100 SXM with 80 GB.
_DEVICE = {
    "name": '"NVIDIA H100 80GB HBM3"',
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
    **dict.fromkeys(
        ("driver_version", "runtime_version", "compile_time_toolkit_version"), '"13.0.0"'
    ),
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "l2_cache_size": 50 * 2**20,
    "memory_bandwidth": 3_352_320_000_000,
    "device_memory_size": 84_942_979_072,
}
_TARGET = (
    f'platform_name: "CUDA" device_description_str: {_DEVICE["name"]} '
    "dnn_version_info { major: 9 minor: 12 } "
    f"gpu_device_info {{ {' '.join(f'{key}: {value}' for key, value in _DEVICE.items())} }}"
)

# Instructions that only name or regroup buffers.
_NO_LAUNCH = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) .*\{\n((?:  .*\n)*)\}", re.MULTILINE)
_OPCODE = re.compile(r"[\])}] ([a-z][a-z-]*)\(")
# XLA asks cuBLAS for TF32 only in products. A triangular solve has no precision to set.
_PRODUCT = re.compile(
    r'^.*(?: dot\(|custom_call_target="__cublas(?!\$triangularSolve)).*$', re.MULTILINE
)

# A call of cuSOLVER. Its first result has the shape of the stack of matrices that it is given.
_SOLVER_CALL = re.compile(r'= \(?\w+\[([\d,]+)\].*custom_call_target="cusolver_(\w+)_ffi"')
# Whether jaxlib solves a stack in one call. If not, it makes a call for each matrix.
_IS_BATCHED = {
    "syevd": lambda count, rows, columns: True,  # eigh
    "potrf": lambda count, rows, columns: True,  # Cholesky
    "gesvdj": lambda count, rows, columns: max(rows, columns) <= 32,  # SVD
    "getrf": lambda count, rows, columns: rows == columns and rows // count <= 128,  # LU
    "geqrf": lambda count, rows, columns: max(rows, columns) // count <= 128,  # the R of a QR
    "orgqr": lambda count, rows, columns: False,  # its Q
}


class Cost(NamedTuple):
    """A loop of known length counts once for each trip, and any other loop for one trip."""

    launches: int  # kernels, copies and library calls
    waits: int  # times that the host reads a value from the device to learn what comes next
    mebibytes: float  # arguments, results and temporaries
    lines_of_code: int  # of PTX, which is what takes time to compile
    uses_tf32: bool


def cost(function, *args):
    """`args` need only shapes and dtypes."""
    # The platform must be named: the default is TPU.
    devices = topologies.get_topology_desc(
        platform="cuda", target_config=_TARGET, topology="1x1x1"
    ).devices
    on_gpu = jax.NamedSharding(jax.sharding.Mesh(devices, "gpu"), jax.P())
    args = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=on_gpu), args)
    with tempfile.TemporaryDirectory() as folder:
        options = {"xla_gpu_autotune_level": 0, "xla_dump_to": folder}  # tuning needs a device
        compiled = jax.jit(function).lower(*args).compile(compiler_options=options)
        machine_code = "".join(path.read_text() for path in Path(folder).glob("*.ptx"))
    assert machine_code or not re.search(r" fusion\(", compiled.as_text()), "no PTX was dumped"
    memory, text = compiled.memory_analysis(), compiled.as_text()
    size = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    tf32 = ".tf32" in machine_code or _has_inexact_product(text)
    return Cost(*_launches_and_waits(text), size / 2**20, machine_code.count("\n"), tf32)


def _has_inexact_product(text):
    return any(line.lower().count("highest") < 2 for line in _PRODUCT.findall(text))


def _launches_and_waits(text):
    found = _COMPUTATION.findall(text)
    bodies = {name: body for _, name, body in found}

    def count(name):
        launches = waits = 0
        for line in bodies[name].splitlines():
            opcode = _OPCODE.search(line)[1]
            if opcode in ("while", "conditional", "call"):
                trips = re.search(r'known_trip_count":\{"n":"(\d+)', line)
                waits += opcode != "call" and not trips
                # A loop of known length never evaluates its condition.
                called = re.findall(
                    r"%([\w.-]+)", re.sub(r"condition=\S+" if trips else "^", "", line)
                )
                for inner in map(count, set(called) & set(bodies)):
                    times = int(trips[1]) if trips else 1
                    launches, waits = launches + times * inner[0], waits + times * inner[1]
            elif opcode not in _NO_LAUNCH:
                launches += _launches_of(line)
                waits += _is_single_eigh(line)
        return launches, waits

    return count(next(name for entry, name, _ in found if entry))


def _is_single_eigh(instruction):
    """jaxlib gives one matrix to an unbatched solver, which waits for the host."""
    call = _SOLVER_CALL.search(instruction)
    return bool(call) and call[2] == "syevd" and math.prod(map(int, call[1].split(",")[:-2])) == 1


def _launches_of(instruction):
    if not (call := _SOLVER_CALL.search(instruction)):
        return 1
    *stack, rows, columns = map(int, call[1].split(","))
    count = math.prod(stack)
    return 1 if _IS_BATCHED[call[2]](count, rows, columns) else count
