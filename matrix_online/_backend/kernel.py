"""The C++ kernel of `kernel/`: finding its build for this processor, and calling it.

An install holds one library for each instruction set and precision, such as `avx2_float.so`.
For tests and benchmarks, `use` or the environment variable `_MATRIX_ONLINE_KERNEL` picks an
instruction set, or "none". The variable `_MATRIX_ONLINE_KERNEL_FOLDER` names another build.
"""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from matrix_online._backend import platforms, tuning
from matrix_online._backend.dtypes import real_dtype
from matrix_online._backend.transforms import varying_like

_VECTOR_BYTES = {"avx512": 64, "avx2": 32, "baseline": 16}
_PRECISIONS = {"float32": "float", "float64": "double"}
_REINSTALL = "pip install --force-reinstall --no-deps --no-cache-dir"

_wanted = os.environ.get("_MATRIX_ONLINE_KERNEL")


def available() -> bool:
    return instruction_set() != "none"


def require() -> None:
    """Raises if no kernel is installed. It does not start JAX's backend."""
    _raise_for(_obstacle())


def describe() -> str:
    """The kernel in use, or why there is none."""
    obstacle = _obstacle() or _refusal()
    return f"none, JAX only: {obstacle}" if obstacle else f"native, {instruction_set()}"


def instruction_set() -> str:
    """The build in use: "avx512", "avx2", "baseline" or "none"."""
    return "none" if _obstacle() or _refusal() else _wanted or instruction_sets()[0]


@functools.cache
def instruction_sets() -> tuple[str, ...]:
    """Those that are installed and that this processor runs, the fastest first."""
    if _installation_fault():
        return ()
    widest = _library("baseline", "float").matrix_online_widest_vector_bytes()
    return tuple(
        name for name, size in _VECTOR_BYTES.items() if size <= widest and _find(name, "float")
    )


@contextlib.contextmanager
def use(name: str) -> Iterator[None]:
    """Takes another instruction set, or "none", for a while. It drops JAX's compiled programs."""
    global _wanted
    before, _wanted = _wanted, name
    jax.clear_caches()
    try:
        yield
    finally:
        _wanted = before
        jax.clear_caches()


def target(job: str, real: np.dtype) -> str:
    """The name under which XLA knows the handler of a job."""
    _raise_for(_obstacle() or _refusal())
    return _register(job, instruction_set(), _PRECISIONS[real.name])


@functools.cache
def _register(job: str, instructions: str, precision: str) -> str:
    name = f"matrix_online_{job}_{instructions}_{precision}"
    handler = getattr(_library(instructions, precision), f"matrix_online_{job}")
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
    return name


def _obstacle() -> str | None:
    if _wanted == "none":
        return "the kernel is switched off"
    if not platforms.can_call_the_kernel():
        return f"jax {jax.__version__} lacks a name that the kernel needs. Upgrade matrix_online"
    if fault := _installation_fault():
        return fault
    if _wanted and _wanted not in instruction_sets():
        return f"there is no {_wanted} kernel for this processor"
    return None


@functools.cache
def _installation_fault() -> str | None:
    if not _find("baseline", "float"):
        return (
            "the package was installed without its C++ kernel. Install a C++17 compiler (g++ or "
            f"clang++), and then the package again, with `{_REINSTALL}`"
        )
    try:
        _library("baseline", "float")
    except OSError as error:
        return f"the C++ kernel does not load ({error}). Build it here, with `{_REINSTALL}`"
    return None


@functools.cache
def _refusal() -> str | None:
    """Why XLA does not take the kernel, which may be too old or too new for its interface.

    Only XLA knows which versions it takes, so it is offered a handler. The backend is started
    first: a handler that is refused while it starts would take the whole backend down.
    """
    try:
        jax.local_devices(backend="cpu")
    except RuntimeError:
        return "JAX runs without its CPU backend"
    try:
        _register("decompose", "baseline", "float")
    except jax.errors.JaxRuntimeError as error:
        return (
            f"this jaxlib does not take the C++ kernel ({error}). Build it against this jaxlib, "
            f"with `{_REINSTALL} --no-build-isolation`"
        )
    return None


def _raise_for(obstacle: str | None) -> None:
    if obstacle:
        raise ValueError(f'method="native" cannot be used: {obstacle}. "auto" works without it.')


def _find(instructions: str, precision: str) -> Path | None:
    # An editable install gives this package two folders: the source, and the built libraries.
    folders = list(sys.modules[__name__.rpartition(".")[0]].__path__)
    if other := os.environ.get("_MATRIX_ONLINE_KERNEL_FOLDER"):
        folders = [other]
    paths = (Path(folder, f"{instructions}_{precision}.so") for folder in folders)
    return next((path for path in paths if path.exists()), None)


@functools.cache
def _library(instructions: str, precision: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(_find(instructions, precision)))


def chosen(method: str, job: tuning.NativeJob, dim: int, dtype: np.dtype) -> bool:
    """Whether a CPU gives the job to the kernel. For "auto", the tuning table decides."""
    if method == "native":
        return True
    return method == "auto" and dim <= tuning.largest_native_dim(job, dtype.name, instruction_set())


def call(
    handler: str, inputs: Sequence[Any], outputs: Sequence[Any], updates: int = 0, **options: Any
) -> list[Array]:
    """Runs a handler of `kernel/jobs.h`; use it inside `platforms.on_cpu`.

    `outputs` give the shapes and dtypes of the results, of which the first must be one matrix. The
    first `updates` outputs are new values of the last inputs, and may take their memory.
    """
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs]
    name = target(handler, real_dtype(shapes[0].dtype))

    def run(aliases: dict[int, int], *inputs: Any) -> list[Array]:
        function = jax.ffi.ffi_call(
            name, shapes, vmap_method="expand_dims", input_output_aliases=aliases
        )
        return varying_like(list(function(*inputs, **options)), *inputs)

    aliases = {len(inputs) - updates + i: i for i in range(updates)}
    in_place = jax.custom_batching.custom_vmap(functools.partial(run, aliases))

    @in_place.def_vmap  # streams may share one input, but not one output
    def with_fresh_outputs(size: int, batched: list[bool], *inputs: Any) -> tuple[Any, Any]:
        axes = [0 if is_batched else None for is_batched in batched]
        return jax.vmap(functools.partial(run, {}), axes)(*inputs), [True] * len(shapes)

    return in_place(*inputs) if updates else run({}, *inputs)
