"""How many matrix products a round of Squint or iProd takes, worked out from its state."""

from typing import Any

import numpy as np

import matrix_online as mo
from matrix_online._linalg.exponential import polynomials_for_kernel
from matrix_online._linalg.sums import totals_of


def products_in_a_round(learner: Any, state: mo.State) -> int:
    """In float32. The range check, which takes about two more, is not counted."""
    own, grid = state.private, learner.grid
    exponents = np.asarray(learner._exponents(totals_of(own.sums), own.log_prior), float)
    log_terms = np.log(grid.masses * grid.rates) + np.asarray(own.log_partitions)
    live = log_terms > log_terms.max() + np.log(np.finfo(np.float32).eps)

    values = np.linalg.eigvalsh(exponents[live])
    squares = (values - values.mean(1, keepdims=True)) ** 2
    norm_bounds = np.sqrt(squares.mean(1) + squares.std(1) * np.sqrt(learner.dim))
    reach = polynomials_for_kernel(np.dtype("float32"))[0]
    squarings = np.maximum(np.ceil(np.log2(norm_bounds / reach)), 0)
    # It stops one squaring after the second weight has fallen under the root of the rounding.
    to_rank_one = squarings + 1 + np.ceil(np.log2(8.3 / (values[:, -1] - values[:, -2])))
    squarings = np.minimum(squarings, np.maximum(to_rank_one, 2))
    logarithms = 7 if isinstance(learner, mo.IProd) else 0
    return int((3 + squarings).sum()) + 1 + logarithms  # the 1 is for R^2
