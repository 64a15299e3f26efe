"""Runs a step over any number of rows."""

import contextlib
import functools
import math
import operator
import struct
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from matrix_online._backend.transforms import counting_vmap, differentiated_as, varying_like
from matrix_online._backend.tuning import default_platform
from matrix_online._inputs.containers import unmasked
from matrix_online.rotations._attitude.branches import (
    Branches,
    Carried,
    groups_of,
    vectors_of,
    with_vectors,
)
from matrix_online.rotations._attitude.state import AttitudeState

CHUNK = 128  # rows: the cost of a call is small beside them, and padding one sample is cheap

Columns = TypeVar("Columns", bound=NamedTuple)  # of one row, or of many
Step = Callable[[Branches, Carried, Columns], tuple[Carried, Array]]
_PACKED = Branches(are_packed=True)
_WORD = np.dtype(np.uint32)

_programs: dict[tuple[Step, np.dtype], "_Program"] = {}
# The latest states that a program has returned, by their id, with the bytes that hold each.
_made: OrderedDict[int, tuple[NamedTuple, "_Program", bytearray]] = OrderedDict()
_MOST_MADE = 64  # two for each of the sensors that take turns


def scan(
    step: Step[Carried, Columns], state: Carried, rows: Columns, width: int
) -> tuple[Carried, Any]:
    """`lax.scan` over a NamedTuple of columns. It keeps the first `width` entries of each output.

    NumPy rows are cast to the dtype of the state's first field, and give NumPy results. One program
    on the CPU then serves every length. So chunks of any size give the same bits as one call, a new
    length costs no compiling, and only one chunk of the input is ever copied.
    """
    if not isinstance(rows[0], np.ndarray):
        state, outputs = _scan_all(step, state, rows)
        return state, outputs[:, :width]
    if (key := (step, state[0].dtype)) not in _programs:
        _programs[key] = _Program(step, state, rows)
    return _programs[key].run(state, rows, width)


def one_more(
    state: object, row: list[float], width: int
) -> tuple[AttitudeState, np.ndarray] | None:
    """The next state and the output, from the numbers of one row. The state needs no checks.

    None, unless the state is one of the latest that `scan` or this function has returned. It avoids
    NumPy where it can: a step pushes that out of the cache, so each use takes microseconds.
    """
    if (made := _made.pop(id(state), None)) is None:
        return None
    _, program, packed = _made[id(state)] = made
    try:
        found = program.call(packed, 1, program.row.pack(*row))
    except (OverflowError, struct.error, jax.errors.TracerArrayConversionError):
        return None  # a huge reading, or a trace: `scan` takes both
    return program.state_in(found), np.ndarray(width, program.dtype, found, program.size).copy()


@functools.partial(jax.jit, static_argnums=0)
def _scan_all(step: Step, state: Carried, rows: Columns) -> tuple[Carried, Array]:
    def plain(state: Carried, rows: Columns) -> tuple[Carried, Array]:
        # A gradient takes each step again, which is quicker than keeping its many small arrays.
        one_row = functools.partial(step, Branches(are_packed=False))
        return lax.scan(jax.checkpoint(one_row, prevent_cse=False), state, rows)

    def packed(state: Carried, rows: Columns) -> tuple[Carried, Array]:
        def one_row(vectors: list[Array], row: Columns) -> tuple[list[Array], Array]:
            new, output = step(_PACKED, with_vectors(state, groups, vectors), row)
            return vectors_of(new, groups), output

        groups = groups_of(state)
        vectors, outputs = lax.scan(one_row, vectors_of(state, groups), rows)
        return with_vectors(state, groups, vectors), outputs

    fast = counting_vmap(lambda streams, *args: (packed if streams == 1 else plain)(*args))
    fast = fast if default_platform() == "cpu" else plain
    return differentiated_as(fast, plain)(*varying_like((state, rows), state, rows))


def _on_a_cpu(program: Callable[..., Array]) -> Callable[..., Array]:
    """A step is hundreds of tiny tasks and branches, for each of which a GPU would wait."""
    with contextlib.suppress(RuntimeError):  # JAX may run without its CPU backend
        if jax.default_backend() != "cpu":
            return jax.default_device(jax.local_devices(backend="cpu")[0])(program)
    return program


