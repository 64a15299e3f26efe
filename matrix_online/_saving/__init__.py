"""Saving a state, and opening what any release has saved."""

from matrix_online._saving.api import load, save

__all__ = ["load", "save"]
