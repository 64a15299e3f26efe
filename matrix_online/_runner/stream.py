"""The input of `run`, chunk by chunk, and what is left of it when a run stops early."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from matrix_online._inputs.arrays import ShapeError
from matrix_online._runner.windows import length_of

_ITERATORS_ARE_CHUNKS = (
    "An iterator is read as chunks, each with time first. For single rounds, as from a generator "
    "or from zip(xs, ys), pass list(...) of them, or yield each one in a list."
)


class UnreadableChunk(ValueError):
    """A chunk of the wrong shape or type, met after earlier chunks were played."""


class Remainder(Iterator[Any]):
    """Some chunks, and then those of an iterator."""

    def __init__(self, chunks: list[Any], source: Iterator[Any]) -> None:
        if isinstance(source, Remainder):  # or each resumed run would nest one level deeper
            chunks, source = chunks + source._chunks, source._source
        self._chunks: list[Any] = chunks
        self._source: Iterator[Any] = source

    def __next__(self) -> Any:
        return self._chunks.pop(0) if self._chunks else next(self._source)

    def __reduce__(self) -> tuple[Any, ...]:
        """It is pickled as None: a generator cannot be, and the error that holds this must be."""
        return type(None), ()


class Stream:
    """One sequence, or an iterator of chunks. `read` turns either into arrays with time first.

    Attributes:
        first: The first chunk, read at once; None if there is none.
        length: The number of rounds in all; None for an iterator.
    """

    def __init__(self, given: Any, read: Callable[[Any], Any]) -> None:
        self._read = read
        self._source = given if isinstance(given, Iterator) else None
        # The chunk in hand as it was given, and how many rounds came before it.
        self._held: tuple[list[Any], int] = ([given] if self._source is None else [], 0)
        self._source_failed = False
        self._postponed: BaseException | None = None
        try:
            self._fetch(0)
        except BaseException as error:
            self._postponed = error  # until there is a state to attach to it
        self.first = self._read_held() if self._held[0] else None
        self.length = length_of(self.first) if self._source is None else None

    def chunks(self, check: Callable[[Any], None]) -> Iterator[Any]:
        """Each chunk in turn. `check` raises if a later one does not suit the run."""
        if self._postponed is not None:
            raise self._postponed
        if self.first is None:
            return
        chunk, rounds = self.first, 0
        self.first = None  # so that its memory is freed with the others
        while True:
            rounds += length_of(chunk)
            yield chunk
            if not self._fetch(rounds):
                return
            try:
                chunk = self._read_held()
                check(chunk)
            except (TypeError, ValueError) as error:
                self._held = ([], rounds)
                raise UnreadableChunk(str(error)) from error

    def after(self, rounds: int) -> Any:
        """The input without its first rounds. None if the iterator raised: it may be finished."""
        if self._source_failed:
            return None
        held, before = self._held
        rest = [self._without(chunk, rounds - before) for chunk in held]
        return rest[0] if self._source is None else Remainder(rest, self._source)

    def _fetch(self, rounds: int) -> bool:
        """Takes the iterator's next chunk in hand, if there is one."""
        if self._source is None:
            return False
        self._source_failed = True  # stays so if `next` raises
        for chunk in self._source:
            self._held, self._source_failed = ([chunk], rounds), False
            return True
        self._source_failed = False
        return False

    def _read_held(self) -> Any:
        try:
            return self._read(self._held[0][0])
        except ShapeError as error:
            if self._source is None:
                raise
            raise ShapeError(f"{error} {_ITERATORS_ARE_CHUNKS}") from None

    def _without(self, chunk: Any, rounds: int) -> Any:
        if rounds == 0:
            return chunk
        arrays = chunk if isinstance(chunk, np.ndarray | jax.Array) else self._read(chunk)
        return jax.tree.map(lambda array: array[rounds:], arrays)
