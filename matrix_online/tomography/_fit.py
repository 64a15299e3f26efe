"""The state of greatest likelihood."""

from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from matrix_online._backend.transforms import is_traced
from matrix_online._inputs import arguments
from matrix_online._minimize.api import Minimum, read_tolerance, solve
from matrix_online.tomography._counts import LETTERS, Counts, read_counts, read_readout
from matrix_online.tomography._likelihood import likelihood_of

_MOST_STEPS = 20_000
# Frequencies hide their number of shots. They are fitted as closely as this many would need.
_ASSUMED_SHOTS = 1e6


class Fit(NamedTuple):
    """What `fit` found."""

    play: np.ndarray
    value: np.ndarray
    gap: np.ndarray
    steps: np.ndarray
    converged: np.ndarray
    determined: bool


def fit(counts: Any, readout: Any = None, tolerance: float = 0.1, progress: bool = False) -> Fit:
    """The density matrix that makes the counts most likely, with a certificate.

    It minimises `likelihood(counts, readout)` as `mo.minimize` does, in double precision whatever
    JAX's setting. On Ctrl-C, the best fit so far is the exception's `.result`.

    Args:
        counts: For each basis, how often each outcome came, as in `{"XZ": {"00": 48, "11": 52}}`.
            Or a pair `(bases, table)`, with a row for each basis: such a dictionary, or all `2**n`
            counts in the order of `int(bits, 2)`. A basis that comes twice adds up. There may be
            from 1 to 10 qubits.
        readout: `readout[i][read, true]` is the probability that qubit i is read as the bit
            `read`, when it is `true`. One 2 x 2 matrix serves for all qubits.
        tolerance: The search stops once no state can have a log-likelihood that is higher by more
            than this. With 0.1, a better fit moves no expectation by half a standard error.
        progress: Whether to show the steps and the gap as it goes.

    Returns:
        A named tuple of NumPy values. `play` is the density matrix; `value`, `gap`, `steps` and
        `converged` are as from `mo.minimize`. `determined` says whether the measurements can tell
        every two states apart: each of the 3^n bases has shots, and no readout is a coin toss. If
        not, states far from `play` may fit as well.

    Examples:
        >>> import matrix_online as mo
        >>> counts = {"X": {"0": 80, "1": 20}, "Y": {"0": 50, "1": 50}, "Z": {"0": 70, "1": 30}}
        >>> fit = mo.tomography.fit(counts)
        >>> print(fit.play.real.round(2), fit.converged, fit.determined)
        [[0.7 0.3]
         [0.3 0.3]] True True
    """
    tolerance, progress = read_tolerance(tolerance), arguments.flag("progress", progress)
    counts = read_counts(counts)
    readout = read_readout(readout, counts.qubits)
    if is_traced(counts, readout, tolerance):
        raise TypeError(
            "fit cannot be traced. Under jit or vmap, call mo.minimize on mo.tomography.likelihood."
        )
    _check_possible(counts, readout)
    has_all_bases = counts.table.any(1).sum() == 3**counts.qubits
    determined = bool(has_all_bases and not np.isclose(np.linalg.det(readout), 0).any())
    goal = min(tolerance, 0.1 / _ASSUMED_SHOTS) if counts.are_frequencies else tolerance

    def as_fit(result: Minimum) -> Fit:
        play, value, gap, steps, _ = (np.array(x)[()] for x in result)
        return Fit(play, value, gap, steps, gap <= tolerance, determined)

    def show(result: Minimum) -> None:
        bar.set_postfix_str(f"gap {float(result.gap):.2g}, to reach {goal:.2g}", refresh=False)
        bar.update(int(result.steps) - bar.n)

    f, dim = likelihood_of(counts, readout), 2**counts.qubits
    with jax.enable_x64(), tqdm(unit=" steps", disable=not progress) as bar:
        try:
            result = solve(f, dim, np.dtype(complex), goal, _MOST_STEPS, show, is_known_convex=True)
            return as_fit(result)
        except KeyboardInterrupt as interrupt:
            if "result" in vars(interrupt):
                vars(interrupt)["result"] = as_fit(vars(interrupt)["result"])
            raise


def _check_possible(counts: Counts, readout: np.ndarray) -> None:
    """Otherwise every state would have the likelihood 0."""
    for qubit, bit in np.argwhere(~readout.any(2)):
        by_bit = counts.table.reshape(len(counts.table), 2**qubit, 2, -1)
        if (seen := by_bit[:, :, bit].any((1, 2))).any():
            basis = "".join(LETTERS[letter] for letter in counts.letters[seen.argmax()])
            raise ValueError(
                f"readout[{qubit}] never gives the bit {bit}, but basis {basis!r} has counts of it."
            )