class _Program(Generic[Carried, Columns]):
    """A chunk of steps, from one array to another, since a call pays for each array that it moves.

    Both hold the bytes of the state. Then come the count and the rows, or the outputs.
    """

    def __init__(self, step: Step[Carried, Columns], state: Carried, rows: Columns) -> None:
        self.dtype, self._like = state[0].dtype, jax.eval_shape(lambda: state)
        self._step = jax.jit(functools.partial(step, _PACKED), inline=True)
        self._record = np.dtype([(name, x.dtype, x.shape) for name, x in state._asdict().items()])
        self._fields_of = operator.itemgetter(*state._fields)
        ends = np.cumsum([math.prod(x.shape[1:]) for x in rows]).tolist()
        starts = zip([0, *ends], ends, rows, strict=False)
        self._columns = rows._make(slice(a, b) if x.ndim > 1 else a for a, b, x in starts)
        self.size, self._width, real = self._record.itemsize, ends[-1], self.dtype.char
        self.row = struct.Struct(f"={self._width}{real}")
        self._input = struct.Struct(f"={self.size}s{real}{CHUNK * self.row.size}s")
        self._compiled = _on_a_cpu(jax.jit(self._steps))

    @np.errstate(over="ignore")  # a reading that overflows is infinite, and so missing
    def run(self, state: Carried, rows: Columns, width: int) -> tuple[Carried, np.ndarray]:
        results = np.empty((len(rows[0]), width), self.dtype)
        found = bytearray().join(np.asarray(x).tobytes() for x in state)
        for start in range(0, len(results) or 1, CHUNK):
            part = results[start : start + CHUNK]
            chunk = np.empty((len(part), self._width), self.dtype)
            for place, column in zip(self._columns, rows, strict=True):
                chunk[:, place] = unmasked(column[start : start + CHUNK])
            found = self.call(found, len(part), chunk.tobytes())
            outputs = np.frombuffer(found, self.dtype, offset=self.size).reshape(CHUNK, -1)
            part[:] = outputs[: len(part), :width]
        return self.state_in(found), results

    def call(self, state: bytearray, count: int, rows: bytes) -> bytearray:
        words = np.frombuffer(self._input.pack(state, count, rows), _WORD)
        return bytearray(np.asarray(self._compiled(words)))

    def state_in(self, found: bytearray) -> Carried:
        """Its fields are views of these bytes."""
        record = np.ndarray((), self._record, found)
        state = self._like._make(self._fields_of(record))
        _made[id(state)] = state, self, found
        if len(_made) > _MOST_MADE:
            _made.popitem(last=False)
        return state

    def _steps(self, words: Array) -> Array:
        """Through the first `count` rows. The outputs for the others stay 0."""
        first, words_in_a_row = self._record.itemsize // 4, self._width * self.dtype.itemsize // 4
        count = (
            words[first : first + self.dtype.itemsize // 4].view(self.dtype)[0].astype(jnp.int32)
        )
        groups = groups_of(self._like)
        like = jax.eval_shape(lambda state: vectors_of(state, groups), self._like)

        def step(state: Carried, entries: Array) -> tuple[Carried, Array]:
            return self._step(state, self._columns._make(entries[x] for x in self._columns))

        def body(index: Array, carry: tuple[list[Array], Array]) -> tuple[list[Array], Array]:
            start = len(words) - (CHUNK - index) * words_in_a_row
            row = lax.dynamic_slice(words, [start], [words_in_a_row], allow_negative_indices=False)
            state = with_vectors(self._like, groups, carry[0])
            state, output = _PACKED.if_due(index < count, step, state, row.view(self.dtype))
            outputs = lax.dynamic_update_index_in_dim(
                carry[1], output, index, 0, allow_negative_indices=False
            )
            return vectors_of(state, groups), outputs

        def begin() -> tuple[list[Array], Array]:
            parts = jnp.split(words, np.cumsum([x.size * x.dtype.itemsize // 4 for x in like]))
            output = jax.eval_shape(step, self._like, jnp.zeros(self._width, self.dtype))[1]
            vectors = [x.view(y.dtype).reshape(y.shape) for x, y in zip(parts, like, strict=False)]
            return vectors, jnp.zeros((CHUNK, *output.shape), self.dtype)

        # The callback is never made. But XLA runs a program that has one on the caller's thread,
        # and to wake another takes longer than a step.
        never = functools.partial(jax.pure_callback, tuple, jax.eval_shape(begin))
        start = lax.cond(count >= 0, begin, never)
        vectors, outputs = lax.fori_loop(np.int32(0), count, body, start)
        return jnp.concatenate([x.ravel().view(jnp.uint32) for x in (*vectors, outputs)])
