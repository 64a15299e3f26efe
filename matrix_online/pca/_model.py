"""The classes that an `OnlinePCA` pickled by release 0.2 names. `_sklearn.pickles` reads them."""

from typing import Any, NamedTuple

import numpy as np


class Features(NamedTuple):
    rows: int
    mean: np.ndarray
    squares: np.ndarray


class Axes(NamedTuple):
    components: np.ndarray
    variances: np.ndarray
    total_variance: float


class Model:
    learner: Any
    state: Any
    features: Features
    recent: np.ndarray | None
    previous: np.ndarray | None
    axes: Axes | None = None  # only if they had been read
