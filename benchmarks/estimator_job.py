"""Does one job with one PCA estimator, and says what it cost.

The imports and the making of the data are not counted. The estimator's first call is.
"""

import re
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.decomposition import IncrementalPCA
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from benchmarks.patches import patches, shuffled, squared_error
from matrix_online.sklearn import OnlinePCA


def measure(ours: bool, job: str, dim: int, rank: int, rows: int, batch: int | None) -> Any:
    # Beside a sparse matrix, the peer's default batch would be all of it, made dense.
    size = None if ours and job == "sparse" else batch
    pca = (OnlinePCA if ours else IncrementalPCA)(rank, batch_size=size)
    if job == "grid search":
        X, labels = load_digits(return_X_y=True)
        steps = Pipeline([("pca", pca), ("classifier", RidgeClassifier())])
        search = GridSearchCV(steps, {"pca__n_components": list(range(4, 36, 4))})
    elif job == "sparse":
        X = sparse.random(rows, dim, 0.01, "csr", random_state=np.random.default_rng(0))
    else:
        X = shuffled(patches(dim, rows)).astype(float)

    resident, start = _reset_peak_memory(), time.perf_counter()
    if job == "grid search":
        pca = search.fit(X, labels).best_estimator_["pca"]
    elif job in ("fit", "sparse"):
        pca.fit(X)
    else:
        pca.partial_fit(X[: max(rank, batch or 0)])  # the peer needs `rank` rows to start
        for first in range(int(pca.n_samples_seen_), rows, batch or 1):
            pca.partial_fit(X[first : first + (batch or 1)])
            if job == "read each batch":
                _ = pca.components_
    components = pca.components_
    cost = {"seconds": time.perf_counter() - start, "bytes": _memory("VmHWM") - resident}
    return cost | {"error": squared_error(X.toarray() if job == "sparse" else X, components)}


def _reset_peak_memory() -> int:
    Path("/proc/self/clear_refs").write_text("5")
    return _memory("VmRSS")


def _memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
