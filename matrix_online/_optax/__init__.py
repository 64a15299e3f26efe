"""Density learners as optax optimisers."""

from matrix_online._optax.adapter import as_optax
from matrix_online._optax.queries import eval_params, optax_report

__all__ = ["as_optax", "eval_params", "optax_report"]
