"""From the PCA states of release 0.2, which is format 1, to today's.

A state is given as NumPy arrays by their paths, such as ".private.moments.unit".
"""

import jax
import numpy as np

from matrix_online.pca._experts import DISCOUNTS
from matrix_online.pca._following import VARIANCE_ROWS, window_length
from matrix_online.pca._sketch import Sketch, block_size

Arrays = dict[str, np.ndarray]
_EXPERTS = ".private.experts."


def lacks_window(arrays: Arrays) -> bool:
    return ".private.moments.unit" in arrays and ".private.window.rows" not in arrays


def with_window(arrays: Arrays, rank: int) -> Arrays:
    """Format 1 did not keep the last rows. Rows that vary as it said they did take their place."""
    mean, unit = arrays[".private.moments.mean.total"], arrays[".private.moments.unit"]
    window = np.zeros((window_length(rank), len(mean)), mean.dtype)
    count = min(int(arrays[".private.moments.rows.total"]), len(window))
    if count > 1:
        followed = followed_rows(arrays)[0][:rank]
        frequencies = np.arange(1, len(followed) + 1) / (len(followed) + 1)
        waves = np.cos(np.pi * np.outer(np.arange(count) + 0.5, frequencies))
        waves /= np.sqrt((waves[-VARIANCE_ROWS:] ** 2).mean(0))
        window[-count:] = unit * waves @ followed - arrays[".private.moments.mean.excess"]
    return arrays | {".private.window.origin": mean.copy(), ".private.window.rows": window}


def followed_rows(arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Two sets of orthogonal rows, longest first, in the state's unit. Their scatters are the
    covariance of the stream as format 1 followed it, and that of all rows."""
    count = max(float(arrays[".private.moments.rows.total"]), 1)
    if ".private.buffer" in arrays:
        return _followed_by_sketch(arrays, count)
    scatters = arrays[_EXPERTS + "scatters.total"]
    # The first expert and the last both use the whole scatter.
    if mixes_by_adahedge(arrays):
        leads = arrays[_EXPERTS + "leads.total"]
        whole = max(leads[0], leads[-1]) + np.trace(scatters[0]).real / count
    else:
        leads = arrays[_EXPERTS + "leads"]
        whole = np.logaddexp(leads[0], leads[-1])
    leader = int(np.argmax([whole, *leads[1:-1]]))
    memory = (1 - DISCOUNTS[leader] ** count) / (1 - DISCOUNTS[leader]) if leader else count
    return _factor(scatters[leader] / memory), _factor(scatters[0] / count)


def mixes_by_adahedge(arrays: Arrays) -> bool:
    """Whether it is a state of `StreamingPCA(forget=False)`."""
    return _EXPERTS + "leads.total" in arrays


def with_fixed_share(arrays: Arrays) -> Arrays:
    """A state of `forget=False` as one of `forget=True`, whose bound is still true.

    From any weights that sharing could have left, fixed share adds at most 2.2 D - D_0 to the
    regret against an expert, where its summed gaps go from D_0 to D. So D_0 need only cover the
    regret so far, which is that expert's lead.
    """
    new = dict(arrays)
    leads, gaps = new.pop(_EXPERTS + "leads.total"), new[_EXPERTS + "mixing_gaps.total"]
    del new[_EXPERTS + "leads.excess"]
    weights = np.ones(len(leads))
    if gaps > 0:
        weights = np.exp((leads.astype(float) - leads.max()) / gaps * np.log(len(leads)))
        gaps = np.maximum(gaps, leads.max())
    share = 1 / (float(new[".rounds"]) + 1) ** 2
    weights = (1 - share) * weights / weights.sum() + share / len(leads)
    play = np.tensordot(weights, new[_EXPERTS + "projectors"], 1)
    return new | {
        ".play": ((play + play.conj().T) / 2).astype(new[".play"].dtype),
        _EXPERTS + "leads": np.log(weights).astype(leads.dtype),
        _EXPERTS + "mixing_gaps.total": np.asarray(gaps),
    }


def _followed_by_sketch(arrays: Arrays, count: float) -> tuple[np.ndarray, np.ndarray]:
    sketch = Sketch._make(arrays[f".private.sketch.{name}"] for name in Sketch._fields)
    buffer, waiting = arrays[".private.buffer"], arrays[".private.waiting"]
    with jax.enable_x64(sketch.scores.dtype == np.float64):
        if waiting:
            sketch = jax.jit(Sketch.fold_buffer)(sketch, buffer, waiting)
        leader, whole = np.asarray(sketch.leader()), np.asarray(sketch.whole)
    if np.array_equal(leader, whole[: len(leader)]):
        return leader / count**0.5, whole / count**0.5
    # F remembered one block, or one batch if that was longer. The state does not say which.
    memory = max(
        block_size(len(leader)), count * (np.linalg.norm(leader) / np.linalg.norm(whole)) ** 2
    )
    return leader / min(memory, count) ** 0.5, whole / count**0.5


def _factor(C: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(C.astype(np.promote_types(C.dtype, float)))
    return (vectors * np.sqrt(np.maximum(values, 0))).T[::-1]
