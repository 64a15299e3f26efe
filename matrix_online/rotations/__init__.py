"""Online learning of rotations.

A round shows a unit vector x, the learner draws a rotation R, and a unit vector y follows. The
loss is 1 - y . E[Rx], and is passed to `step` as the pair `(x, y)`.
"""

from matrix_online.rotations._adahedge import AdaHedge
from matrix_online.rotations._gradient_descent import GradientDescent
from matrix_online.rotations._hull import best_rotation, project_to_hull, sample_from_hull
from matrix_online.rotations._lie_gradient import LieGradient
from matrix_online.rotations._minimax import Minimax
from matrix_online.rotations._second_order import IProd, Squint
from matrix_online.rotations._water_filling import WaterFilling
from matrix_online.rotations._worst_case import worst_case

__all__ = [
    "AdaHedge",
    "GradientDescent",
    "IProd",
    "LieGradient",
    "Minimax",
    "Squint",
    "WaterFilling",
    "best_rotation",
    "project_to_hull",
    "sample_from_hull",
    "worst_case",
]
