"""Two potentials that avoid the Golden-Thompson inequality, and fail. They are here to study."""

from matrix_online.experimental._candidates import PlainProduct, Sandwich

__all__ = ["PlainProduct", "Sandwich"]
